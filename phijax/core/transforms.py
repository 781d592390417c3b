"""Whether a call is under jit, grad or vmap, and how to step outside them."""

import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from phijax.core.compat import Tracer, eval_context, get_opaque_trace_state
from phijax.core.sharding import on_one_device

to_device = jax.jit(lambda value: value)

# Made here, as the package is imported: a new context changes the key of all that jit has cached.
in_place = jax.make_user_context(None)
"""Whether the optimizer step that is being traced may write over its state, or None outside one."""


def is_staging() -> bool:
    """Whether calls are being recorded, as under `jax.jit`, rather than run."""
    return is_within_trace() and isinstance(to_device(np.False_), Tracer)


def is_within_trace() -> bool:
    """Whether any transformation is under way."""
    return bool(get_opaque_trace_state() != _no_trace())


@functools.cache
def _no_trace() -> Any:
    with eval_context():
        return get_opaque_trace_state()


def has_tracer(arrays: Any) -> bool:
    return any(map(isinstance, jax.tree.leaves(arrays), itertools.repeat(Tracer)))


def is_transformed(operands: Any) -> bool:
    """Whether a call with these operands is under jit, grad, vmap or the like."""
    return has_tracer(operands) or is_staging()


@contextlib.contextmanager
def eager_context() -> Iterator[None]:
    """Outside the trace, and off the mesh: `shard_map` cannot close over an array on one.

    It is for work on constants, which is done once, and so no transfer guard applies.
    """
    with eval_context(), on_one_device(), jax.transfer_guard("allow"):
        yield
