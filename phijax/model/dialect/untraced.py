"""The ops that take abstract arrays, so that the executor need not trace them. Any may decline."""

from collections.abc import Callable
from typing import Any

from jax import ShapeDtypeStruct

from phijax import ops
from phijax.core.registry import record_of
from phijax.core.variants import require
from phijax.core.width import is_wide
from phijax.model.dialect import fused, helpers
from phijax.model.dialect.operations import FUNCTIONS, ops_in


def _narrow(x: Any, **_: Any) -> Any:
    require(hasattr(x, "dtype") and not is_wide(x.dtype), "it converts")
    return x


UNTRACED: dict[str, Callable[..., Any]] = {
    **{name: record_of(op).definition for name, op in ops_in(fused).items() if "fused_" in name},
    **{name: op for name, op in FUNCTIONS.items() if record_of(op).untraced},
    "narrow": _narrow,
    "reshape_channels_last": record_of(helpers.reshape_channels_last).definition,
    "shape": lambda input: ops.shape(ShapeDtypeStruct(input.shape, input.dtype)),
    "shape64": lambda input: ops.shape64(ShapeDtypeStruct(input.shape, input.dtype)),
}
