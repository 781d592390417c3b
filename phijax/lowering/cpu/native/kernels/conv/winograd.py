"""Winograd's F(4 x 4, 3 x 3), which takes a quarter of the multiplications of a 3 x 3 convolution.

A block of tiles is transformed, multiplied by 36 matrices of weights, and transformed back.
A tile for which that would round too much is summed directly: see `locality.py`. The parts of a
larger filter count as more input channels: see `winograd_tiles.py`.
"""

import functools
from collections.abc import Sequence
from typing import Generic, NamedTuple

import jax
from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv.locality import has_faint_window
from phijax.lowering.cpu.native.kernels.conv.window import Window
from phijax.lowering.cpu.native.kernels.conv.winograd_filter import A, B, Transformed
from phijax.lowering.cpu.native.kernels.conv.winograd_tiles import (
    Parts,
    TileOfImage,
    Tiling,
    count_of,
    each_part,
    tiling_of,
)
from phijax.lowering.cpu.native.kernels.gemm.epilogue import IDENTITY, Epilogue
from phijax.lowering.cpu.native.kernels.gemm.microkernel import (
    Finish,
    Output,
    Rows,
    Tile,
    multiply_panel,
    partial_size,
)
from phijax.lowering.cpu.native.kernels.gemm.panels import (
    Columns,
    Panels,
    each_panel,
    split_columns,
    tile_height,
)
from phijax.lowering.cpu.native.kernels.gemm.prefetching import Span
from phijax.lowering.cpu.native.kernels.gemm.splitting import (
    Split,
    own_blocks,
    own_panels,
    split_product,
)

_MIN_CHANNELS, _MAX_WEIGHTS = 16, 36 * 512 * 512
_MOST_PRODUCTS = 0.45  # of the direct sum's. 3 x 3 at stride 2 has 0.56, and gains too little.
_TRANSFORM_PRODUCTS = 864  # that take as long as transforming one channel of a tile
_BLOCK_FLOATS = 100_000  # of transformed inputs, which stay in L2
_TRANSFORM_CYCLES = 90  # for a vector of a tile
_WEIGHT_CYCLES = 45  # to write a vector of transformed weights, and to read it again
_FEWEST_TILES = 16  # that take as long as fetching the weights


def suits(inputs: int, outputs: int, parts: Parts[int]) -> bool:
    direct, channels = 16 * parts.taps[0].size * parts.taps[1].size, min(inputs, outputs)
    transforms = count_of(parts.taps) + 1  # one for each part's inputs, and one back
    return (
        parts.products <= _MOST_PRODUCTS * direct
        and (direct - parts.products) * channels >= transforms * _TRANSFORM_PRODUCTS
        # Neighbouring windows must overlap, which the test of locality relies on.
        and all(own.size > own.step for own in parts.taps)
        and channels >= _MIN_CHANNELS
        and parts.products * inputs * outputs <= _MAX_WEIGHTS
    )


def is_allowed() -> bool:
    """Not where the user has asked for JAX's highest precision."""
    return jax.default_matmul_precision.value not in ("highest", "float32", "F32_F32_F32")


def pays(images: int, window: Window[int], is_prepared: bool, per_word: int = 1) -> bool:
    """With few tiles, four times the weights cost more than the multiplications that they save.

    The direct product would multiply `per_word` weights at once.
    """
    (rows, across, _), tiles, parts = tiling_of(window)
    weights = 0 if is_prepared else _WEIGHT_CYCLES
    cycles = parts.products * (0.7 * max(images * count_of(tiles), _FEWEST_TILES) + weights)
    return cycles < rows.kernel * across.kernel * images * rows.out * across.out / 2 / per_word


def _forward(d: Sequence[nl.Vector]) -> list[nl.Vector]:
    def end(low: nl.Vector, middle: nl.Vector, high: nl.Vector) -> nl.Vector:
        return nl.fma(low, (A * B) ** 2, nl.fma(middle, -(A**2 + B**2), high))

    inner = []
    for point, other in ((A, B), (B, A)):
        even, odd = nl.fma(d[2], -(other**2), d[4]), nl.fma(d[1], -(other**2), d[3])
        inner += [nl.fma(odd, point, even), nl.fma(odd, -point, even)]
    return [end(*d[0::2]), *inner, end(*d[1::2])]


def _back(m: Sequence[nl.Vector]) -> list[nl.Vector]:
    even_a, odd_a, even_b, odd_b = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + even_a + even_b,
        nl.fma(odd_a, A, odd_b * B),
        nl.fma(even_a, A**2, even_b * B**2),
        nl.fma(odd_a, A**3, nl.fma(odd_b, B**3, m[5])),
    ]


class _Strides(NamedTuple, Generic[nl.N]):
    """Between the 36 matrices of transformed inputs, and between those of their products."""

    inputs: nl.N
    products: nl.N


