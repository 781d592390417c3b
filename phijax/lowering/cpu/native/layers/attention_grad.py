"""The gradients of attention. A chunk of keys stays in the cache while all queries pass."""

from jax import Array, ShapeDtypeStruct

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
from phijax.lowering.cpu.native.layers.attention import carve
from phijax.lowering.cpu.native.layers.attention_scores import Row, as_arguments, rules_for
from phijax.lowering.cpu.native.layers.batches import row_parts
from phijax.lowering.cpu.native.layers.blocks import Left, Packed, multiply_block
from phijax.lowering.cpu.native.layers.matrices import (
    BLOCK_ROWS,
    Matrix,
    N,
    pack,
    pack_transposed,
    padded,
    panel_width,
)
from phijax.lowering.cpu.native.layers.strided import each_pair

_CHUNK = 256
_STRIDE = _CHUNK + 16  # as for the forward kernel
_MOST_PARTS = 8  # Each has a gradient of the queries to itself.


def _room(depth: N, size: N) -> list[N | int]:
    """For two blocks of scores; keys and values transposed; and the rest, as `_attention_grad`."""
    spill = width() * panel_width()
    scores = [BLOCK_ROWS * _STRIDE] * 2
    of_keys = [padded(x) * _CHUNK for x in (depth, depth, size)]
    of_queries = [padded(x) * BLOCK_ROWS for x in (depth, depth, size)]
    return [*scores, depth * _CHUNK + spill, size * _CHUNK + spill, *of_keys, *of_queries]


@kernel
def _attention_grad(
    task: Task,
    q: Buffer,
    k: Buffer,
    v: Buffer,
    scoring: Scoring,
    done: Attended,
    y_grad: Buffer,
    total_grad: Buffer | None,
    q_grads: Buffer,
    k_grad: Buffer,
    v_grad: Buffer,
    *,
    window: tuple[Int, Int],
    factor: Vector,
    softcap: Vector,
    is_capped: bool,
) -> None:
    """The parts of one group take its chunks in turns, and each adds to one of `q_grads`."""
    (batch, queries, heads, depth), (_, keys, groups, size) = q.shape, v.shape
    rules = rules_for(q, k, scoring, window, factor, softcap if is_capped else None)
    weights, slopes, k_columns, v_columns, *room = carve(task.scratch, _room(depth, size))
    k_rows, k_sums, v_sums, q_rows, q_sums, y_rows = room
    parts, sharing = q_grads.shape[0], heads // groups
    for _, unit, part in each_pair(*task.share(batch * groups * parts), parts):
        example, group = unit // groups, unit % groups
        q_grad = q_grads + part * q.size
        for query in loop(example * queries, (example + 1) * queries):
            _clear(q_grad + (query * heads + group * sharing) * depth, sharing * depth)
        for chunk in loop(part * _CHUNK, keys, parts * _CHUNK):
            used, line = minimum(keys - chunk, _CHUNK), (example * keys + chunk) * groups + group
            pack_transposed(Matrix(k + line * depth, groups * depth, depth, used), k_columns)
            pack_transposed(Matrix(v + line * size, groups * size, size, used), v_columns)
            pack(Matrix(k + line * depth, groups * depth, used, depth), k_rows)
            _clear(k_sums, used * padded(depth))
            _clear(v_sums, used * padded(size))
            blocks = ceil_div(queries, BLOCK_ROWS)
            for _, member, block in each_pair(as_int(0), sharing * blocks, blocks):
                head, query = group * sharing + member, block * BLOCK_ROWS
                rows = minimum(queries - query, BLOCK_ROWS)
                start, stop = rules.reach(example, query, query + rows)
                limits = maximum(start, chunk), minimum(stop, chunk + used)
                low, high = rules.narrowed(example, head, (query, query + rows), *limits)
                with when(low < high):
                    first = low - low % panel_width()
                    count, at = high - first, first - chunk
                    place = (example * queries + query) * heads + head
                    for x, length, columns, packed, products in (
                        (q, depth, k_columns, q_rows, weights),
                        (y_grad, size, v_columns, y_rows, slopes),
                    ):
                        pack(Matrix(x + place * length, heads * length, rows, length), packed)
                        left = Left(x + place * length, rows, length, heads * length)
                        right = Packed(columns, length).at(0, at)
                        multiply_block(left, right, count, products, _STRIDE, 0)
                    for row in loop(rows):
                        own = (place + row * heads) * size
                        number = (example * heads + head) * queries + query + row
                        peak, total = done.peak.broadcast(number), done.total.broadcast(number)
                        mean = _dot(done.out + own, y_grad + own, size)
                        if total_grad is not None:
                            mean -= total * total_grad.broadcast(number)
                        _differentiate(
                            Row(rules, example, head, query + row, first, count),
                            *(weights + row * _STRIDE, slopes + row * _STRIDE),
                            *(peak, total, mean),
                        )
                    for scores, length, packed, sums in (
                        (weights, size, y_rows, v_sums),
                        (slopes, depth, q_rows, k_sums),
                    ):
                        left = Left(scores, rows, count, _STRIDE).transposed()
                        target = sums + at * padded(length)
                        multiply_block(
                            left, Packed(packed, rows), length, target, padded(length), 1
                        )
                    left, right = Left(slopes, rows, count, _STRIDE), Packed(k_rows, used).at(at, 0)
                    multiply_block(left, right, depth, q_sums, padded(depth), 0)
                    _add_rows(q_sums, q_grad + place * depth, rows, depth, heads * depth)
            _copy_rows(k_sums, k_grad + line * depth, used, depth, groups * depth)
            _copy_rows(v_sums, v_grad + line * size, used, size, groups * size)


