"""Gives the results of a `PyLayer` the gradient of its own backward block."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from phijax.core.compat import Tracer, stop_gradient
from phijax.core.dtypes import INEXACT
from phijax.core.op import host_op
from phijax.core.strict_modes import without_strict_modes


@host_op
def with_backward(
    outputs: Sequence[Any],
    inputs: Sequence[Any],
    saved: Sequence[Any] = (),
    backward: Callable[..., list[Any]] | None = None,
) -> list[Any]:
    """The `outputs` of a `PyLayer`, whose gradients go to its `inputs` through `backward` alone.

    That takes the outputs' gradients and then what is `saved`.
    """
    floats = _floats(outputs)

    @jax.custom_vjp
    def attach(inputs: Any, floats: Any, traced: Any) -> Any:
        return floats

    # Shapes among the saved values must stay concrete.
    traced = {i: x for i, x in enumerate(saved) if isinstance(x, Tracer)}
    fixed = [None if i in traced else x for i, x in enumerate(saved)]
    moving = list(_floats(inputs))
    types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), list(outputs))

    @without_strict_modes
    def pull(traced: Any, cotangents: Any) -> Any:
        if backward is None:
            raise ValueError(
                "a gradient would pass through a PyLayer, whose backward Paddle's export has "
                "dropped, or cannot be traced. Capture the live layer with from_paddle, or train "
                "only what comes after it"
            )
        given = [cotangents.get(i, x) for i, x in enumerate(jax.tree.map(jnp.zeros_like, types))]
        gradients = backward(*given, *(traced.get(i, x) for i, x in enumerate(fixed)))
        return {i: gradients[i] for i in moving}, None, None

    attach.defvjp(lambda _, floats, traced: (floats, traced), pull)
    attached = attach(_floats(inputs), stop_gradient(floats), traced)
    return [attached.get(i, x) for i, x in enumerate(outputs)]


def _floats(arrays: Sequence[Any]) -> dict[int, Any]:
    return {i: x for i, x in enumerate(arrays) if hasattr(x, "dtype") and x.dtype in INEXACT}
