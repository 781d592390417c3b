"""Depthwise convolutions: for each vector of channels, the window slides along a row.

The weights stay in registers, and each input is loaded once for all the results of a row that read
it. Rows and columns of padding are skipped. Levels sum in int32: a lane takes one channel from four
rows, and one dot product serves a column of the window.
"""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv.window import Window
from phijax.lowering.cpu.native.kernels.gemm.epilogue import Epilogue
from phijax.lowering.cpu.native.kernels.gemm.splitting import Split, own_blocks

MAX_UNROLLED_SIZE = 5


_Taps = Callable[[list[nl.Var[nl.Vector]], int, nl.Int, nl.Bool], None]
"""Adds a column of the input to some sums, by every `stride`th column of weights from the given on.

It also takes the column's offset in a row, and whether that is within the image.
"""


class Stencil(NamedTuple):
    """What the code depends on."""

    rows: int
    """Of the kernel, or 0 for a large one, whose rows are a loop."""
    columns: int
    stride: int
    is_masked: bool


def stencil_of(window: Window[int], has_levels: bool) -> Stencil:
    rows, across, channels = window
    is_small = max(rows.kernel, across.kernel) <= MAX_UNROLLED_SIZE
    unrolled = rows.kernel if is_small or has_levels else 0
    return Stencil(unrolled, across.kernel, across.stride, channels < nl.width())


def depthwise_cycles(images: int, window: Window[int], epilogue: Epilogue) -> float:
    rows, across, channels = window
    each = rows.kernel * across.kernel / 2 + epilogue.function.cycles + 3
    return images * rows.out * across.out * nl.ceil_div(channels, nl.width()) * each


def convolve_depthwise(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    packed: nl.Tensor,
    epilogue: Epilogue,
    window: Window[int],
) -> nl.Tensor:
    """`packed` is `[height, width, channels]`, in any shape, or as `pack_narrow` leaves levels."""
    tasks = nl.count_tasks(len(x) * window.rows.out, depthwise_cycles(len(x), window, epilogue))
    stencil = stencil_of(window, packed.dtype == "int8")
    return _depthwise(x, packed, epilogue, out=result, tasks=tasks, window=window, stencil=stencil)


@nl.kernel
def _depthwise(
    task: nl.Task,
    x: nl.Buffer,
    weights: nl.Pointer,
    epilogue: Epilogue,
    y: nl.Buffer,
    *,
    window: Window[nl.Int],
    stencil: Stencil,
) -> None:
    rows, across, channels = window
    size, split = (
        rows.out * across.out * channels,
        Split(x.shape[0], rows.out, nl.as_int(1), rows.out, nl.as_int(1)),
    )
    for image, row, count in own_blocks(task, split):
        own = epilogue.of_image(image, channels, size)
        source = x + image * rows.size * across.size * channels
        depthwise_rows(
            source, weights, own, y + image * size, window, row, row + count, stencil=stencil
        )


@nl.routine
def depthwise_rows(
    image: nl.Pointer,
    weights: nl.Pointer,
    epilogue: Epilogue,
    y: nl.Pointer,
    window: Window[nl.Int],
    start: nl.Int,
    stop: nl.Int,
    *,
    stencil: Stencil,
) -> None:
    """Some rows of one image's results."""
    line = window.columns.out * window.channels
    for row in nl.loop(start, stop):
        own, target = epilogue.moved(row * line), y.widened() + row * line
        _row(image, weights, own, target, window, row, stencil)


def _row(
    image: nl.Pointer,
    weights: nl.Pointer,
    epilogue: Epilogue,
    y: nl.Pointer,
    window: Window[nl.Int],
    row: nl.Int,
    stencil: Stencil,
) -> None:
    """One row of results, at which `y` and the epilogue start."""
    rows, across, channels = window
    top, line = row * rows.stride - rows.before, across.size * channels
    places = [top + i * rows.dilation for i in range(stencil.rows)]
    lanes = channels if stencil.is_masked else None

    def slide(taps_of: Callable[[nl.Int], _Taps]) -> None:
        # With a dilation, every so many results make a row of their own that has none.
        for phase in nl.loop(nl.minimum(across.dilation, across.out)):
            for column in nl.loop(0, channels, nl.width()):
                channel = nl.vector_start(column, channels)
                _slide(taps_of(channel), epilogue, y, window, stencil, phase, channel)

    if weights.dtype == "int8":
        lines = [image + nl.clamp(place, 0, rows.size - 1) * line for place in places]
        inside = [place.is_index_of(rows.size) for place in places]
        words = weights.view("uint32")
        slide(lambda channel: _levels(lines, inside, words + channel, channels, stencil, lanes))
        return
    first, stop = _inside(top, rows.dilation, rows.size, rows.kernel)
    x = image.widened() + (top + first * rows.dilation) * line
    weights += first * stencil.columns * channels
    count: nl.IntLike
    for count in (
        nl.cases(stop - first, range(stencil.rows + 1)) if stencil.rows else [stop - first]
    ):
        slide(functools.partial(_floats, x, weights, window, stencil, count))


