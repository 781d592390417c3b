"""Layer norm and RMS norm, and their gradient. Each row comes once from memory."""

from collections.abc import Callable, Sequence
from typing import Any

from jax import ShapeDtypeStruct

from phijax.core.axes import Axes
from phijax.definitions.norms import layer_normalised, rms_normalised, row_norm_grad
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.strided import around, require_long_rows
from phijax.lowering.cpu.native.kernels.reduce.sums import add_parts

_CYCLES_PER_ROW = 80
_MOST_ROWS = 1024  # of a task, whose sums are one chain


def _row_moments(
    x: nl.Pointer, size: nl.Int, centres: bool
) -> tuple[Callable[[nl.Vector], nl.Vector], nl.Vector]:
    """A function that takes the row's mean away if it `centres`, and the mean square after it."""
    if not centres:
        (squares,) = nl.sum_row(size, lambda i, count: [(own := x.load(i, count)) * own])
        return lambda value: value, squares / size.to_vector()
    # One pass loses at most a bit, if the mean is below the deviation. Otherwise a second one
    # starts from that mean, and finds what rounding has left of it, which is kept apart.
    length, guess = size.to_vector(), nl.Var(0.0)
    rest, variance, passes = nl.Var(0.0), nl.Var(0.0), nl.Var(2)
    for _ in nl.loop_while(lambda: passes.value > 0):
        guess.value += rest.value
        total, squares = nl.sum_row(
            size, lambda i, count: [own := x.load(i, count) - guess.value, own * own], 2
        )
        rest.value = left = total / length
        variance.value = spread = squares / length - left * left
        is_exact = (spread > left * left) & spread.is_finite()
        passes.value = nl.select(is_exact.any(), 0, passes.value - 1)
    return lambda value: value - guess.value - rest.value, nl.maximum(variance.value, 0.0)


@nl.kernel
def _normalise(
    task: nl.Task,
    source: nl.Floats,
    scale: nl.Floats | None,
    bias: nl.Floats | None,
    epsilon: nl.Floats,
    target: nl.Floats,
    factors: nl.Floats | None = None,
    *,
    rows: nl.Int,
    size: nl.Int,
) -> None:
    """Layer norm, or RMS norm if there is a result for its factors."""
    for row in nl.loop(*task.share(rows)):
        x, y = source + row * size, target + row * size
        centre, variance = _row_moments(x, size, centres=factors is None)
        factor = nl.rsqrt(variance + epsilon.broadcast(0))
        if factors is not None:
            factors.store_first(row, factor)
        for i, count in nl.covering_vectors(size):
            value = centre(x.load(i, count)) * factor
            value = value if scale is None else value * scale.load(i, count)
            y.store(i, value if bias is None else value + bias.load(i, count), count)


@nl.planner(layer_normalised, "floats")
def layer_norm(
    result: Any,
    x: nl.Tensor,
    axes: Axes,
    scale: nl.Tensor | None,
    bias: nl.Tensor | None,
    epsilon: nl.Tensor,
) -> Any:
    rows, size, _ = around(x.shape, axes)
    require_long_rows(rows, size)
    tasks = nl.count_tasks(rows, 0.5 * x.size + rows * _CYCLES_PER_ROW)
    return _normalise(x, scale, bias, epsilon, out=result, tasks=tasks, rows=rows, size=size)


@nl.planner(rms_normalised, "floats")
def rms_norm(
    result: Any, x: nl.Tensor, axes: Axes, scale: nl.Tensor | None, epsilon: nl.Tensor
) -> Any:
    return layer_norm(result, x, axes, scale, None, epsilon)


@nl.kernel
def _norm_grad(
    task: nl.Task,
    source: nl.Floats,
    scale: nl.Floats | None,
    epsilon: nl.Floats,
    out_grad: nl.Floats,
    x_grad: nl.Floats,
    *sums: nl.Pointer,
    rows: nl.Int,
    size: nl.Int,
    centres: bool,
) -> None:
    scale_grad, bias_grad = (own + task.number * size for own in sums)
    nl.fill(scale_grad, size)
    nl.fill(bias_grad, size)
    length = size.to_vector()
    for row in nl.loop(*task.share(rows)):
        x, g, target = (array + row * size for array in (source, out_grad, x_grad))
        mean = nl.total_of(x, size) / length if centres else nl.as_vector(0.0)

        def terms(i: nl.Int, count: nl.Int | None) -> list[nl.Vector]:
            centred, cotangent = x.load(i, count) - mean, g.load(i, count)
            scaled = cotangent if scale is None else cotangent * scale.load(i, count)
            return [centred, cotangent, scaled]

        def products(i: nl.Int, count: nl.Int | None) -> list[nl.Vector]:
            centred, _, scaled = terms(i, count)
            return [centred, centred * centred, centred * scaled, scaled]

        rest, variance, along, shift = (total / length for total in nl.sum_row(size, products, 4))
        if centres:  # `rest` is what rounding has left of a large mean.
            variance, along = nl.maximum(variance - rest * rest, 0.0), along - rest * shift
        factor = nl.rsqrt(variance + epsilon.broadcast(0))
        along *= factor
        for i, count in nl.vectors(size):
            centred, cotangent, scaled = terms(i, count)
            unit = (centred - rest if centres else centred) * factor
            target.store(
                i, ((scaled - shift if centres else scaled) - unit * along) * factor, count
            )
            scale_grad.store(i, nl.fma(cotangent, unit, scale_grad.load(i, count)), count)
            bias_grad.store(i, cotangent + bias_grad.load(i, count), count)


@nl.planner(row_norm_grad, "floats")
def norm_grad(
    result: Sequence[ShapeDtypeStruct],
    x: nl.Tensor,
    axes: Axes,
    scale: nl.Tensor | None,
    epsilon: nl.Tensor,
    out_grad: nl.Tensor,
    centres: bool,
) -> list[nl.Tensor]:
    rows, size, _ = around(x.shape, axes)
    require_long_rows(rows, size)
    tasks = nl.count_tasks(nl.ceil_div(rows, 16), 0.6 * x.size + rows * _CYCLES_PER_ROW)
    tasks *= nl.ceil_div(rows, tasks * _MOST_ROWS)
    partial = ShapeDtypeStruct((tasks, size), "float32")
    x_grad, *sums = _norm_grad(
        *(x, scale, epsilon, out_grad),
        out=[result[0], partial, partial],
        tasks=tasks,
        rows=rows,
        size=size,
        centres=centres,
    )
    return [x_grad, *map(add_parts, sums, result[1:])]
