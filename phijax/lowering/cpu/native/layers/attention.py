"""Attention, for a block of queries and a chunk of keys at a time, by the online softmax."""

from typing import NamedTuple

import numpy as np
from jax import Array

from phijax.core.dtypes import widen_half
from phijax.core.variants.registry import variant
from phijax.kernels import attention as definition
from phijax.kernels.attention import Attended
from phijax.kernels.attention_scores import Options, Scoring
from phijax.lowering.cpu.native.functions import exp
from phijax.lowering.cpu.native.language import (
    Buffer,
    Int,
    Pointer,
    Task,
    Var,
    Vector,
    as_int,
    ceil_div,
    count_tasks,
    covering_vectors,
    fma,
    kernel,
    loop,
    maximum,
    minimum,
    select,
    vectors,
    when,
    width,
)
from phijax.lowering.cpu.native.layers.attention_scores import Row, as_arguments, rules_for
from phijax.lowering.cpu.native.layers.batches import row_parts
from phijax.lowering.cpu.native.layers.blocks import Left, Packed, carve, multiply_block
from phijax.lowering.cpu.native.layers.matrices import (
    BLOCK_ROWS,
    Matrix,
    N,
    dot_lines,
    is_worth_packing,
    mix_lines,
    pack,
    pack_transposed,
    padded,
    panel_width,
)
from phijax.lowering.cpu.native.layers.norms import greater
from phijax.lowering.cpu.native.layers.strided import each_pair

_CHUNK = 512
_STRIDE = _CHUNK + 16  # of the scores, whose rows would else share a few sets of the cache
_LOWEST = float(np.finfo(np.float32).min)


def _room(keys: N, depth: N, size: N, packs: bool) -> list[N | int]:
    """For the scores, the parts of `_State`, and the packed keys and values."""
    rows, sums = BLOCK_ROWS * width(), padded(size) * BLOCK_ROWS
    packed: list[N] = [depth * padded(keys) + width() * panel_width(), keys * padded(size)]
    return [BLOCK_ROWS * _STRIDE, rows, rows, rows, sums, sums, *(packed if packs else [0, 0])]


class _State(NamedTuple):
    """Of a block of queries. The first three have a vector for each, and the others a row."""

    peaks: Pointer
    totals: Pointer
    """Its lanes are added up at the end."""
    decays: Pointer
    """By how much the last chunk's peak has shrunk the earlier weights."""
    sums: Pointer
    new_sums: Pointer


class _Operands:
    """The keys and values of one group, from the first that any query sees."""

    def __init__(self, keys: Matrix, values: Matrix, room: list[Pointer], packs: bool) -> None:
        self._keys, self._values, self._packs = keys, values, packs
        self._packed = Packed(room[0], keys.depth), Packed(room[1], values.depth)
        if packs:
            pack_transposed(keys, room[0])
            pack(values, room[1])

    def score(self, queries: Left, first: Int, count: Int, y: Pointer) -> None:
        if self._packs:
            multiply_block(queries, self._packed[0].at(0, first), count, y, _STRIDE, 0)
            return
        start, stride, depth, _ = self._keys
        for row in loop(queries.rows):
            some = Matrix(start + first * stride, stride, depth, count)
            dot_lines(queries.start + row * queries.stride, some, y + row * _STRIDE)

    def mix(self, weights: Pointer, rows: Int, first: Int, count: Int, y: Pointer) -> None:
        start, stride, _, size = self._values
        if self._packs:
            left = Left(weights, rows, count, _STRIDE)
            multiply_block(left, self._packed[1].at(first, 0), size, y, padded(size), 0)
            return
        for row in loop(rows):
            some = Matrix(start + first * stride, stride, count, size)
            mix_lines(weights + row * _STRIDE, some, y + row * padded(size))


