"""The ops of a mixture of experts, against NumPy, one token at a time. Paddle needs a GPU."""

import numpy as np

import phijax as px
from tests.records.record import Fixed, Record, S, Sample, V, bad
from tests.support import FLOATS, INTEGERS, widest


def _at_least_single(x):
    return x.astype("float64" if x.dtype == "float64" else "float32")


def batched_gemm(lhs, rhs, sizes, trans_lhs, trans_rhs):
    x, w, stops = widest(lhs), widest(rhs), np.cumsum(sizes)
    groups = [slice(stop - size, stop) for size, stop in zip(sizes, stops, strict=True)]
    if trans_lhs:
        return np.stack([x[rows].T @ w[rows] for rows in groups]).astype(lhs.dtype)
    w = w.swapaxes(1, 2) if trans_rhs else w
    out = np.zeros((len(x), w.shape[2]))
    for rows, matrix in zip(groups, w, strict=True):
        out[rows] = x[rows] @ matrix
    return out.astype(lhs.dtype)


def _gate_dispatch(x, gates, bias, k, capacity, use_pad):
    (tokens, experts), gates = gates.shape, _at_least_single(gates)
    chosen = np.argsort(-(gates + (0 if bias is None else bias)), 1, "stable")[:, :k]
    counts = np.bincount(chosen.ravel(), minlength=experts)
    starts = np.arange(experts) * capacity if use_pad else np.cumsum(counts) - counts
    y = np.zeros((experts * capacity if use_pad else tokens * k, x.shape[1]), x.dtype)
    weights, rows = np.zeros((tokens, k), gates.dtype), np.zeros((k, tokens), "int32")
    taken = [0] * experts
    for token, j in sorted(np.ndindex(tokens, k), key=lambda pair: pair[::-1] if use_pad else pair):
        if taken[expert := chosen[token, j]] < capacity:
            rows[j, token], weights[token, j] = starts[expert] + taken[expert], gates[token, expert]
            y[rows[j, token]] = x[token]
            taken[expert] += 1
    return y, weights, rows, np.cumsum(counts), chosen.astype("int32")


def _combine(x, weights, rows):
    return np.einsum("tk,tkw->tw", widest(weights), widest(x)[rows]).astype(x.dtype)


def _permute(x, _, chosen, weights, experts, __, alignment, gathers, ___, gives_experts, size):
    rows, rowmap = [], np.full((len(x), experts), -1, "int32")
    padding = np.zeros(x.shape[1]), 0, -1
    for expert in range(experts):
        for token, j in np.argwhere(chosen == expert):
            rowmap[token, expert] = len(rows)
            rows.append((x[token], weights[token, j], expert))
        rows += [padding] * (-len(rows) % alignment)
    y, row_weights, owners = map(np.array, zip(*rows, *[padding] * (size - len(rows)), strict=True))
    y, owners = y[: None if gathers else 0], owners[: None if gives_experts else 0]
    row_weights, empty = row_weights.astype(_at_least_single(weights).dtype), np.zeros(0, "float32")
    return y.astype(x.dtype), rowmap, row_weights, empty, owners.astype("int32")


def _unpermute(x, rowmap, chosen, weights, tokens, _, __, is_weighted):
    weights = _at_least_single(weights).ravel()
    out, by_token = np.zeros((tokens, x.shape[1])), np.zeros(chosen.shape, weights.dtype)
    for token, j in np.argwhere(chosen >= 0):
        row = rowmap[token, chosen[token, j]]
        by_token[token, j] = weights[row]
        out[token] += widest(x[row]) * (weights[row] if is_weighted else 1)
    return out.astype(x.dtype), by_token


def _among_both_modalities(ids, count, group_size, modality, is_grouped):
    own = ids.astype(int) + is_grouped * group_size * np.arange(ids.shape[1])
    numbers = np.arange(120).reshape(-1, 2, count)[:, modality].ravel() if count else np.arange(120)
    return numbers[own].astype(ids.dtype)


def _aux_loss_in_paddle(paddle, *args):
    """What Paddle computes on devices with no kernel."""
    from paddle.incubate.nn.functional.cal_aux_loss import math_cal_aux_loss

    return math_cal_aux_loss(*args)


X, WEIGHTS = S(5, 4), S(5, 2, within=(0.1, 0.9))
_CHOSEN = Fixed([[2, 0], [-1, 2], [-1, -1], [0, 3], [2, -1]], "int32")
_ROWMAP = Fixed(
    [[0, -1, 2, -1], [-1, -1, 3, -1], [-1] * 4, [1, -1, -1, 6], [-1, -1, 4, -1]], "int32"
)
_PERMUTED = X, None, _CHOSEN, WEIGHTS, 4
_ROUTES = Fixed([[1, 0], [0, 1], [1, 0], [1, 0], [0, 0]])
_IS_TOKEN = Fixed([1, 1, 0, 1, 1], "int32")

