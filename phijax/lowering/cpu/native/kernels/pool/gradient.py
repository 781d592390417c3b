"""The gradient of pooling. A block owns some rows of it, and visits the windows that meet those."""

import math
from collections.abc import Iterable, Sequence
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
    require(down.longest * across.longest < 2**24, "a window is too large")
    images, _, channels = around(x.shape, axes)
    is_planar = channels == 1
    images, channels = (1, images) if is_planar else (images, channels)

    # A window of maxima that meets two bands is searched twice, so those bands are taller.
    per_row = nl.ceil_div(across.size * nl.width(), _TALLER if is_max else 1)
    band = band_height(down.size, per_row, (down.longest - 1) * is_max)
    tops = np.arange(0, down.size, band)
    firsts = np.searchsorted(down.ends, tops, "right")
    stops = np.searchsorted(down.starts, np.minimum(tops + band, down.size))
    blocks = (
        Block(min(band + 2 * (down.longest - 1), down.size) * is_max, across.size, 0),
        Block(max(int((stops - firsts).max()), 1), len(across.starts), 0),
        Block(band, across.size, 0),
    )
    parts = images * len(tops) * nl.ceil_div(channels, nl.width())
    return _pool_grad(
        *(x if is_max else None, out_grad, _table(down, exclusive), _table(across, exclusive)),
        np.stack([firsts, stops], 1).astype(np.int32),
        out=result,
        tasks=nl.count_tasks(parts, x.size * (0.3 + 0.3 * visits)),
        scratch=lean_scratch(sum(block.plane for block in blocks), x, out_grad),
        parts=parts,
        image=Image(down.size, across.size, channels, 1, int(is_planar)),
        pooled=Image(len(down.starts), len(across.starts), channels, 1, int(is_planar)),
        blocks=blocks,
        reach=down.longest - 1,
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
    inputs, cotangents = task.scratch, task.scratch + read.plane
    sums, vectors = cotangents + given.plane, nl.ceil_div(image.groups, lanes)
    bands = nl.ceil_div(image.height, written.rows)
    for part in nl.loop(*task.share(parts)):
        number, band, vector = part // (vectors * bands), part // vectors % bands, part % vectors
        top, (first, stop) = (
            band * written.rows,
            [ranges.read(2 * band + i) for i in (0, 1)],
        )
        highest = nl.maximum(top - reach, 0)
        if x is not None:
            move_block(x, image, inputs, read, (number, highest, vector), loads=True)
        move_block(out_grad, pooled, cotangents, given, (number, first, vector), loads=True)
        nl.fill(sums, written.plane)
        for i in nl.loop(first, stop):
            rows = _Window.read(down, i)
            for j in nl.loop(pooled.width):
                columns = _Window.read(across, j)
                share = cotangents[((i - first) * pooled.width + j) * lanes]
                start = rows.start * line + columns.start * lanes
                source = None if x is None else inputs + (start - highest * line)
                target = sums + (start - top * line)
                shape = rows.stop - rows.start, columns.stop - columns.start
                own = (
                    nl.maximum(top - rows.start, 0),
                    nl.minimum(top + written.rows - rows.start, shape[0]),
                )
                share = share / (rows.divisor * columns.divisor) if x is None else share
                is_usual = (own[1] - own[0]).equals(usual[0]) & shape[0].equals(usual[0])
                for unrolls in nl.branch(is_usual & shape[1].equals(usual[1])):
                    if unrolls:
                        _spread(source, target, line, share, usual, (0, usual[0]))
                    else:
                        _spread(source, target, line, share, shape, own)
        move_block(x_grad, image, sums, written, (number, top, vector), loads=False)


def _each(start: nl.IntLike, stop: nl.IntLike) -> Iterable[nl.IntLike]:
    is_static = isinstance(start, int) and isinstance(stop, int)
    return range(start, stop) if is_static else nl.loop(start, stop)  # type: ignore[arg-type]


def _spread(
    x: nl.Pointer | None,
    sums: nl.Pointer,
    line: nl.Int,
    share: nl.Vector,
    shape: tuple[nl.IntLike, nl.IntLike],
    rows: tuple[nl.IntLike, nl.IntLike],
) -> None:
    """Adds to some rows of a window: everywhere, or where `x` has its first NaN or maximum."""
    best, winner, turn = nl.Var(-math.inf), nl.Var(0.0), nl.Var(0.0)
    if x is not None:
        for row in _each(0, shape[0]):
            for column in _each(0, shape[1]):
                value = x[row * line + column * nl.width()]
                wins = ~(value <= best.value) & ~best.value.is_nan()
                best.value = nl.select(wins, value, best.value)
                winner.value = nl.select(wins, turn.value, winner.value)
                turn.value += 1.0
    turn.value = nl.as_int(rows[0] * shape[1]).to_vector()
    for row in _each(*rows):
        for column in _each(0, shape[1]):
            term = share if x is None else nl.select(winner.value.equals(turn.value), share, 0.0)
            sums[row * line + column * nl.width()] += term
            turn.value += 1.0