def _inside(start: nl.Int, step: nl.Int, size: nl.Int, count: nl.Int) -> tuple[nl.Int, nl.Int]:
    """The range of those `k < count` for which `start + k * step` is in `range(size)`."""
    first = nl.minimum(nl.ceil_div(nl.maximum(-start, 0), step), count)
    return first, nl.clamp(nl.ceil_div(nl.maximum(size - start, 0), step), first, count)


def _floats(
    x: nl.Pointer,
    weights: nl.Pointer,
    window: Window[nl.Int],
    stencil: Stencil,
    row_count: nl.IntLike,
    channel: nl.Int,
) -> _Taps:
    rows, across, channels = window
    lanes, line = channels if stencil.is_masked else None, rows.dilation * across.size * channels

    def taps_of(row: nl.IntLike) -> list[nl.Vector]:
        first = row * stencil.columns
        return [
            weights.load((first + k) * channels + channel, lanes) for k in range(stencil.columns)
        ]

    held = [taps_of(row) for row in range(row_count)] if isinstance(row_count, int) else []

    def add(sums: list[nl.Var[nl.Vector]], first: int, offset: nl.Int, is_inside: nl.Bool) -> None:
        with nl.when(is_inside):
            for row in range(row_count) if isinstance(row_count, int) else nl.loop(row_count):
                value = x.load(offset + row * line, lanes)
                taps = held[row] if isinstance(row, int) else taps_of(row)
                for total, tap in zip(sums, taps[first :: stencil.stride], strict=False):
                    total.value = nl.fma(value, tap, total.value)

    return add


def _levels(
    lines: list[nl.Pointer],
    inside: list[nl.Bool],
    weights: nl.Pointer,
    channels: nl.Int,
    stencil: Stencil,
    lanes: nl.Int | None,
) -> _Taps:
    """Padding is the level 0, which is moved like any other where the bytes are."""
    quads = [range(i, min(i + 4, len(lines))) for i in range(0, len(lines), 4)]
    zero = nl.as_vector(0x80808080 * (lines[0].dtype != nl.current_target().byte), "uint32")
    masks = [
        functools.reduce(operator.add, (nl.select(inside[i], 255 << i % 4 * 8, 0) for i in quad))
        for quad in quads
    ]
    kept = [mask.to_vector("uint32") for mask in masks]
    held = [weights.load(i * channels, lanes) for i in range(stencil.columns * len(quads))]

    def add(sums: list[nl.Var[nl.Vector]], first: int, offset: nl.Int, is_inside: nl.Bool) -> None:
        words = [nl.Var(zero) for _ in quads]
        with nl.when(is_inside):
            for word, quad, mask in zip(words, quads, kept, strict=True):
                loaded = (lines[i].as_bits().load(offset, lanes) for i in quad)
                placed = (nl.convert(x, "uint32") << 8 * i for i, x in enumerate(loaded))
                word.value = functools.reduce(operator.or_, placed) & mask ^ zero
        for total, column in zip(sums, range(first, stencil.columns, stencil.stride), strict=False):
            for i, word in enumerate(words):
                total.value = nl.dot_bytes(word.value, held[column * len(words) + i], total.value)

    return add


def _slide(
    add: _Taps,
    epilogue: Epilogue,
    y: nl.Pointer,
    window: Window[nl.Int],
    stencil: Stencil,
    phase: nl.Int,
    channel: nl.Int,
) -> None:
    _, across, channels = window
    lanes, step = channels if stencil.is_masked else None, across.dilation * channels
    finish, zero = epilogue.of_channels(channel, lanes), epilogue.start(channel, lanes)
    # `sums[i]` is the result that was begun `i` trips ago.
    sums = [nl.Var(zero) for _ in range(nl.ceil_div(stencil.columns, stencil.stride))]
    column = nl.Var(phase * stencil.stride - across.before)
    source = nl.Var(column.value * channels + channel)
    start = phase * channels + channel
    for offset in nl.loop(start - (len(sums) - 1) * step, across.out * channels, step):
        for i in range(min(stencil.stride, stencil.columns)):
            is_inside = (column.value + i * across.dilation).is_index_of(across.size)
            add(sums, i, source.value + i * step, is_inside)
        with nl.when(offset >= start):
            y.store(offset, finish(sums[-1].value, offset), lanes)
        for i in reversed(range(len(sums))):
            sums[i].value = sums[i - 1].value if i else zero
        column.value += across.dilation * stencil.stride
        source.value += step * stencil.stride