@kernel
def _attention(
    task: Task,
    q: Buffer,
    k: Buffer,
    v: Buffer,
    scoring: Scoring,
    y: Buffer,
    peak: Buffer,
    total: Buffer,
    *,
    window: tuple[Int, Int],
    factor: Vector,
    softcap: Vector,
    empty: Vector,
    parts: Int,
    height: Int,
    is_capped: bool,
    hides: bool,
    packs: bool,
) -> None:
    """The `parts` of one group take its blocks of queries in turns, as later ones may see more."""
    (batch, queries, heads, depth), (held, keys, groups, size) = q.shape, v.shape
    values = v + (held - batch) * keys * groups * size
    rules = rules_for(q, k, scoring, window, factor, softcap if is_capped else None)
    rules = rules._replace(hides=hides)
    scores, *room = carve(task.scratch, _room(keys, depth, size, packs))
    state, sharing = _State(*room[:5]), heads // groups
    for _, unit, part in each_pair(*task.share(batch * groups * parts), parts):
        example, group = unit // groups, unit % groups
        base, end = rules.reach(example, as_int(0), queries)
        base -= base % panel_width()
        used, line = maximum(end - base, 0), (example * keys + base) * groups + group
        own_keys = Matrix(k + line * depth, groups * depth, depth, used)
        own_values = Matrix(values + line * size, groups * size, used, size)
        operands = _Operands(own_keys, own_values, room[5:], packs)
        blocks = ceil_div(queries, height)
        for block in loop(part, sharing * blocks, parts):
            head, query = group * sharing + block // blocks, block % blocks * height
            rows, place = minimum(queries - query, height), example * queries + query
            left = Left(q + (place * heads + head) * depth, rows, depth, heads * depth)
            start, stop = rules.reach(example, query, query + rows)
            start, stop = maximum(start, base), minimum(stop, end)
            _start(state, rows, size)
            for chunk in loop(start - start % panel_width(), stop, _CHUNK):
                limits = chunk, minimum(chunk + _CHUNK, stop)
                low, high = rules.narrowed(example, head, (query, query + rows), *limits)
                with when(low < high):
                    first = low - low % panel_width()
                    operands.score(left, first - base, high - first, scores)
                    _weigh(
                        Row(rules, example, head, query, first, high - first), rows, scores, state
                    )
                    operands.mix(scores, rows, first - base, high - first, state.new_sums)
                    _accumulate(state, rows, size)
            for row in loop(rows):
                weight, at = state.totals[row * width()].sum(), row * padded(size)
                share, is_empty = 1.0 / weight, weight.equals(0.0)
                for i, count in covering_vectors(size):
                    value = select(is_empty, empty, state.sums[at + i] * share)
                    y.store(((place + row) * heads + head) * size + i, value, count)
                number = (example * heads + head) * queries + query + row
                peak.store_first(number, state.peaks[row * width()])
                total.store_first(number, weight)


def _start(state: _State, rows: Int, size: Int) -> None:
    for row in loop(rows):
        state.peaks[row * width()], state.totals[row * width()] = _LOWEST, 0.0
        for i in loop(0, size, width()):
            state.sums[row * padded(size) + i] = 0.0


def _weigh(first: Row, rows: Int, scores: Pointer, state: _State) -> None:
    """Turns products into weights. Rows go through each step together, which hides its latency."""
    for row in loop(rows):
        line, before = scores + row * _STRIDE, state.peaks[row * width()]
        peak = Var(before)
        for i, _, x, _ in first._replace(query=first.query + row).scores(line):
            line[i], peak.value = x, greater(peak.value, x)
        state.peaks[row * width()] = after = peak.value.reduce(greater)
        state.decays[row * width()] = before - after
    for row in loop(rows):
        line, at = scores + row * _STRIDE, row * width()
        state.decays[at] = decay = exp(state.decays[at])
        top, total = state.peaks[at], Var(state.totals[at] * decay)
        kept = first._replace(query=first.query + row).dropout()
        whole = ((i, None) for i in loop(0, first.size, width()))
        for i, count in vectors(first.size) if kept else whole:
            weight = exp(line[i] - top)
            line[i] = weight * kept.factors(i, count) if kept else weight
            total.value += weight
        state.totals[at] = total.value


def _accumulate(state: _State, rows: Int, size: Int) -> None:
    for row in loop(rows):
        decay, at = state.decays[row * width()], row * padded(size)
        for i in loop(at, at + size, width()):
            state.sums[i] = fma(state.sums[i], decay, state.new_sums[i])


@variant("native", definition.attention)
def attention(
    result: Attended, q: Array, k: Array, v: Array, scoring: Scoring, options: Options
) -> Attended:
    q, k, v = map(widen_half, (q, k, v))
    (batch, queries, heads, depth), (_, keys, groups, size) = q.shape, v.shape
    rows = queries * heads // groups
    parts, packs = row_parts(batch * groups, rows), is_worth_packing(rows, size)
    cycles = batch * heads * (queries + 8) * keys * (depth + size + 24) / (2 * width())
    done: Attended = _attention(
        *(q, k, v, scoring),
        out=result,
        tasks=count_tasks(batch * groups * parts, cycles),
        scratch=sum(_room(keys, depth, size, packs)),
        empty=options.empty,
        parts=parts,
        height=BLOCK_ROWS if rows > parts * BLOCK_ROWS else ceil_div(rows, parts),
        hides=options.window != (None, None) or any(x is not None for x in scoring.masks[1:]),
        packs=packs,
        **as_arguments(q, k, scoring, options),
    )
    return done
