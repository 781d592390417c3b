"""Running reductions."""

from collections.abc import Callable

from jax import Array, lax

from phijax.core.axes import along
from phijax.core.symbols import check_surely_not_empty
from phijax.core.tuning import tuned
from phijax.definitions.windows import with_padding


def _from_the_other_end(y: Array, _: object, axis: int, reverse: bool) -> Array:
    return running_sum(y, axis, not reverse)


@tuned(
    result=lambda x, *_: x,
    batched=lambda x, axis, reverse: ("x",) if axis else (),
    transpose=_from_the_other_end,
    widens=True,
)
def running_sum(x: Array, axis: int, reverse: bool) -> Array:
    return lax.cumsum(x, axis, reverse)


def scan(
    accumulate: Callable[[Array, int, bool], Array],
    neutral: float,
    x: Array,
    axis: int | None,
    flatten: bool,
    exclusive: bool,
    reverse: bool,
    name: str = "axis",
) -> Array:
    """Applies the attributes that the running reductions share."""
    shape = (x.size,) if flatten or axis is None else x.shape
    x, axis = along(x, axis, flatten, name)
    check_surely_not_empty("x", x, axis)
    if exclusive and x.size:
        x = with_padding(x, (axis,), ((-1, 1) if reverse else (1, -1),), neutral)
    return accumulate(x, axis, reverse).reshape(shape)
