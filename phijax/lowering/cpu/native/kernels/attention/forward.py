"""Attention, for a block of queries and a chunk of keys at a time, by the online softmax."""

from typing import NamedTuple

import jax
import numpy as np
from jax import ShapeDtypeStruct

from phijax.definitions import attention as definition
from phijax.definitions.attention import Attended
from phijax.definitions.attention_scores import Masks, Options, Scoring
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.attention.merging import merge
from phijax.lowering.cpu.native.kernels.attention.scores import Row, Rules, as_arguments, rules_for
from phijax.lowering.cpu.native.kernels.copy.copies import widen
from phijax.lowering.cpu.native.kernels.gemm.batches import row_parts
from phijax.lowering.cpu.native.kernels.gemm.blocks import (
    Left,
    Packed,
    is_finite,
    multiply_block,
    multiply_masked,
)
from phijax.lowering.cpu.native.kernels.gemm.matrices import (
    BLOCK_ROWS,
    Matrix,
    dot_lines,
    even_height,
    mix_lines,
    pack,
    pack_transposed,
    padded,
    panel_width,
)

_CHUNK = 512
_STRIDE = _CHUNK + 16  # of the scores, whose rows would else share a few sets of the cache
_FEW_QUERIES = 8  # for which packing the keys does not pay
_LOWEST = float(np.finfo(np.float32).min)


def _room(size: nl.N) -> list[nl.N | int]:
    """For the scores, and the parts of `_State`."""
    rows, sums = BLOCK_ROWS * nl.width(), padded(size) * BLOCK_ROWS
    return [BLOCK_ROWS * _STRIDE, rows, rows, rows, rows, sums, sums, sums]


def _packed_sizes(keys: nl.N, depth: nl.N, size: nl.N) -> list[nl.N]:
    """Of one group's keys and values."""
    return [depth * padded(keys) + nl.width() * panel_width(), keys * padded(size)]


class _State(NamedTuple):
    """Of a block of queries. The first four have a vector for each, and the others a row."""

    peaks: nl.Pointer
    totals: nl.Pointer
    """Its lanes are added up at the end."""
    total_errors: nl.Pointer
    decays: nl.Pointer
    """By how much the last chunk's peak has shrunk the earlier weights."""
    sums: nl.Pointer
    sum_errors: nl.Pointer
    new_sums: nl.Pointer


_Shape = tuple[nl.Int, nl.Int]
"""The batch and the queries."""


