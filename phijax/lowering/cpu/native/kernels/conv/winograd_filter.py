"""Winograd's transform of a filter, and the transform that takes its gradient back."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv.winograd_tiles import Parts, Place, each_part, parts_of
from phijax.lowering.cpu.native.kernels.gemm.packing import panel_at
from phijax.lowering.cpu.native.kernels.gemm.panels import Columns, packed_shape, split_columns

# The points are 0, +-A, +-B and infinity. These round much less than the usual 1 and 2.
A, B = 0.625, 1.5
_POINTS = np.array([0, A, -A, B, -B])
_SPAN = 32  # inputs whose weights are transformed at once


class Transformed(NamedTuple):
    weights: Any
    """Packed, so that each panel has its 36 matrices one after the other."""
    gains: Any
    """For each input channel, the largest magnitude of its weights."""


def powers_of_points(count: int) -> Any:
    """`[6, count]`, which evaluates a polynomial at the points."""
    return np.vstack([_POINTS[:, None] ** np.arange(count), np.eye(count)[-1]])


def _filter_matrix() -> Any:
    """`[6, 3]`, which transforms each axis of a filter."""
    scales = (_POINTS[:, None] - _POINTS + np.eye(5)).prod(1)
    return powers_of_points(3) / np.append(scales, 1)[:, None]


def transform_filter(
    packed: nl.Tensor, inputs: int, outputs: int, parts: Parts[int], dtype: str
) -> Transformed:
    """From panels of taps to those of 36 matrices. Done once, it is worth doing in float64."""
    shape = packed_shape(1, parts.products * inputs, outputs)
    out = [nl.Tensor(own, "float32") for own in (shape, (inputs,))]
    return Transformed(*_launch(packed, out, inputs, outputs, parts, dtype))


def transform_back(sums: nl.Tensor, inputs: int, outputs: int) -> nl.Tensor:
    """The total of `sums` that have 36 matrices, as panels of 3 x 3 taps."""
    out = [nl.Tensor(packed_shape(1, 9 * inputs, outputs), "float32")]
    return _launch(sums, out, inputs, outputs, parts_of((3, 3), (1, 1), (1, 1)), "float32")[0]


def _launch(
    x: nl.Tensor, out: list[nl.Tensor], inputs: int, outputs: int, parts: Parts[int], dtype: str
) -> list[nl.Tensor]:
    columns, cycles = split_columns(outputs)[0], inputs * outputs * parts.products / 3
    tasks = nl.count_tasks(columns.panels * nl.ceil_div(inputs, _SPAN), cycles)
    return _transform_panels(
        x,
        out=out,
        tasks=tasks,
        inputs=inputs,
        terms=len(x),
        parts=parts,
        columns=columns,
        dtype=dtype,
    )


def _times(matrix: Any, values: Sequence[nl.Vector]) -> Iterator[nl.Vector]:
    for row in matrix.tolist():
        (weight, total), *others = [(w, x) for w, x in zip(row, values, strict=True) if w]
        total = total if weight == 1 else total * weight
        for weight, value in others:
            total = nl.fma(value, weight, total)
        yield total


def transform(
    matrix: Any, read: Callable[[nl.Int, int], nl.Vector], dtype: str = "float32"
) -> Iterator[tuple[int, nl.Int, nl.Vector]]:
    """`matrix @ tile @ matrix.T`, with each element's row and column."""
    (size, count), lanes = matrix.shape, nl.width()
    half = nl.local(size * count * lanes, dtype)
    for i in nl.loop(count):
        for j, value in enumerate(_times(matrix, [read(i, j) for j in range(count)])):
            half[(i * size + j) * lanes] = value
    for column in nl.loop(size):
        values = [half[(row * size + column) * lanes] for row in range(count)]
        for row, value in enumerate(_times(matrix, values)):
            yield row, column, value


@nl.kernel
def _transform_panels(
    task: nl.Task,
    source: nl.Pointer,
    target: nl.Pointer,
    gains: nl.Pointer | None = None,
    *,
    inputs: nl.Int,
    terms: nl.Int,
    parts: Parts[nl.Int],
    columns: Columns[nl.Int],
    dtype: str,
) -> None:
    is_back, (down, across) = gains is None, parts.taps
    matrix = _filter_matrix().T if is_back else _filter_matrix()
    taps, spans = 36 if is_back else down.size * across.size, nl.ceil_div(inputs, _SPAN)
    term_size = nl.round_up(columns.size, nl.width()) * taps * inputs

    def total(x: nl.Pointer, stride: nl.Int, _: Any, i: nl.Int, j: int) -> Any:
        value = nl.Var(x[offset := (i * 6 + j) * stride])
        for term in nl.loop(1, terms):
            value.value += x[offset + term * term_size]
        return value.value

    def tap(x: nl.Pointer, stride: nl.Int, part: tuple[Place, Place], i: nl.Int, j: int) -> Any:
        (number_down, number_across), (top, left) = part
        row, column = top + i * down.step, left + j * across.step
        exists = (row < down.size) & (column < across.size)
        exists &= (i > 0) | (number_down < parts.down.at_zero)  # or it is before a lone tap
        exists &= (nl.as_int(j) > 0) | (number_across < parts.across.at_zero)
        return nl.convert(
            (x + (row * across.size + column) * stride).where(exists, zeros)[0], dtype
        )

    zeros = nl.local(nl.width())
    zeros[0] = 0.0
    for span in nl.loop(*task.share(columns.panels * spans)):
        panel, first = span % columns.panels, span // columns.panels * _SPAN
        (column, breadth), stop = panel_at(columns, panel), nl.minimum(first + _SPAN, inputs)
        stride = inputs * breadth
        x = source + column * taps * inputs
        y = target + column * (9 if is_back else parts.products) * inputs
        for part, place in each_part(parts):
            for k in nl.loop(first * breadth, stop * breadth, nl.width()):
                read = functools.partial(total if is_back else tap, x + k, stride, (part, place))
                for i, j, value in transform(matrix, read, dtype):
                    number = i * 3 + j if is_back else _number_of(parts, part, i, j)
                    with nl.when(number >= 0):
                        y[k + number * stride] = nl.convert(value, "float32")
        if gains is not None:
            with nl.when(panel.equals(columns.panels - 1)):
                for c in nl.loop(first, stop):
                    gains.store_first(c, _largest_weight(source, taps, inputs, columns, c))


def _number_of(parts: Parts[nl.Int], part: Place, i: int, j: nl.Int) -> nl.Int:
    """Where a part is among all of a panel's, at the point `[i, j]`. It is -1 if it is left out."""
    (row, column), rows, columns = part, parts.down.at(i), parts.across.at(j)
    start = parts.down.before(i) * parts.across.total + rows * parts.across.before(j)
    return nl.select((row < rows) & (column < columns), start + row * columns + column, -1)


def _largest_weight(
    packed: nl.Pointer, taps: nl.IntLike, inputs: nl.Int, columns: Columns[nl.Int], channel: nl.Int
) -> nl.Vector:
    largest = nl.Var(0.0)
    for panel in nl.loop(columns.panels):
        column, breadth = panel_at(columns, panel)
        for tap in nl.loop(taps):
            start = packed + (column * taps * inputs + (tap * inputs + channel) * breadth)
            for j in nl.loop(0, breadth, nl.width()):
                largest.value = nl.greater(largest.value, abs(start[j]))
    return largest.value.reduce(nl.greater)
