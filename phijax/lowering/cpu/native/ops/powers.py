"""Powers by any exponent, for which XLA calls the C library once for each element."""

from jax import Array, ShapeDtypeStruct

from phijax.core.variants.registry import variant
from phijax.kernels.elementary import any_power_of
from phijax.lowering.cpu.native.functions import power
from phijax.lowering.cpu.native.language import (
    Int,
    Pointer,
    Task,
    ceil_div,
    count_tasks,
    kernel,
    minimum,
    vectors,
    width,
)
from phijax.lowering.cpu.native.layers.strided import require_float32


@kernel
def _power(task: Task, x: Pointer, y: Pointer, out: Pointer, *, size: Int) -> None:
    start, stop = (end * width() for end in task.share(ceil_div(size, width())))
    exponent = y.broadcast(0)
    for i, count in vectors(minimum(stop, size) - start):
        out.store(start + i, power(x.load(start + i, count), exponent), count)


@variant("native", any_power_of)
def _any_power_of(result: ShapeDtypeStruct, x: Array, y: Array) -> Array:
    require_float32(x, y)
    tasks = count_tasks(ceil_div(x.size, width()), 2.5 * x.size)
    out: Array = _power(x, y, out=result, tasks=tasks, size=x.size)
    return out
