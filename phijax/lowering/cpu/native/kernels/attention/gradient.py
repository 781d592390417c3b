"""The gradients of attention. A chunk of keys stays in the cache while all queries pass."""

import math
from typing import Any, NamedTuple

import jax
from jax import ShapeDtypeStruct

from phijax.definitions import attention as definition
from phijax.definitions.attention import Attended
from phijax.definitions.attention_scores import Options, Scoring
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.attention.scores import Row, as_arguments, rules_for
from phijax.lowering.cpu.native.kernels.copy.copies import cast, widen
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
    pack,
    pack_transposed,
    padded,
    panel_width,
)
from phijax.lowering.cpu.native.kernels.reduce.sums import add_parts

_CHUNK = 256
_STRIDE = _CHUNK + 16  # as for the forward kernel
_CHAIN = 64  # blocks of queries that are added up apart, to keep their digits
_MOST_PARTS = 8  # Each has a gradient of the queries to itself.


class _Scratch(NamedTuple):
    """`_columns` and `_rows` are packed right operands, and `_sums` are gradients so far."""

    weights: nl.Pointer
    score_grads: nl.Pointer
    k_columns: nl.Pointer
    v_columns: nl.Pointer
    k_rows: nl.Pointer
    k_sums: nl.Pointer
    v_sums: nl.Pointer
    q_rows: nl.Pointer
    q_sums: nl.Pointer
    y_rows: nl.Pointer


def _room(depth: Any, size: Any) -> list[Any]:
    """For the parts of `_Scratch`."""
    scores, spill = BLOCK_ROWS * _STRIDE, nl.width() * panel_width()
    of_keys = [padded(x) * _CHUNK for x in (depth, depth, size)]
    of_queries = [padded(x) * BLOCK_ROWS for x in (depth, depth, size)]
    return [scores, scores, depth * _CHUNK + spill, size * _CHUNK + spill, *of_keys, *of_queries]


class _Queries(NamedTuple):
    """The arrays that have a row for each query."""

    q: nl.Buffer
    done: Attended
    y_grad: nl.Buffer
    total_grad: nl.Buffer | None
    q_grad: nl.Pointer


class _Right(NamedTuple):
    """What weights, or their gradients, multiply."""

    matrix: Matrix
    packed: nl.Pointer
    is_plain: nl.Bool | None
    """Whether all of it is finite, or None if no key is hidden anyway."""

    @classmethod
    def of(cls, matrix: Matrix, packed: nl.Pointer, masks: bool) -> "_Right":
        return cls(matrix, packed, is_finite(matrix) if masks else None)

    def multiply(self, left: Left, first: nl.IntLike, y: nl.Pointer, adds: int) -> None:
        """By its rows from `first` on."""
        start, stride, depth, size = self.matrix
        for is_plain in [True] if self.is_plain is None else nl.branch(self.is_plain):
            if is_plain:
                right = Packed(self.packed, depth).at(first, 0)
                multiply_block(left, right, size, y, padded(size), adds)
            else:
                rest = self.matrix._replace(start=start + first * stride)
                multiply_masked(left, rest, y, padded(size), adds)


@nl.kernel
def _attention_grad(
    task: nl.Task,
    q: nl.Buffer,
    k: nl.Buffer,
    v: nl.Buffer,
    scoring: Scoring,
    done: Attended,
    y_grad: nl.Buffer,
    total_grad: nl.Buffer | None,
    q_grads: nl.Buffer,
    k_grad: nl.Buffer,
    v_grad: nl.Buffer,
    *,
    window: tuple[nl.Int, nl.Int],
    factor: nl.Vector,
    softcap: nl.Vector,
    is_capped: bool,
    masks: bool,
) -> None:
    """The parts of one group take its chunks in turns, and each adds to one of `q_grads`."""
    (batch, queries, heads, depth), (_, keys, groups, size) = q.shape, v.shape
    rules = rules_for(q, k, scoring, window, factor, softcap if is_capped else None)
    room = _Scratch(*nl.carve(task.scratch, _room(depth, size)))
    parts, sharing, blocks = q_grads.shape[0], heads // groups, nl.ceil_div(queries, BLOCK_ROWS)
    for _, unit, part in nl.each_pair(*task.share(batch * groups * parts), parts):
        example, group = unit // groups, unit % groups
        arrays = _Queries(q, done, y_grad, total_grad, q_grads + part * q.size)
        for query in nl.loop(example * queries, (example + 1) * queries):
            nl.fill(arrays.q_grad + (query * heads + group * sharing) * depth, sharing * depth)
        for chunk in nl.loop(part * _CHUNK, keys, parts * _CHUNK):
            used, line = nl.minimum(keys - chunk, _CHUNK), (example * keys + chunk) * groups + group
            pack_transposed(Matrix(k + line * depth, groups * depth, depth, used), room.k_columns)
            pack_transposed(Matrix(v + line * size, groups * size, size, used), room.v_columns)
            own_keys = Matrix(k + line * depth, groups * depth, used, depth)
            pack(own_keys, room.k_rows)
            chunk_keys = _Right.of(own_keys, room.k_rows, masks)
            for run in nl.loop(0, sharing * blocks, _CHAIN):
                nl.fill(room.k_sums, used * padded(depth))
                nl.fill(room.v_sums, used * padded(size))
                for _, member, block in nl.each_pair(
                    run, nl.minimum(run + _CHAIN, sharing * blocks), blocks
                ):
                    head, query = group * sharing + member, block * BLOCK_ROWS
                    rows = nl.minimum(queries - query, BLOCK_ROWS)
                    start, stop = rules.reach(example, query, query + rows)
                    limits = nl.maximum(start, chunk), nl.minimum(stop, chunk + used)
                    for top in rules.top_row(example, head, (query, query + rows), limits):
                        _add_block(top, rows, top.first - chunk, chunk_keys, arrays, room, masks)
                _add_rows(room.k_sums, k_grad + line * depth, used, depth, groups * depth, run)
                _add_rows(room.v_sums, v_grad + line * size, used, size, groups * size, run)


