"""Every name of JAX that may change under us, and every test of its version."""

# All that it imports is for others.
# mypy: implicit-reexport
# ruff: noqa: F401

import jax
from jax.core import ShapedArray, Tracer, eval_context, max_dim, min_dim
from jax.experimental.custom_partitioning import SdyShardingRule, custom_partitioning
from jax.extend.core import Primitive, concrete_or_error, get_opaque_trace_state, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

# Others take it from here. chex replaces JAX's while it checks gradients, and a module that is
# first imported just then would keep the replacement.
from jax.lax import stop_gradient

_VERSION = jax.__version_info__

HAS_GPU_INTERPRETER = _VERSION >= (0, 11, 2)
MAX_KEEPS_NAN = _VERSION >= (0, 12)
"""Before, a maximum over a large array drops a NaN on the CPU."""
VECTORISES_SINE = _VERSION >= (0, 12)
HAS_FAST_FILTER_GRAD = _VERSION >= (0, 12)
HAS_FAST_ROW_SUMS = _VERSION >= (0, 12)
HAS_FAST_COLUMN_SUMS = _VERSION >= (0, 11)
FUSES_BFLOAT16_WIDENING = _VERSION >= (0, 11)
NESTED_SHARD_MAP_INHERITS_AXES = _VERSION >= (0, 11)
"""Before, the lowering of an inner `shard_map` forgets the manual axes of the outer one."""
DEBUGS_JAXPRS = _VERSION >= (0, 12)
"""Before, `jax.debug_nans` raises an internal error for a jit within a jaxpr that is evaluated."""
GPU_HAS_SHIFTS = _VERSION >= (0, 10, 2)
GPU_LOAD_TAKES_INDEX = _VERSION < (0, 11)
GPU_RESULTS_KEYWORD = "out_type" if _VERSION >= (0, 10, 2) else "out_shape"


def force_low_level(primitive: Primitive) -> None:
    """JAX 0.12 would expand what a primitive's jaxpr holds ahead of its lowering rule."""
    primitive.is_high = lambda *_, **__: False  # type: ignore[method-assign]
