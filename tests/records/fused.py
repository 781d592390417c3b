"""The fused ops, against NumPy, and against Paddle for the few that it has on the CPU."""

import numpy as np
from scipy import special

import phijax as px
from tests.ops.attention_reference import quantize, rotate
from tests.records.record import KEY, Fixed, Record, S, Sample, V, bad, in_numpy
from tests.support import ALL, COMPLEXES, FLOATS, INEXACT, widest

_PLAIN, _INT8 = (-1.0, 0, 0.0, 0.0), (0.3, 1, 127.0, -127.0)
_ACTIVATIONS = {
    "": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * special.ndtr(x),
    "geglu": lambda x: x[..., :2] * special.ndtr(x[..., :2]) * x[..., 2:],
    "swiglu": lambda x: x[..., :2] * special.expit(x[..., :2]) * x[..., 2:],
}
_NOT_ON_CPU = "its CPU kernel has no quantization"


def _or(x, default):
    return default if x is None else widest(x)


def _at_least_single(x):
    return "float64" if x.dtype == "float64" else "float32"


def _stored(x, dtype, quantization):
    return quantize(x, *quantization) if quantization[0] > 0 else x.astype(dtype)


def _rotary(q, k, v, sin, cos, positions, neox, time_major, base):
    length, depth = q.shape[0 if time_major else 1], (q if sin is None else sin).shape[-1]
    positions = np.arange(length)[None] if positions is None else positions
    if sin is None:
        rates = base ** -(np.arange(0, depth, 2) / depth)
        angles = positions[..., None] * (rates.repeat(2) if neox else np.tile(rates, 2))
        tables = np.sin(angles), np.cos(angles)
    else:
        tables = [widest(x).reshape(-1, depth)[positions] for x in (sin, cos)]
    tables = [(x.swapaxes(0, 1) if time_major else x)[:, :, None] for x in tables]
    distance = 1 if neox else depth // 2

    def rotated(x):
        out = x.copy()
        out[..., :depth] = rotate(widest(x[..., :depth]), *tables, distance)
        return out

    return [x if x is None else rotated(x) for x in (q, k, v)]


def _bias_act(x, bias, scales, shift, smooth, method, compute_dtype, *quantization):
    out = _ACTIVATIONS[method](widest(x) * _or(scales, 1) + _or(bias, 0))
    dtype = x.dtype if scales is None else "float32"
    return _stored((out + _or(shift, 0)) * _or(smooth, 1), dtype, quantization)


def _sum_in_rows(x, bias, residual, alpha, axis):
    total = (widest(x) + alpha * _or(residual, 0)).reshape(np.prod(x.shape[:axis]), -1)
    total = total + _or(bias, 0)
    return total, None if residual is None else total.reshape(x.shape).astype(x.dtype)


def _layer_norm(x, bias, residual, weight, shift, epsilon, alpha, axis, *quantization):
    out, kept = _sum_in_rows(x, bias, residual, alpha, axis)
    mean, variance = out.mean(1), out.var(1)
    if weight is not None:
        out = (out - mean[:, None]) / np.sqrt(variance + epsilon)[:, None]
        out = out * widest(weight) + _or(shift, 0)
    wide = _at_least_single(x)
    out = _stored(out, x.dtype, quantization).reshape(x.shape)
    return out, kept, mean.astype(wide), ((variance + epsilon) ** -0.5).astype(wide)


def _rms_norm(x, bias, residual, weight, shift, epsilon, axis, *quantization):
    out, kept = _sum_in_rows(x, bias, residual, 1, axis)
    out = out / np.sqrt((out**2).mean(1, keepdims=True) + epsilon) * widest(weight) + _or(shift, 0)
    return _stored(out, x.dtype, quantization).reshape(x.shape), kept


def _last_axis_norm(is_centred, is_flat=False):
    def reference(x, scale, *rest):
        mean, wide = widest(x).mean(-1) * is_centred, _at_least_single(x)
        centred = widest(x) - mean[..., None]
        invvar = ((centred**2).mean(-1) + rest[-1]) ** -0.5
        y = centred * invvar[..., None] * widest(scale) + (widest(rest[0]) if is_centred else 0)
        statistics = [mean, invvar] if is_centred else [invvar.ravel() if is_flat else invvar]
        return y.astype(scale.dtype), *(x.astype(wide) for x in statistics)

    return reference


