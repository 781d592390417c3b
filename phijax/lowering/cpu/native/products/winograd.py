"""Winograd's F(4 x 4, 3 x 3), which takes a quarter of the multiplications of a 3 x 3 convolution.

A block of tiles is transformed, multiplied by 36 matrices of weights, and transformed back.
"""

import itertools
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

import numpy as np
from jax import Array, ShapeDtypeStruct

from phijax.lowering.cpu.native.language import (
    Buffer,
    Int,
    Pointer,
    Task,
    Var,
    Vector,
    as_int,
    branch,
    ceil_div,
    fma,
    kernel,
    local,
    loop,
    minimum,
    round_up,
    routine,
    when,
    width,
)
from phijax.lowering.cpu.native.products.epilogue import IDENTITY, Epilogue
from phijax.lowering.cpu.native.products.microkernel import Output, Partial, Rows, multiply_panel
from phijax.lowering.cpu.native.products.panels import (
    Columns,
    N,
    Panels,
    each_panel,
    pack_panels,
    split_columns,
    tile_height,
    vector_start,
)
from phijax.lowering.cpu.native.products.splitting import (
    Split,
    own_blocks,
    own_panels,
    split_product,
)
from phijax.lowering.cpu.native.products.window import Window

# The points are 0, +-A, +-B and infinity. These round much less than the usual 1 and 2.
_A, _B = 0.625, 1.5
_POINTS = np.array([0, _A, -_A, _B, -_B])
_MIN_CHANNELS, _MAX_WEIGHTS = 16, 512 * 512
_BLOCK_FLOATS = 100_000  # of transformed inputs, which stay in L2
_TRANSFORM_CYCLES = 90  # for a vector of a tile
_MEMORY_CYCLES = 8  # for a vector of weights that no cache holds


def suits(inputs: int, outputs: int) -> bool:
    return min(inputs, outputs) >= _MIN_CHANNELS and inputs * outputs <= _MAX_WEIGHTS


def pays(images: int, window: Window[int]) -> bool:
    """With few tiles, reading four times the weights costs more than the multiplications."""
    rows, across, _ = window
    direct = max(images * rows.out * across.out / 2, _MEMORY_CYCLES)
    return 4 * max(images * count_tiles(window) / 2, _MEMORY_CYCLES) * 1.4 < direct


def count_tiles(window: Window[N]) -> N:
    return ceil_div(window.rows.out, 4) * ceil_div(window.columns.out, 4)


def powers_of_points(count: int) -> Any:
    """`[6, count]`, which evaluates a polynomial at the points."""
    return np.vstack([_POINTS[:, None] ** np.arange(count), np.eye(count)[-1]])


def filter_matrix() -> Any:
    """`[6, 3]`, which transforms each axis of a filter."""
    scales = (_POINTS[:, None] - _POINTS + np.eye(5)).prod(1)
    return powers_of_points(3) / np.append(scales, 1)[:, None]


def transform_filter(filter: Any) -> Any:
    """Packed weights, in which each panel has its 36 matrices one after the other."""
    matrix = np.kron(filter_matrix(), filter_matrix())

    def transform(panels: Any) -> Any:
        taps = panels.reshape(*panels.shape[:2], 9, -1)
        out = np.empty((*taps.shape[:2], 36, taps.shape[3]), np.float32)
        # In float64, since the transform back magnifies their error, and in parts that stay cached.
        for panel, start in itertools.product(range(taps.shape[1]), range(0, taps.shape[3], 1024)):
            part = np.s_[0, panel, :, start : start + 1024]
            with np.errstate(all="ignore"):
                out[part] = matrix @ taps[part]
        return out

    return pack_panels(np.moveaxis(filter, (0, 1), (3, 2))[None], transform)


