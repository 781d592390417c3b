"""The gradient of pooling. A block owns some rows of it, and visits the windows that meet those."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct

from phijax.core.axes import Axes
from phijax.core.dtypes import HostArray
from phijax.core.variants import require
from phijax.definitions.pool import pool_grad
from phijax.definitions.spans import Spans
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.channel_blocks import (
    Block,
    Image,
    band_height,
    move_block,
    prefetcher,
)
from phijax.lowering.cpu.native.kernels.copy.strided import around, lean_scratch

_MOST_UNROLLED = 3
_TALLER = 4
_MOST_VISITS = 64  # of each element, beyond which the separable definition is faster


class _Window(NamedTuple):
    """An entry of a table from `_table`."""

    start: nl.Int
    stop: nl.Int
    divisor: nl.Vector

    @classmethod
    def read(cls, table: nl.Pointer, index: nl.Int) -> "_Window":
        start, stop = (table.read(3 * index + i) for i in range(2))
        return cls(start, stop, table.view("float32").broadcast(3 * index + 2))


def _table(spans: Spans, exclusive: bool) -> HostArray:
    ends = (np.clip(own, 0, spans.size) for own in (spans.starts, spans.ends))
    divisors = spans.divisors(exclusive).astype(np.float32).view(np.int32)
    return np.stack([*ends, divisors], 1).astype(np.int32)


@nl.planner(pool_grad)
def gradient(
    result: ShapeDtypeStruct,
    x: nl.Tensor,
    out_grad: nl.Tensor,
    axes: Axes,
    spans: Sequence[Spans],
    pooling_type: str,
    exclusive: bool,
) -> nl.Tensor:
    require(len(axes) == 2, "it is for two axes")
    is_max, (down, across) = pooling_type == "max", spans
    if not is_max and all(own.lengths().tolist() == [own.size] for own in spans):
        count = math.prod(own.divisors(exclusive).item() for own in spans)
        return nl.in_xla(lambda y: jnp.broadcast_to(y / count, x.shape), out_grad, out=result)
    require(is_max or out_grad.shape[axes[0]] * out_grad.shape[axes[1]] > 1, "it is a broadcast")
    visits = math.prod(own.lengths().sum() / own.size for own in spans)
    require(visits <= _MOST_VISITS, "the windows overlap too much")
    images, _, channels = around(x.shape, axes)
    is_planar = channels == 1
    images, channels = (1, images) if is_planar else (images, channels)

    # A window of maxima that meets two bands is searched twice, so those bands are taller.
    per_row = nl.ceil_div(across.size * nl.width(), _TALLER if is_max else 1)
    band = band_height(down.size, per_row, reach := (down.longest - 1) * is_max)
    tops = np.arange(0, down.size, band)
    firsts = np.searchsorted(down.ends, tops, "right")
    stops = np.searchsorted(down.starts, np.minimum(tops + band, down.size))
    read = Block(min(band + 2 * reach, down.size), across.size, 0)
    given = Block(max(int((stops - firsts).max()), 1), len(across.starts), 0)
    parts = images * len(tops) * nl.ceil_div(channels, nl.width())
    return _pool_grad(
        *(x if is_max else None, out_grad, _table(down, exclusive), _table(across, exclusive)),
        np.stack([firsts, stops], 1).astype(np.int32),
        out=result,
        tasks=nl.count_tasks(parts, x.size * (0.3 + 0.3 * visits)),
        scratch=lean_scratch(read.plane * (1 + is_max) + given.plane, x, out_grad),
        parts=parts,
        image=Image(down.size, across.size, channels, 1, int(is_planar)),
        pooled=Image(len(down.starts), len(across.starts), channels, 1, int(is_planar)),
        blocks=(read, given, Block(band, across.size, 0)),
        reach=reach,
        usual=(min(down.longest, _MOST_UNROLLED), min(across.longest, _MOST_UNROLLED)),
    )


@nl.kernel
def _pool_grad(
    task: nl.Task,
    x: nl.Pointer | None,
    out_grad: nl.Pointer,
    down: nl.Pointer,
    across: nl.Pointer,
    ranges: nl.Pointer,
    x_grad: nl.Pointer,
    *,
    parts: nl.Int,
    image: Image[nl.Int],
    pooled: Image[nl.Int],
    blocks: tuple[Block[nl.Int], Block[nl.Int], Block[nl.Int]],
    reach: nl.Int,
    usual: tuple[int, int],
) -> None:
    """Of the mean if there is no `x`. `ranges` has the rows of windows that meet each band."""
    (read, given, written), lanes, line = blocks, nl.width(), image.width * nl.width()
    cotangents, sums, inputs = nl.carve(
        task.scratch, [given.plane, read.plane, read.plane * (x is not None)]
    )
    band, vectors = written.rows, nl.ceil_div(image.groups, lanes)
    bands = nl.ceil_div(image.height, band)

    def place_of(part: nl.Int) -> tuple[nl.Int, nl.Int, nl.Int]:
        return part // (vectors * bands), part // vectors % bands * band, part % vectors

    for part in nl.loop(*task.share(parts)):
        number, top, vector = place_of(part)
        first, stop = (ranges.read(2 * (top // band) + i) for i in (0, 1))
        highest = nl.maximum(top - reach, 0)
        if x is not None:
            move_block(x, image, inputs, read, (number, highest, vector), loads=True)
        move_block(out_grad, pooled, cotangents, given, (number, first, vector), loads=True)
        nl.fill(sums, read.plane)
        ahead = [prefetcher(x_grad, image, (number, top, vector), band)]
        ahead += [prefetcher(x, image, place_of(part + 1), band)] if x else []
        for i in nl.loop(first, stop):
            rows = _Window.read(down, i)
            if x is None:  # The rows of a mean beyond the band are of no concern.
                rows = _Window(
                    nl.maximum(rows.start, top), nl.minimum(rows.stop, top + band), rows.divisor
                )
            for j in nl.loop(pooled.width):
                columns, turn = _Window.read(across, j), (i - first) * pooled.width + j
                for prefetch in ahead:
                    prefetch(turn)
                share = cotangents[turn * lanes]
                start = (rows.start - highest) * line + columns.start * lanes
                source = None if x is None else inputs + start
                shape = rows.stop - rows.start, columns.stop - columns.start
                share = share / (rows.divisor * columns.divisor) if x is None else share
                for unrolls in nl.branch(shape[0].equals(usual[0]) & shape[1].equals(usual[1])):
                    _spread(source, sums + start, line, share, usual if unrolls else shape)
        own = sums + (top - highest) * line
        move_block(x_grad, image, own, written, (number, top, vector), loads=False)


def _each(count: nl.IntLike) -> Iterable[nl.IntLike]:
    return range(count) if isinstance(count, int) else nl.loop(count)


def _spread(
    x: nl.Pointer | None,
    sums: nl.Pointer,
    line: nl.Int,
    share: nl.Vector,
    shape: tuple[nl.IntLike, nl.IntLike],
) -> None:
    """Adds to a window: everywhere, or where `x` has its first NaN or maximum."""

    def taps() -> Iterator[nl.Int]:
        return (i * line + j * nl.width() for i in _each(shape[0]) for j in _each(shape[1]))

    if x is None:
        for tap in taps():
            sums[tap] += share
        return
    peak, total, rest = nl.Var(-math.inf), nl.Var(0.0), nl.Var(share)
    for tap in taps():
        peak.value, total.value = nl.greater(peak.value, x[tap]), total.value + x[tap]
    for may_have_nan in nl.branch(total.value.is_nan().any()):
        for tap in taps() if may_have_nan else ():
            peak.value = nl.maximum(peak.value, x[tap])
        for tap in taps():
            wins = x[tap].equals(peak.value)
            wins = wins | x[tap].is_nan() if may_have_nan else wins
            sums[tap] += nl.select(wins, rest.value, 0.0)
            rest.value = nl.select(wins, 0.0, rest.value)