def _add_block(
    top: Row, rows: nl.Int, at: nl.Int, keys: _Right, arrays: _Queries, room: _Scratch, masks: bool
) -> None:
    """Adds the gradients from the `rows` below `top`, whose keys start `at` one of the chunk's."""
    q, done, y_grad, total_grad, q_grad = arrays
    (_, queries, heads, depth), size = q.shape, y_grad.shape[3]
    place = (top.example * queries + top.query) * heads + top.head
    rights = []
    for x, length, columns, packed, products in (
        (q, depth, room.k_columns, room.q_rows, room.weights),
        (y_grad, size, room.v_columns, room.y_rows, room.score_grads),
    ):
        own = Matrix(x + place * length, heads * length, rows, length)
        pack(own, packed)
        rights.append(_Right.of(own, packed, masks))
        left = Left(x + place * length, rows, length, heads * length)
        multiply_block(left, Packed(columns, length).at(0, at), top.size, products, _STRIDE, 0)
    for i in nl.loop(rows):
        row, line = top._replace(query=top.query + i), (place + i * heads) * size
        number = (row.example * heads + row.head) * queries + row.query
        peak, total = done.peak.broadcast(number), done.total.broadcast(number)
        y, g = done.out + line, y_grad + line
        # That of the weights' gradients.
        (mean,) = nl.sum_row(size, lambda j, count: [y.load(j, count) * g.load(j, count)])
        if total_grad is not None:
            mean -= total * total_grad.broadcast(number)
        _differentiate(
            row, room.weights + i * _STRIDE, room.score_grads + i * _STRIDE, peak, total, mean
        )
    weights, score_grads = (
        Left(x, rows, top.size, _STRIDE) for x in (room.weights, room.score_grads)
    )
    rights[0].multiply(score_grads.transposed(), 0, room.k_sums + at * padded(depth), adds=1)
    rights[1].multiply(weights.transposed(), 0, room.v_sums + at * padded(size), adds=1)
    keys.multiply(score_grads, at, room.q_sums, adds=0)
    _add_rows(room.q_sums, q_grad + place * depth, rows, depth, heads * depth, 1)


def _differentiate(
    row: Row,
    weights: nl.Pointer,
    score_grads: nl.Pointer,
    peak: nl.Vector,
    total: nl.Vector,
    mean: nl.Vector,
) -> None:
    """Products become weights, and the weights' gradients become those of the products."""
    is_empty, kept = total.equals(0.0), row.dropout()
    share, mean = nl.select(is_empty, 0.0, 1.0 / total), nl.select(is_empty, 0.0, mean)
    for i, count, x, derivative in row.scores(weights):
        weight, gradient, is_hidden = nl.exp(x - peak) * share, score_grads[i], x.equals(-math.inf)
        factors = kept.factors(i, count) if kept else None
        change = (gradient if factors is None else gradient * factors) - mean
        weights[i] = nl.select(is_hidden, 0.0, weight if factors is None else weight * factors)
        score_grads[i] = nl.select(is_hidden, 0.0, weight * derivative * change)


@nl.routine
def _add_rows(
    sums: nl.Pointer, y: nl.Pointer, rows: nl.Int, size: nl.Int, stride: nl.Int, before: nl.IntLike
) -> None:
    """`y` is unset if `before` is 0."""
    for adds in nl.branch(nl.as_int(before) > 0):
        for row in nl.loop(rows):
            for i, count in nl.vectors(size):
                at, value = row * stride + i, sums[row * padded(size) + i]
                y.store(at, y.load(at, count) + value if adds else value, count)


@nl.planner(definition.attention_grad, "floats")
def attention_grad(
    result: tuple[ShapeDtypeStruct, ...],
    q: nl.Tensor,
    k: nl.Tensor,
    v: nl.Tensor,
    scoring: Scoring,
    options: Options,
    done: Attended,
    out_grad: nl.Tensor,
    total_grad: nl.Tensor | None,
) -> list[nl.Tensor]:
    q, k, v, scoring = jax.tree.map(widen, (q, k, v, scoring))
    (batch, queries, heads, depth), (_, keys, groups, size) = q.shape, v.shape
    parts = min(row_parts(batch * groups, keys), nl.ceil_div(keys, _CHUNK), _MOST_PARTS)
    cycles = batch * heads * (queries + 8) * keys * (3 * depth + 2 * size + 24) / (2 * nl.width())
    q_grads, *others = _attention_grad(
        *(q, k, v, scoring, done, out_grad, total_grad),
        out=[ShapeDtypeStruct((parts, *q.shape), q.dtype), k, v],
        tasks=nl.count_tasks(batch * groups * parts, cycles),
        scratch=sum(_room(depth, size)),
        **as_arguments(q, k, scoring, options),
    )
    gradients = add_parts(q_grads, ShapeDtypeStruct(q.shape, q.dtype)), *others
    return [cast(x, like.dtype) for x, like in zip(gradients, result, strict=True)]