def _forward(d: Sequence[Vector]) -> list[Vector]:
    def end(low: Vector, middle: Vector, high: Vector) -> Vector:
        return fma(low, (_A * _B) ** 2, fma(middle, -(_A**2 + _B**2), high))

    inner = []
    for point, other in ((_A, _B), (_B, _A)):
        even, odd = fma(d[2], -(other**2), d[4]), fma(d[1], -(other**2), d[3])
        inner += [fma(odd, point, even), fma(odd, -point, even)]
    return [end(*d[0::2]), *inner, end(*d[1::2])]


def _back(m: Sequence[Vector]) -> list[Vector]:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even_a + even_b,
        fma(odd_a, _A, odd_b * _B),
        fma(even_a, _A**2, even_b * _B**2),
        fma(odd_a, _A**3, fma(odd_b, _B**3, m[5])),
    ]


class _Strides(NamedTuple, Generic[N]):
    """Between the 36 matrices of transformed inputs, and between those of their products."""

    inputs: N
    products: N


def convolve_winograd(
    result: ShapeDtypeStruct,
    x: Array,
    transformed: Array,
    packed: Array,
    epilogue: Epilogue,
    window: Window[int],
) -> Array:
    """`packed` is for the tiles that are computed directly."""
    size, channels, tiles = result.shape[-1], window.channels, len(x) * count_tiles(window)
    columns, panels = split_columns(size)
    vectors_in, vectors_out = ceil_div(channels, width()), ceil_div(size, width())
    cycles = tiles * (18 * channels * vectors_out + _TRANSFORM_CYCLES * (vectors_in + vectors_out))
    block = min(max(_BLOCK_FLOATS // (36 * channels), 36 if channels > 128 else 24), 48)
    grain = tile_height(panels.vectors)
    split, tasks = split_product(1, tiles, grain, block, columns.panels, size // 4, cycles)
    # One more cache line keeps the 36 matrices out of each other's sets.
    strides = _Strides(
        *(round_up(split.block * n, 32) + 16 for n in (channels, panels.vectors * width()))
    )
    y: Array = _winograd(
        *(x, transformed, packed, epilogue),
        out=result,
        tasks=tasks,
        scratch=36 * sum(strides),
        window=window,
        strides=strides,
        split=split,
        columns=columns,
        panels=panels,
    )
    return y


@kernel
def _winograd(
    task: Task,
    x: Buffer,
    transformed: Buffer,
    packed: Buffer,
    epilogue: Epilogue,
    y: Buffer,
    *,
    window: Window[Int],
    strides: _Strides[Int],
    split: Split[Int],
    columns: Columns[Int],
    panels: Panels,
) -> None:
    inputs, products, channels = task.scratch, task.scratch + 36 * strides.inputs, window.channels
    chosen = own_panels(task, split, columns.panels)
    for _, first, count in own_blocks(task, split):
        transform_inputs(x, inputs, strides.inputs, window, first, count)
        for column, vectors in each_panel(columns, panels, *chosen):
            breadth = as_int(vectors * width())
            for i in loop(36):
                left = Rows(inputs + i * strides.inputs, channels, channels)
                output = Output(products + i * strides.products, breadth, breadth, IDENTITY)
                panel = transformed + (column * 36 + i * breadth) * channels
                multiply_panel(
                    left, count, panel, output, 0, Partial(inputs, 0, 0), vectors=vectors
                )
            direct = _Panel(packed + column * 9 * channels, column, breadth)
            output = Output(y, columns.size, columns.size, epilogue)
            _transform_products(products, strides.products, output, x, direct, window, first, count)


class _Panel(NamedTuple):
    weights: Pointer
    column: Int
    breadth: Int


def locate_tile(window: Window[Int], tile: Int) -> tuple[Int, Int, Int]:
    """The image of a tile, and the row and column of its first result."""
    down, across = ceil_div(window.rows.out, 4), ceil_div(window.columns.out, 4)
    return tile // across // down, tile // across % down * 4, tile % across * 4


@routine
def transform_inputs(
    x: Pointer, inputs: Pointer, stride: Int, window: Window[Int], first: Int, count: Int
) -> None:
    (rows, across, channels), lanes = window, width()
    half, zeros = local(36 * lanes), local(lanes)
    zeros[0] = 0.0
    for tile in loop(count):
        image, top, left = locate_tile(window, first + tile)
        top, left = top - rows.before, left - across.before
        is_whole = (left >= 0) & (left + 6 <= across.size)
        for column in loop(0, channels, lanes):
            channel = vector_start(column, channels)
            for i in loop(6):
                source = x + (
                    ((image * rows.size + top + i) * across.size + left) * channels + channel
                )
                has_row = (top + i).is_index_of(rows.size)
                for is_inside in branch(has_row & is_whole):
                    places = [source + j * channels for j in range(6)]
                    if not is_inside:
                        tests = [has_row & (left + j).is_index_of(across.size) for j in range(6)]
                        places = [p.where(t, zeros) for p, t in zip(places, tests, strict=True)]
                    for j in range(6, 10):  # for the next tile
                        source.prefetch(j * channels)
                    for j, value in enumerate(_forward([place[0] for place in places])):
                        half[(i * 6 + j) * lanes] = value
            for n in loop(6):
                for k, value in enumerate(_forward([half[(k * 6 + n) * lanes] for k in range(6)])):
                    inputs[(k * 6 + n) * stride + tile * channels + channel] = value


@routine
def _transform_products(
    products: Pointer,
    stride: Int,
    output: Output,
    x: Pointer,
    panel: _Panel,
    window: Window[Int],
    first: Int,
    count: Int,
) -> None:
    (rows, across, channels), lanes, size = window, width(), output.columns
    half, results = local(24 * lanes), local(16 * lanes)
    for tile in loop(count):
        image, top, left = locate_tile(window, first + tile)
        own = output.epilogue.of_image(image, size, rows.out * across.out * size)
        y = output.start + image * rows.out * across.out * size
        for column in loop(0, panel.breadth, lanes):
            source, total = products + (tile * panel.breadth + column), Var(0.0)
            for j in loop(6):
                for k, value in enumerate(_back([source[(k * 6 + j) * stride] for k in range(6)])):
                    half[(k * 6 + j) * lanes] = value
            for k in range(4):
                values = _back([half[(k * 6 + n) * lanes] for n in range(6)])
                for n, value in enumerate(values):
                    results[(k * 4 + n) * lanes] = value
                total.value += (values[0] + values[1]) + (values[2] + values[3])
            # The transforms spread an infinity or a NaN over the whole tile.
            with when((total.value * 0.0).is_nan().any()):
                picture = x + image * rows.size * across.size * channels
                _redo(picture, panel.weights + column, panel.breadth, results, window, top, left)
            channel = vector_start(panel.column + column, size)
            finish = own.of_channels(channel, None)
            for i in loop(minimum(rows.out - top, 4)):
                for j in loop(minimum(across.out - left, 4)):
                    offset = ((top + i) * across.out + left + j) * size + channel
                    y[offset] = finish(results[(i * 4 + j) * lanes], offset)


@routine
def _redo(
    x: Pointer,
    weights: Pointer,
    breadth: Int,
    results: Pointer,
    window: Window[Int],
    top: Int,
    left: Int,
) -> None:
    """One vector of a tile, by the direct sum."""
    rows, across, channels = window
    for pixel in loop(16):
        total = Var(0.0)
        for tap in loop(9):
            row = top + pixel // 4 + tap // 3 - rows.before
            column = left + pixel % 4 + tap % 3 - across.before
            with when(row.is_index_of(rows.size) & column.is_index_of(across.size)):
                for c in loop(channels):
                    value = x.broadcast((row * across.size + column) * channels + c)
                    total.value = fma(value, weights[(tap * channels + c) * breadth], total.value)
        results[pixel * width()] = total.value