class _Operands:
    """The keys and values of one group, from the first that any query sees."""

    def __init__(
        self, k: nl.Buffer, v: nl.Buffer, rules: Rules, shape: _Shape, unit: nl.Int, height: int = 0
    ) -> None:
        (batch, queries), (held, keys, groups, size), depth = shape, v.shape, k.shape[3]
        base, self.end = rules.reach(unit // groups, nl.as_int(0), queries)
        self.base = base - base % panel_width()
        used = nl.maximum(self.end - self.base, 0)
        line = (unit // groups * keys + self.base) * groups + unit % groups
        values = v.widened() + ((held - batch) * keys * groups + line) * size
        self._keys = Matrix(k.widened() + line * depth, groups * depth, depth, used)
        self._values = Matrix(values, groups * size, used, size)
        self._sizes, self._height = _packed_sizes(keys, depth, size), height
        self._packed: tuple[Packed, Packed] | None = None

    def place(self, room: nl.Pointer, number: nl.IntLike, *, packs: bool) -> None:
        """They are packed in this `number` of the places from `room` on: now, or else already."""
        keys, values = nl.carve(room + number * (self._sizes[0] + self._sizes[1]), self._sizes)
        self._packed = Packed(keys, self._keys.depth), Packed(values, self._values.depth)
        if packs:
            pack_transposed(self._keys, keys)
            pack(self._values, values)

    def score(self, queries: Left, first: nl.Int, count: nl.Int, y: nl.Pointer) -> None:
        if self._packed:
            multiply_block(queries, self._packed[0].at(0, first), count, y, _STRIDE, 0)
            return
        start, stride, depth, _ = self._keys
        some, rows = Matrix(start + first * stride, stride, depth, count), nl.as_int(queries.rows)
        dot_lines(queries.start, queries.stride, rows, some, y, _STRIDE, height=self._height)

    def mix(self, weights: Left, first: nl.Int, y: nl.Pointer, masks: bool) -> None:
        start, stride, _, size = self._values
        rows = nl.as_int(weights.rows)
        some = Matrix(start + first * stride, stride, nl.as_int(weights.depth), size)
        if self._packed:
            multiply_block(weights, self._packed[1].at(first, 0), size, y, padded(size), 0)
        else:
            mix_lines(weights.start, _STRIDE, rows, some, y, padded(size), height=self._height)
        if masks:  # An infinity or a NaN among the values shows in every row.
            with nl.when(~is_finite(Matrix(y, 0, nl.as_int(1), size))):
                multiply_masked(weights, some, y, padded(size), 0)


@nl.kernel
def _pack_groups(
    task: nl.Task,
    k: nl.Buffer,
    v: nl.Buffer,
    scoring: Scoring,
    y: nl.Buffer,
    *,
    shape: _Shape,
    window: tuple[nl.Int, nl.Int],
) -> None:
    rules = Rules(scoring, v.shape[2], v.shape[1], window, nl.as_vector(1.0), None)
    for unit in nl.loop(*task.share(y.shape[0])):
        _Operands(k, v, rules, shape, unit).place(y, unit, packs=True)


@nl.kernel
def _attention(
    task: nl.Task,
    q: nl.Buffer,
    k: nl.Buffer,
    v: nl.Buffer,
    scoring: Scoring,
    packed: nl.Buffer | None,
    y: nl.Pointer,
    peak: nl.Pointer,
    total: nl.Pointer,
    *,
    window: tuple[nl.Int, nl.Int],
    factor: nl.Vector,
    softcap: nl.Vector,
    empty: nl.Vector,
    parts: nl.Int,
    height: nl.Int,
    is_capped: bool,
    masks: bool,
    hides: bool,
    unpacked_rows: int,
) -> None:
    """The `parts` of one group take its blocks of queries in turns, as later ones may see more.

    With `unpacked_rows`, so many queries at a time read the keys and values as they lie. Then each
    part takes all queries and a share of the keys, and has results of its own, to be merged.
    """
    (batch, queries, heads, depth), (_, _, groups, size) = q.shape, v.shape
    rules = rules_for(q, k, scoring, window, factor, softcap if is_capped else None)
    rules = rules._replace(hides=hides)
    scores, *room = nl.carve(task.scratch, _room(size))
    state, sharing = _State(*room), heads // groups
    for _, unit, part in nl.each_pair(*task.share(batch * groups * parts), parts):
        example, group = unit // groups, unit % groups
        operands = _Operands(k, v, rules, (batch, queries), unit, unpacked_rows)
        if packed is not None:
            operands.place(packed, unit, packs=False)
        elif not unpacked_rows:
            operands.place(task.scratch + sum(_room(size)), 0, packs=True)
        base, end = operands.base, operands.end
        blocks = nl.ceil_div(queries, height)
        turn, turns, before = (0, 1, part * batch) if unpacked_rows else (part, parts, 0)
        for block in nl.loop(turn, sharing * blocks, turns):
            head, query = group * sharing + block // blocks, block % blocks * height
            rows, place = nl.minimum(queries - query, height), example * queries + query
            left = Left(q + (place * heads + head) * depth, rows, depth, heads * depth)
            start, stop = rules.reach(example, query, query + rows)
            start, stop = nl.maximum(start, base), nl.minimum(stop, end)
            start -= start % panel_width()
            if unpacked_rows:
                own = padded(nl.ceil_div(nl.maximum(stop - start, 0), parts))
                start, stop = start + part * own, nl.minimum(start + (part + 1) * own, stop)
            _start(state, rows, size)
            for chunk in nl.loop(start, stop, _CHUNK):
                limits = chunk, nl.minimum(chunk + _CHUNK, stop)
                for top in rules.top_row(example, head, (query, query + rows), limits):
                    operands.score(left, top.first - base, top.size, scores)
                    _weigh(top, rows, scores, state)
                    weights = Left(scores, rows, top.size, _STRIDE)
                    operands.mix(weights, top.first - base, state.new_sums, masks)
                    _accumulate(state, rows, size)
            for row in nl.loop(rows):
                weight, at = state.totals[row * nl.width()].sum(), row * padded(size)
                share, is_empty = 1.0 / weight, weight.equals(0.0)
                line = (before * queries + place + row) * heads + head
                for i, count in nl.covering_vectors(size):
                    value = nl.select(is_empty, empty, state.sums[at + i] * share)
                    y.store(line * size + i, value, count)
                number = ((before + example) * heads + head) * queries + query + row
                peak.store_first(number, state.peaks[row * nl.width()])
                total.store_first(number, weight)


def _start(state: _State, rows: nl.Int, size: nl.Int) -> None:
    for row in nl.loop(rows):
        state.peaks[row * nl.width()], state.totals[row * nl.width()] = _LOWEST, 0.0
        state.total_errors[row * nl.width()] = 0.0
        for i in nl.loop(0, size, nl.width()):
            state.sums[row * padded(size) + i] = state.sum_errors[row * padded(size) + i] = 0.0


def _weigh(first: Row, rows: nl.Int, scores: nl.Pointer, state: _State) -> None:
    """Turns products into weights. Rows go through each step together, which hides its latency."""
    for row in nl.loop(rows):
        line, before = scores + row * _STRIDE, state.peaks[row * nl.width()]
        peak = nl.Var(before)
        for i, _, x, _ in first._replace(query=first.query + row).scores(line):
            line[i], peak.value = x, nl.greater(peak.value, x)
        state.peaks[row * nl.width()] = after = peak.value.reduce(nl.greater)
        state.decays[row * nl.width()] = before - after
    for row in nl.loop(rows):
        line, at = scores + row * _STRIDE, row * nl.width()
        state.decays[at] = decay = nl.exp(state.decays[at])
        top, total = state.peaks[at], nl.Var(0.0)
        kept = first._replace(query=first.query + row).dropout()
        whole = ((i, None) for i in nl.loop(0, first.size, nl.width()))
        for i, count in nl.vectors(first.size) if kept else whole:
            weight = nl.exp(line[i] - top)
            line[i] = weight * kept.factors(i, count) if kept else weight
            total.value += weight
        _decay_and_add(state.totals + at, state.total_errors + at, decay, total.value)


def _accumulate(state: _State, rows: nl.Int, size: nl.Int) -> None:
    for row in nl.loop(rows):
        decay, at = state.decays[row * nl.width()], row * padded(size)
        for i in nl.loop(at, at + size, nl.width()):
            _decay_and_add(state.sums + i, state.sum_errors + i, decay, state.new_sums[i])


def _decay_and_add(total: nl.Pointer, error: nl.Pointer, decay: nl.Vector, term: nl.Vector) -> None:
    total[0], error[0] = nl.kahan_add(total[0] * decay, error[0] * decay, term)


@nl.planner(definition.attention, "floats")
def attention(
    result: Attended, q: nl.Tensor, k: nl.Tensor, v: nl.Tensor, scoring: Scoring, options: Options
) -> Attended:
    """If `v` has more examples than `q`, its last ones count. So one cache can be `k` and `v`."""
    q, scoring = jax.tree.map(widen, (q, scoring))
    (batch, queries, heads, depth), (_, keys, groups, size) = q.shape, v.shape
    rows = queries * heads // groups
    packs = queries > _FEW_QUERIES or heads > 2 * groups
    parts = row_parts(batch * groups, rows if packs else keys // 8)
    cycles = batch * heads * (queries + 8) * keys * (depth + size + 24) / (2 * nl.width())
    arguments, room = as_arguments(q, k, scoring, options), sum(_packed_sizes(keys, depth, size))
    packed = None
    if packs and parts > 1:  # Threads that share a group would each keep a copy of it.
        packed = _pack_groups(
            *(k, v, Scoring(masks=Masks(spans=scoring.masks.spans))),
            out=ShapeDtypeStruct((batch * groups, room), q.dtype),
            tasks=nl.count_tasks(batch * groups, batch * groups * room / 4),
            shape=(batch, queries),
            window=arguments["window"],
        )
    merges = parts > 1 and not packs
    shares = Attended(*(ShapeDtypeStruct((parts * batch, *x.shape[1:]), x.dtype) for x in result))
    done = _attention(
        *(q, k, v, scoring, packed),
        out=shares if merges else result,
        tasks=nl.count_tasks(batch * groups * parts, cycles),
        scratch=sum(_room(size)) + room * (packs and packed is None),
        empty=0.0 if merges else options.empty,
        parts=parts,
        height=min(BLOCK_ROWS, nl.ceil_div(rows, parts)) if packs else queries,
        hides=options.window != (None, None) or any(x is not None for x in scoring.masks[1:]),
        unpacked_rows=0 if packs else even_height(queries),
        **arguments,
    )
    return merge(result, done, options.empty) if merges else done