def convolve_winograd(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    transformed: Transformed,
    packed: nl.Tensor,
    epilogue: Epilogue,
    window: Window[int],
) -> nl.Tensor:
    """`packed` is for the tiles that are computed directly."""
    size, tiling = result.shape[-1], tiling_of(window)
    channels, tiles = window.channels * count_of(tiling.parts.taps), len(x) * count_of(tiling.tiles)
    columns, panels = split_columns(size)
    vectors_in, vectors_out = nl.ceil_div(channels, nl.width()), nl.ceil_div(size, nl.width())
    cycles = tiles * (18 * channels * vectors_out + _TRANSFORM_CYCLES * (vectors_in + vectors_out))
    block = min(max(_BLOCK_FLOATS // (36 * channels), 36 if channels > 128 else 24), 48)
    grain = tile_height(panels.vectors)
    split, tasks = split_product(1, tiles, grain, block, columns.panels, size // 4, cycles)
    # One more cache line keeps the 36 matrices out of each other's sets.
    strides = _Strides(
        *(nl.round_up(split.block * n, 32) + 16 for n in (channels, panels.vectors * nl.width()))
    )
    return _winograd(
        *(x, *transformed, packed, epilogue),
        out=result,
        tasks=tasks,
        scratch=36 * sum(strides)
        + split.block
        + window.channels
        + partial_size(split.block, channels),
        tiling=tiling,
        strides=strides,
        split=split,
        columns=columns,
        panels=panels,
    )


@nl.kernel
def _winograd(
    task: nl.Task,
    x: nl.Floats,
    transformed: nl.Buffer,
    gains: nl.Buffer,
    packed: nl.Buffer,
    epilogue: Epilogue,
    y: nl.Buffer,
    *,
    tiling: Tiling[nl.Int],
    strides: _Strides[nl.Int],
    split: Split[nl.Int],
    columns: Columns[nl.Int],
    panels: Panels,
) -> None:
    inputs, products = task.scratch, task.scratch + 36 * strides.inputs
    (rows, across, channels), parts = tiling.window, tiling.parts
    pitch, taps = channels * count_of(parts.taps), rows.kernel * across.kernel
    chosen = own_panels(task, split, columns.panels)
    uneven = (products + 36 * strides.products).view("int32")
    zeros = (uneven + split.block).view("float32")
    nl.fill(zeros, channels)
    for _, first, count in own_blocks(task, split):
        transform_inputs(x, inputs, strides.inputs, tiling, first, count, (gains, uneven))
        for column, vectors in each_panel(columns, panels, *chosen):
            breadth = nl.as_int(vectors * nl.width())
            done = nl.Var(column * parts.products * channels)
            for i, down, right in nl.each_pair(*map(nl.as_int, (0, 36, 6))):
                depth = parts.down.at(down) * parts.across.at(right) * channels
                output = Output(products + i * strides.products, breadth, breadth, IDENTITY)
                for has_parts in nl.branch(depth > 0):
                    if not has_parts:
                        nl.fill(output.start, count * breadth)
                        continue
                    for k, left in Rows(inputs + i * strides.inputs, pitch, depth).blocks():
                        panel = transformed + (done.value + k * breadth)
                        store = Finish(output, 0, zeros + channels, k, depth - k - left.depth)
                        size = left.depth * breadth
                        ahead = (Span.of(panel + size, size),)
                        multiply_panel(left, count, panel, store, ahead, vectors=vectors)
                done.value += depth * breadth
            direct = _Direct(x, zeros, uneven, packed + column * taps * channels, column, breadth)
            output = Output(y, columns.size, columns.size, epilogue)
            _transform_products(products, strides.products, output, direct, tiling, first, count)


class _Direct(NamedTuple):
    """For the direct sums of one panel."""

    x: nl.Pointer
    zeros: nl.Pointer
    """A pixel of the padding."""
    uneven: nl.Pointer
    """A flag for each tile of the block, which says that it needs them."""
    weights: nl.Pointer
    column: nl.Int
    breadth: nl.Int


@nl.routine
def transform_inputs(
    x: nl.Pointer,
    inputs: nl.Pointer,
    stride: nl.Int,
    tiling: Tiling[nl.Int],
    first: nl.Int,
    count: nl.Int,
    test: tuple[nl.Pointer, nl.Pointer] | None,
) -> None:
    """`test` has the channels' gains, and the place of the flags for uneven tiles."""
    (rows, across, channels), parts, lanes = tiling.window, tiling.parts, nl.width()
    half, zeros = nl.local(36 * lanes), nl.local(lanes)
    zeros[0] = 0.0
    for number in nl.loop(count):
        tile, peak = TileOfImage.numbered(tiling, first + number), nl.Var(0.0)
        target = inputs + number * count_of(parts.taps) * channels
        for (down, right), tap in each_part(parts):
            patch = tile.inputs(x, tap)
            (top, left), step = patch.corner, patch.steps[1] * channels
            is_whole = (left >= 0) & (left + 5 * patch.steps[1] < across.size)
            for column in nl.loop(0, channels, lanes):
                channel, largest = nl.vector_start(column, channels), nl.Var(0.0)
                for i in nl.loop(6):
                    source = patch.pixel(i, 0)[0] + channel
                    has_row = (top + i * patch.steps[0]).is_index_of(rows.size)
                    for is_inside in nl.branch(has_row & is_whole):
                        places = [source + j * step for j in range(6)]
                        if not is_inside:
                            tests = [patch.pixel(i, j)[1] for j in range(6)]
                            places = [p.where(t, zeros) for p, t in zip(places, tests, strict=True)]
                        for j in range(6, 10):  # for the next tile
                            source.prefetch(j * step)
                        values = [place[0] for place in places]
                        for j, value in enumerate(_forward(values)):
                            half[(i * 6 + j) * lanes] = value
                        own = functools.reduce(nl.greater, map(abs, values))
                        largest.value = nl.greater(largest.value, own)
                for n in nl.loop(6):
                    # A row of parts that is left out comes after those that the product reads.
                    with nl.when(right < parts.across.at(n)):
                        place = (down * parts.across.at(n) + right) * channels + channel
                        values = [half[(k * 6 + n) * lanes] for k in range(6)]
                        for k, value in enumerate(_forward(values)):
                            target[(k * 6 + n) * stride + place] = value
                if test:
                    peak.value = nl.greater(peak.value, largest.value * test[0][channel])
        if test:
            is_uneven = has_faint_window(tile, x, test[0], peak.value.reduce(nl.greater))
            test[1].write(number, nl.select(is_uneven, 1, 0))


@nl.routine
def _transform_products(
    products: nl.Pointer,
    stride: nl.Int,
    output: Output,
    panel: _Direct,
    tiling: Tiling[nl.Int],
    first: nl.Int,
    count: nl.Int,
) -> None:
    (down, across), lanes, size = tiling.tiles, nl.width(), output.columns
    half, results = nl.local(24 * lanes), nl.local(16 * lanes)
    for number in nl.loop(count):
        tile = TileOfImage.numbered(tiling, first + number)
        own = output.epilogue.of_image(tile.image, size, down.size * across.size * size)
        y, _, (top, left), _, (rows, columns) = tile.results(output.start.widened(), size)
        for column in nl.loop(0, panel.breadth, lanes):
            source, total = products + (number * panel.breadth + column), nl.Var(0.0)
            for j in nl.loop(6):
                for k, value in enumerate(_back([source[(k * 6 + j) * stride] for k in range(6)])):
                    half[(k * 6 + j) * lanes] = value
            for k in range(4):
                values = _back([half[(k * 6 + n) * lanes] for n in range(6)])
                for n, value in enumerate(values):
                    results[(k * 4 + n) * lanes] = value
                total.value += (values[0] + values[1]) + (values[2] + values[3])
            # The transforms also spread an infinity or a NaN, and may overflow.
            with nl.when(panel.uneven.read(number).differs(0) | (~total.value.is_finite()).any()):
                _sum_directly(tile, panel._replace(weights=panel.weights + column), results)
            channel = nl.vector_start(panel.column + column, size)
            finish = own.of_channels(channel, None)
            for i in nl.loop(rows):
                for j in nl.loop(columns):
                    pixel = (top + i * down.step) * across.size + left + j * across.step
                    offset = pixel * size + channel
                    for array in (y, *own.full_extras):  # for the next tile
                        array.prefetch(offset + 4 * across.step * size)
                    y[offset] = finish(results[(i * 4 + j) * lanes], offset)


@nl.routine
def _sum_directly(tile: TileOfImage, panel: _Direct, results: nl.Pointer) -> None:
    """One vector of a tile, two rows at a time."""
    rows, across, channels = tile.tiling.window
    nl.fill(results, 16 * nl.width())
    for row in nl.loop(0, 4, 2):
        for tap in nl.loop(rows.kernel * across.kernel):
            sums, patch = (
                Tile(8, 1),
                tile.inputs(panel.x, (tap // across.kernel, tap % across.kernel)),
            )
            places = (patch.pixel(row + i, j) for i in range(2) for j in range(4))
            pixels = [place.where(is_inside, panel.zeros) for place, is_inside in places]
            for c in nl.loop(channels):
                weights = panel.weights[(tap * channels + c) * panel.breadth]
                sums.add_outer_product(pixels, c, [weights])
            sums.add(results + row * 4 * nl.width())
            sums.store(results + row * 4 * nl.width())
