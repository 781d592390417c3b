"""Depthwise convolutions: for each vector of channels, the window slides along a row.

The weights stay in registers, and each input is loaded once for all the results of a row that read
it. Rows and columns of padding are skipped.
"""

from typing import NamedTuple

from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv.window import Window
from phijax.lowering.cpu.native.kernels.gemm.epilogue import Epilogue
from phijax.lowering.cpu.native.kernels.gemm.splitting import Split, own_blocks

MAX_UNROLLED_SIZE = 5


class Stencil(NamedTuple):
    """What the code depends on."""

    rows: int
    """Of the kernel, or 0 for a large one, whose rows are a loop."""
    columns: int
    stride: int
    is_masked: bool


def stencil_of(window: Window[int]) -> Stencil:
    rows, across, channels = window
    unrolled = rows.kernel if max(rows.kernel, across.kernel) <= MAX_UNROLLED_SIZE else 0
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
    """`packed` is `[height, width, channels]`, in any shape."""
    tasks = nl.count_tasks(len(x) * window.rows.out, depthwise_cycles(len(x), window, epilogue))
    return _depthwise(
        x, packed, epilogue, out=result, tasks=tasks, window=window, stencil=stencil_of(window)
    )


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
        _row(image.widened(), weights, own, target, window, row, stencil)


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
    top = row * rows.stride - rows.before
    first, stop = _inside(top, rows.dilation, rows.size, rows.kernel)
    line = across.size * channels
    x = image + (top + first * rows.dilation) * line
    weights += first * stencil.columns * channels
    count: nl.IntLike
    for count in (
        nl.cases(stop - first, range(stencil.rows + 1)) if stencil.rows else [stop - first]
    ):
        # With a dilation, every so many results make a row of their own that has none.
        for phase in nl.loop(nl.minimum(across.dilation, across.out)):
            for column in nl.loop(0, channels, nl.width()):
                channel = nl.vector_start(column, channels)
                _slide(x, weights, epilogue, y, window, stencil, count, phase, channel)


def _inside(start: nl.Int, step: nl.Int, size: nl.Int, count: nl.Int) -> tuple[nl.Int, nl.Int]:
    """The range of those `k < count` for which `start + k * step` is in `range(size)`."""
    first = nl.minimum(nl.ceil_div(nl.maximum(-start, 0), step), count)
    return first, nl.clamp(nl.ceil_div(nl.maximum(size - start, 0), step), first, count)


def _slide(
    x: nl.Pointer,
    weights: nl.Pointer,
    epilogue: Epilogue,
    y: nl.Pointer,
    window: Window[nl.Int],
    stencil: Stencil,
    row_count: nl.IntLike,
    phase: nl.Int,
    channel: nl.Int,
) -> None:
    rows, across, channels = window
    lanes = channels if stencil.is_masked else None
    line, step = rows.dilation * across.size * channels, across.dilation * channels

    def taps_of(row: nl.IntLike) -> list[nl.Vector]:
        first = row * stencil.columns
        return [
            weights.load((first + k) * channels + channel, lanes) for k in range(stencil.columns)
        ]

    held = [taps_of(row) for row in range(row_count)] if isinstance(row_count, int) else []
    finish = epilogue.of_channels(channel, lanes)
    # `sums[i]` is the result that was begun `i` trips ago.
    sums = [nl.Var(0.0) for _ in range(nl.ceil_div(stencil.columns, stencil.stride))]
    column = nl.Var(phase * stencil.stride - across.before)
    source = nl.Var(column.value * channels + channel)
    start = phase * channels + channel
    for offset in nl.loop(start - (len(sums) - 1) * step, across.out * channels, step):
        for i in range(min(stencil.stride, stencil.columns)):
            with nl.when((column.value + i * across.dilation).is_index_of(across.size)):
                for row in range(row_count) if isinstance(row_count, int) else nl.loop(row_count):
                    value = x.load(source.value + i * step + row * line, lanes)
                    taps = held[row] if isinstance(row, int) else taps_of(row)
                    for total, tap in zip(sums, taps[i :: stencil.stride], strict=False):
                        total.value = nl.fma(value, tap, total.value)
        with nl.when(offset >= start):
            y.store(offset, finish(sums[-1].value, offset), lanes)
        for i in reversed(range(len(sums))):
            sums[i].value = sums[i - 1].value if i else nl.as_vector(0.0)
        column.value += across.dilation * stencil.stride
        source.value += step * stencil.stride