RECORDS = [
    Record(
        px.batched_gemm,
        FLOATS,
        [
            Sample(S(14, 3), S(3, 3, 2), [5, 0, 9], False, False),
            Sample(S(14, 3), S(3, 2, 3), Fixed([1, 7, 3]), False, True),
            Sample(S(14, 3), S(14, 2), [5, 0, 7], True, False),
        ],
        batched_gemm,
        [
            bad("batch_sizes: expected a sum of at most 5, received 6", X, S(2, 4, 3), [3, 3]),
            bad("batch_sizes: expected values in [0, 5]", X, S(2, 4, 3), [-1, 3]),
            bad("rhs: expected shape [1, 4, 3]", X, S(2, 4, 3), [5]),
            bad("trans_rhs: expected False beside trans_lhs", X, X, [5], True, True),
        ],
    ),
    Record(
        px.moe_gate_dispatch,
        FLOATS,
        [
            Sample(X, S(5, 3), None, 2, 3, True),
            Sample(X, S(5, 3), Fixed([0, 1.5, -1], "float32"), 2, 3, False),
        ],
        _gate_dispatch,
        [
            bad("k: expected 1 to 3", X, S(5, 3), None, 4, 3, True),
            bad("gate_logits: expected shape [5, 3]", X, S(4, 3), None, 1, 3, True),
        ],
    ),
    Record(
        px.moe_combine,
        FLOATS,
        [Sample(X, S(3, 2), Fixed([[4, 0], [1, 1], [0, 2]], "int32"))],
        _combine,
        [
            bad("scatter_index: expected shape [1, 2]", X, S(1, 2), [[0], [1]]),
            bad("scatter_index: expected indices in [0, 5)", X, S(1, 1), [[5]], error=IndexError),
        ],
    ),
    Record(
        px.moe_permute,
        FLOATS,
        [
            Sample(*_PERMUTED, [2, 0, 3, 1], 2, True, False, True, -1),
            Sample(*_PERMUTED, [], 1, False, False, False, 9),
        ],
        _permute,
        [
            bad("tokens_per_expert: expected the counts", *_PERMUTED, [3, 0, 2, 1], 1),
            bad("override_buffer_size: expected room", *_PERMUTED, [], 2, override_buffer_size=7),
            bad("scale: expected None", X, X, *_PERMUTED[2:], [2, 0, 3, 1], 1),
            bad(
                "expert_routemap_topk: expected distinct",
                X,
                None,
                [[1, 1]] * 5,
                WEIGHTS,
                2,
                [0, 5],
                1,
            ),
            bad("expected indices", *_PERMUTED[:4], 3, [2, 0, 3], 1, error=IndexError),
        ],
    ),
    Record(
        px.moe_unpermute,
        FLOATS,
        [
            Sample(S(8, 3), _ROWMAP, _CHOSEN, S(8), 5, 4, True, True),
            Sample(S(8, 3), _ROWMAP, _CHOSEN, S(8, 1), 5, 4, False, False),
        ],
        _unpermute,
        [
            bad("token_prob_unzipped: expected shape [8]", S(8, 3), _ROWMAP, _CHOSEN, S(7), 5, 4),
            bad("rowmap: expected indices", X, _ROWMAP, _CHOSEN, S(5), 5, 4, error=IndexError),
        ],
    ),
    Record(
        px.expand_modality_expert_id,
        INTEGERS,
        [
            Sample(V([[0, 3], [2, 1], [5, 4]]), 3, 6, 1, True),
            Sample(V([[0, 3, 7]]), 2, 6, 0, False),
            Sample(V([[0, 3, 7]]), 0, 8, 1, True),
        ],
        _among_both_modalities,
        [bad("expert_id: expected rank 2", [1], 2, 0, 0, False)],
    ),
    Record(
        px.cal_aux_loss,
        FLOATS,
        [
            Sample(WEIGHTS, _ROUTES, None, None, 4, True, 2, 1e-6),
            Sample(WEIGHTS, Fixed([3, 1]), _IS_TOKEN, None, 2, False, 2, 4.5),
            Sample(
                WEIGHTS,
                _ROUTES,
                _IS_TOKEN,
                Fixed([True, False] * 6),
                2,
                False,
                1,
                1e-6,
                has_kinks=True,
            ),
        ],
        errors=[bad("dispatch_mask: expected shape [2]", WEIGHTS, [1], None, None, 2, False, 1, 0)],
        in_paddle=_aux_loss_in_paddle,
        differentiated=(0,),
    ),
]