def _differentiate(
    row: Row, weights: Pointer, slopes: Pointer, peak: Vector, total: Vector, mean: Vector
) -> None:
    """Products become weights, and the weights' gradients become those of the products."""
    is_empty, kept = total.equals(0.0), row.dropout()
    share, mean = select(is_empty, 0.0, 1.0 / total), select(is_empty, 0.0, mean)
    for i, count, x, slope in row.scores(weights):
        weight, gradient = exp(x - peak) * share, slopes[i]
        factors = kept.factors(i, count) if kept else None
        weights[i] = weight if factors is None else weight * factors
        slopes[i] = weight * slope * ((gradient if factors is None else gradient * factors) - mean)


def _dot(x: Pointer, y: Pointer, size: Int) -> Vector:
    total = Var(0.0)
    for i, count in vectors(size):
        total.value = fma(x.load(i, count), y.load(i, count), total.value)
    return total.value.sum()


def _clear(x: Pointer, size: Int) -> None:
    for i, count in covering_vectors(size):
        x.store(i, 0.0, count)


def _add_rows(sums: Pointer, y: Pointer, rows: Int, size: Int, stride: Int) -> None:
    for row in loop(rows):
        for i, count in vectors(size):
            at = row * stride + i
            y.store(at, y.load(at, count) + sums[row * padded(size) + i], count)


def _copy_rows(sums: Pointer, y: Pointer, rows: Int, size: Int, stride: Int) -> None:
    for row in loop(rows):
        for i, count in covering_vectors(size):
            y.store(row * stride + i, sums[row * padded(size) + i], count)


@variant("native", definition.attention_grad)
def attention_grad(
    result: tuple[ShapeDtypeStruct, ...],
    q: Array,
    k: Array,
    v: Array,
    scoring: Scoring,
    options: Options,
    done: Attended,
    out_grad: Array,
    total_grad: Array | None,
) -> list[Array]:
    q, k, v = map(widen_half, (q, k, v))
    (batch, queries, heads, depth), (_, keys, groups, size) = q.shape, v.shape
    parts = min(row_parts(batch * groups, keys), ceil_div(keys, _CHUNK), _MOST_PARTS)
    cycles = batch * heads * (queries + 8) * keys * (3 * depth + 2 * size + 24) / (2 * width())
    q_grads, *others = _attention_grad(
        *(q, k, v, scoring, done, out_grad, total_grad),
        out=(ShapeDtypeStruct((parts, *q.shape), q.dtype), k, v),
        tasks=count_tasks(batch * groups * parts, cycles),
        scratch=sum(_room(depth, size)),
        **as_arguments(q, k, scoring, options),
    )
    gradients = q_grads.reshape(q.shape) if parts == 1 else q_grads.sum(0), *others
    return [x.astype(like.dtype) for x, like in zip(gradients, result, strict=True)]
