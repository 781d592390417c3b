"""The gradient of a filter by Winograd's algorithm, which is the transpose of each of its steps.

Tiles of the input and of the cotangent are transformed, their 36 products are summed over all
tiles, and the sums are transformed back to 3 x 3.
"""

import functools
from typing import Generic, NamedTuple

from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv import winograd
from phijax.lowering.cpu.native.kernels.conv.locality import Contrast
from phijax.lowering.cpu.native.kernels.conv.window import Window
from phijax.lowering.cpu.native.kernels.conv.winograd_filter import (
    powers_of_points,
    transform,
    transform_back,
)
from phijax.lowering.cpu.native.kernels.conv.winograd_tiles import (
    Patch,
    TileOfImage,
    Tiling,
    count_of,
    tiling_of,
)
from phijax.lowering.cpu.native.kernels.gemm.blocks import Left
from phijax.lowering.cpu.native.kernels.gemm.microkernel import Accumulate, multiply_panel
from phijax.lowering.cpu.native.kernels.gemm.outer_products import Shares, own_shares, share_sums
from phijax.lowering.cpu.native.kernels.gemm.panels import (
    Columns,
    Panels,
    each_panel,
    packed_shape,
    split_columns,
)
from phijax.lowering.cpu.native.kernels.gemm.prefetching import Span

_BLOCK_FLOATS, _FEWEST_TILES = 100_000, 64


class _Places(NamedTuple, Generic[nl.N]):
    """The strides between the 36 matrices of inputs and of cotangents, which start the scratch."""

    inputs: nl.N
    cotangents: nl.N


def filter_grad(x: nl.Tensor, y: nl.Tensor, window: Window[int]) -> tuple[nl.Tensor, nl.Tensor]:
    """The packed gradient, and the `Contrast` that tells whether it holds."""
    tiling = tiling_of(window)
    inputs, outputs, tiles = x.shape[-1], y.shape[-1], len(x) * count_of(tiling.tiles)
    (columns, panels), shape = split_columns(outputs), packed_shape(1, 36 * inputs, outputs)
    block = min(tiles, max(_BLOCK_FLOATS // (36 * (inputs + outputs)), _FEWEST_TILES))
    cycles = 18.0 * tiles * inputs * outputs / nl.width()
    shares = share_sums(tiles, tiles, columns.panels, 36 * inputs * outputs < x.size, cycles)
    # One more cache line keeps the 36 matrices out of each other's sets.
    places = _Places(
        *(nl.round_up(block * n, 32) + 16 for n in (inputs, panels.vectors * nl.width()))
    )
    sums, contrast = _sum_tiles(
        *(x, y),
        out=[ShapeDtypeStruct((shares.pixels, *own), "float32") for own in (shape, (2,))],
        tasks=shares.pixels * shares.weights,
        scratch=36 * sum(places),
        tiling=tiling,
        tiles=tiles,
        block=block,
        shares=shares,
        places=places,
        columns=columns,
        panels=panels,
    )
    return transform_back(sums, inputs, outputs), contrast


@nl.kernel
def _sum_tiles(
    task: nl.Task,
    x: nl.Floats,
    y: nl.Floats,
    sums: nl.Pointer,
    contrasts: nl.Pointer,
    *,
    tiling: Tiling[nl.Int],
    tiles: nl.Int,
    block: nl.Int,
    shares: Shares[nl.Int],
    places: _Places[nl.Int],
    columns: Columns[nl.Int],
    panels: Panels,
) -> None:
    rows, across, channels = tiling.window
    shapes = (rows.size, across.size, channels), (rows.out, across.out, columns.size)
    inputs, cotangents = task.scratch, task.scratch + 36 * places.inputs
    part, (start, stop), chosen = own_shares(task, shares, tiles, columns.panels)
    contrast, measures = Contrast(), chosen[0].equals(0)
    for first, count in nl.even_blocks(start, stop, block):
        winograd.transform_inputs(x, inputs, places.inputs, tiling, first, count, None)
        with nl.when(measures):
            for number in nl.loop(first, first + count):
                tile = TileOfImage.numbered(tiling, number)
                contrast.add(tile.inputs(x, (0, 0)), tile.results(y, columns.size))
        calls = 36 * (chosen[1] - chosen[0])
        next_x, next_y = (
            _read_by(own, shape, tiling, first + count, count).parts(calls)
            for own, shape in zip((x, y), shapes, strict=True)
        )
        for column, vectors in each_panel(columns, panels, *chosen):
            breadth = nl.as_int(vectors * nl.width())
            panel = column, breadth, columns.size
            _transform_cotangents(y, cotangents, places.cotangents, tiling, panel, first, count)
            own = sums + (part * nl.round_up(columns.size, nl.width()) + column) * 36 * channels
            for i in nl.loop(36):
                block_of_tiles = Left(inputs + i * places.inputs, channels, count, 1, channels)
                store = Accumulate(own + i * breadth * channels, breadth, first - start)
                right = cotangents + i * places.cotangents
                multiply_panel(
                    block_of_tiles, channels, right, store, (next_x(), next_y()), vectors=vectors
                )
    with nl.when(measures):
        contrast.store(contrasts + 2 * part)


def _read_by(
    x: nl.Pointer,
    shape: tuple[nl.Int, nl.Int, nl.Int],
    tiling: Tiling[nl.Int],
    first: nl.Int,
    count: nl.Int,
) -> Span:
    """Of images of this shape: about what so many tiles add to what those before have read."""
    (rows, columns, channels), tiles = shape, count_of(tiling.tiles)
    start, stop = (n * rows * columns // tiles for n in (first, first + count))
    return Span.of(x + (start + 5 * columns) * channels, (stop - start) * channels)


@nl.routine
def _transform_cotangents(
    y: nl.Pointer,
    target: nl.Pointer,
    stride: nl.Int,
    tiling: Tiling[nl.Int],
    panel: tuple[nl.Int, nl.Int, nl.Int],
    first: nl.Int,
    count: nl.Int,
) -> None:
    (column, breadth, size), zeros = panel, nl.local(nl.width())
    zeros[0] = nl.as_vector(0.0)

    def read(patch: Patch, channel: nl.Int, i: nl.Int, j: int) -> nl.Vector:
        place, is_inside = patch.pixel(i, j)
        return (place + channel).where(is_inside, zeros)[0]

    for tile in nl.loop(count):
        patch = TileOfImage.numbered(tiling, first + tile).results(y, size)
        for j in nl.loop(0, breadth, nl.width()):
            element = functools.partial(read, patch, nl.vector_start(column + j, size))
            for row, across, value in transform(powers_of_points(4), element):
                target[(row * 6 + across) * stride + tile * breadth + j] = value