@in_numpy
def _partial_rope(x, cos, sin):
    kept = x.shape[3] - cos.shape[3]
    order = kept + np.arange(cos.shape[3]).reshape(-1, 2).T.ravel()
    return np.concatenate([x[..., :kept], rotate(x[..., order], sin, cos, len(order) // 2)], 3)


@in_numpy
def _gemm(x, w, bias, axes, activation, is_padded):
    product = x.reshape(*x.shape[:axes], -1) @ (w[:-4, :-4] if is_padded else w)
    return _ACTIVATIONS[activation](product + _or(bias, 0))


def _dropout_add(x, y, seed_tensor, p, is_test, mode, seed, fix_seed, key=None):
    """The mask is `dropout`'s, whose distribution `test_random.py` tests."""
    if is_test:
        factors = 1 if mode == "upscale_in_train" else 1 - p
    else:
        factors = (np.asarray(px.dropout(np.ones(x.shape), p=p, key=key)) != 0) / (1 - p)
    return (widest(x) * factors + widest(y)).astype(x.dtype), np.zeros(2, "int64")


def _statistics(x, *_):
    x = np.stack([widest(x).real, widest(x).imag]) if x.dtype.kind == "c" else widest(x)
    counts = [np.isnan(x).sum(), np.isinf(x).sum(), (x == 0).sum()]
    return np.array(counts), np.float32([np.nanmax(x), np.nanmin(x), x.mean()])


X, HEADS = S(2, 3, 4), (S(2, 3, 2, 4), S(2, 3, 1, 4))
_POSITIONS = Fixed([[4, 0, 2], [1, 1, 3]])
_BAD_BOUNDS = bad("quant_max_bound: expected a range within int8's", X, quant_scale=1.0)

RECORDS = [
    Record(
        px.fused_rotary_position_embedding,
        FLOATS,
        [
            Sample(*HEADS, HEADS[1], S(1, 5, 1, 4), S(1, 5, 1, 4), _POSITIONS, False, False, 1e4),
            Sample(*HEADS, None, None, None, None, True, True, 100.0),
            Sample(HEADS[0], None, None, S(3, 4), S(3, 4), None, True, False, 1e4),
            Sample(HEADS[0], None, None, None, None, _POSITIONS, False, False, 1e4),
            Sample(S(1, 3, 2, 6), None, None, S(3, 4), S(3, 4), None, False, False, 1e4),
        ],
        _rotary,
        [
            bad("q: expected a last axis of even size", S(1, 2, 1, 3)),
            bad("sin: expected shape [3, 4]", HEADS[0], None, None, S(2, 4), S(2, 4)),
            bad("expected both or neither", HEADS[0], None, None, S(3, 4)),
            bad(
                "position_ids: expected",
                *HEADS,
                None,
                S(4, 4),
                S(4, 4),
                _POSITIONS,
                error=IndexError,
            ),
        ],
    ),
    Record(
        px.fused_bias_act,
        FLOATS,
        [
            Sample(X, S(4), None, S(2), S(2), "swiglu", "default", *_PLAIN),
            *(
                Sample(X, None, None, None, None, name, "default", *_PLAIN)
                for name in ("geglu", "gelu")
            ),
            Sample(X, S(4), None, None, None, "gelu", "default", *_INT8),
            *(
                Sample(
                    V([[0.5, 1.5, 2.5, -1, 300]]),
                    *[None] * 4,
                    "relu",
                    "default",
                    1 / 64,
                    way,
                    64.0,
                    -64.0,
                )
                for way in (0, 1)
            ),
            Sample(
                Fixed([[3, -2]], "int32"),
                None,
                Fixed([0.5, 2], "float32"),
                None,
                None,
                "gelu",
                "fp32",
                *_PLAIN,
            ),
        ],
        _bias_act,
        [
            _BAD_BOUNDS,
            bad("bias: expected 4 elements", X, S(3)),
            bad("x: expected a last axis of even size", S(2, 3), act_method="swiglu"),
            bad("compute_dtype: expected one of", Fixed([1], "int32"), None, S(1)),
        ],
    ),
    Record(
        px.fused_bias_residual_layernorm,
        FLOATS,
        [
            Sample(X, S(4), X, S(4), S(4), 0.125, 0.5, 2, *_PLAIN),
            Sample(X, S(12), None, S(12), None, 0.125, 1.0, 1, *_PLAIN),
            Sample(X, S(4), X, None, None, 0.125, 0.5, 2, *_PLAIN),
            Sample(X, None, X, S(4), S(4), 0.125, 1.0, 2, *_INT8, unlike_paddle=_NOT_ON_CPU),
        ],
        _layer_norm,
        [_BAD_BOUNDS, bad("residual: expected shape [2, 3, 4]", X, None, S(4))],
    ),
    Record(
        px.fused_rms_norm_quant,
        FLOATS,
        [
            Sample(X, S(4), X, S(4), S(4), 0.125, 2, *_PLAIN),
            Sample(X, None, None, S(12), None, 0.125, 1, *_PLAIN),
            Sample(X, None, X, S(4), None, 0.125, 2, *_INT8, unlike_paddle=_NOT_ON_CPU),
        ],
        _rms_norm,
        [_BAD_BOUNDS, bad("norm_weight: expected 12 elements", X, None, None, S(4))],
        own_gradient="its gradient kernel needs a GPU",
    ),
    Record(
        px.fast_ln,
        FLOATS,
        [Sample(X, S(4), S(4), 0.125)],
        _last_axis_norm(is_centred=True),
        [bad("bias: expected", X, S(4), S(3))],
    ),
    Record(px.fast_rms_norm, FLOATS, [Sample(X, S(4), 0.125)], _last_axis_norm(False)),
    Record(
        px.fused_rms_norm_ext,
        FLOATS,
        [Sample(X, S(4), 0.125)],
        _last_axis_norm(False, is_flat=True),
        [bad("scale: expected", X, S(3))],
    ),
    Record(
        px.fused_partial_rope,
        FLOATS,
        [Sample(S(2, 3, 2, 7), S(1, 3, 1, 4), S(1, 3, 1, 4))],
        _partial_rope,
        [
            bad("cos: expected an even last size of at most 4", HEADS[0], *[S(1, 3, 1, 6)] * 2),
            bad("sin: expected shape [1, 3, 1, 2]", HEADS[0], S(1, 3, 1, 2), S(1, 2, 1, 2)),
        ],
    ),
    Record(
        px.fused_softmax_mask,
        FLOATS,
        [Sample(S(2, 2, 3, 4), S(2, 1, 3, 4))],
        in_numpy(lambda x, mask: special.softmax(x + mask, -1)),
        [bad("mask: expected a shape that broadcasts", S(2, 3), S(2, 2))],
    ),
    Record(
        px.fused_softmax_mask_upper_triangle,
        FLOATS,
        [Sample(S(2, 2, 3, 3))],
        in_numpy(lambda x: special.softmax(np.where(np.tri(3), x, -np.inf), -1)),
        [bad("X: expected shape [2, 2]", S(2, 3))],
    ),
    Record(
        px.fused_dropout_add,
        FLOATS,
        [
            Sample(X, X, None, 0.25, True, "downscale_in_infer", 0, False),
            Sample(X, X, None, 0.25, False, "upscale_in_train", 0, False, key=KEY),
            Sample(X, X, None, 0.0, False, "upscale_in_train", 0, False),
        ],
        _dropout_add,
        [
            bad("y: expected shape [2, 3, 4]", X, S(4), key=KEY),
            bad("p: expected", X, X, p=2, key=KEY),
        ],
    ),
    Record(
        px.gemm_epilogue,
        FLOATS,
        [
            Sample(X, S(4, 2), S(2), 2, "gelu", False),
            Sample(X, S(12, 3), S(2, 3), 1, "relu", False),
            Sample(X, S(8, 6), None, 2, "", True),
        ],
        _gemm,
        [bad("w: expected shape [12, 2]", X, S(4, 2)), bad("in_num_col_dims", X, S(4, 2), None, 3)],
    ),
    Record(
        px.linear,
        ALL,
        [Sample(X, S(4, 2), S(2)), Sample(S(4), S(4, 2), None)],
        errors=[bad("weight: expected rank 2", X, S(4))],
    ),
    Record(
        px.check_numerics,
        INEXACT,
        [
            Sample(X, "matmul", "out", 0, -1, "", has_kinks=True),
            Sample(V([1, 0, np.nan, np.inf, -2]), "", "", 1, -1, ""),
        ],
        _statistics,
        [bad("check_nan_inf_level: expected 0, 1, 2 or 3", X, "", "", 4)],
        differentiated=(),
        own_dtypes=dict.fromkeys(COMPLEXES, "its kernel leaves the results unwritten"),
    ),
]
