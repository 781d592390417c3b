"""Whole blocks of a transformer, and the attention of servers. Paddle needs a GPU for them."""

import inspect
from types import SimpleNamespace

import jax
import numpy as np
from scipy import special

import phijax as px
from tests.ops import attention_reference as formula
from tests.records.record import GRADIENT, Fixed, Record, S, Sample, Tolerance, bad
from tests.support import FLOATS, HALVES, widest

_ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * special.ndtr(x),
    "swiglu": lambda x: (gate := x[..., :3]) * special.expit(gate) * x[..., 3:],
}


def call(op, *args, **kwargs):
    """Every argument by position, as Paddle takes them."""
    bound = inspect.signature(op).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.args


def _by_name(op):
    """For a reference that takes one namespace, in double precision. Floats are rounded back."""

    def wrap(function):
        def reference(*args):
            wide = jax.tree.map(lambda x: widest(x) if isinstance(x, np.ndarray) else x, args)
            results = function(SimpleNamespace(**inspect.signature(op).bind(*wide).arguments))
            return jax.tree.map(
                lambda y: y.astype(args[0].dtype) if y.dtype == float else y, results
            )

        return reference

    return wrap


def _plus(x, bias):
    return x if bias is None else x + bias.ravel()


def _norm(x, scale, bias, epsilon, is_centred=True):
    x = x - x.mean(-1, keepdims=True) * is_centred
    x = x / np.sqrt((x**2).mean(-1, keepdims=True) + epsilon)
    return _plus(x * (1 if scale is None else scale), bias)


def _kept(rate, mode):
    """In inference. `tests/ops/test_transformer.py` has training."""
    return 1 if mode == "upscale_in_train" else 1 - rate


@_by_name(px.fused_bias_dropout_residual_layer_norm)
def _residual_norm(a):
    total = a.residual + _plus(a.x, a.bias) * _kept(a.dropout_rate, a.dropout_implementation)
    return _norm(total, a.ln_scale, a.ln_bias, a.ln_epsilon)


@_by_name(px.fused_feedforward)
def _feedforward(a):
    y = _norm(a.x, a.ln1_scale, a.ln1_bias, a.ln1_epsilon) if a.pre_layer_norm else a.x
    y = _ACTIVATIONS[a.act_method](_plus(y @ a.linear1_weight, a.linear1_bias))
    y = y * _kept(a.dropout1_prob, a.dropout1_implementation)
    y = _plus(y @ a.linear2_weight, a.linear2_bias)
    y = y * _kept(a.dropout2_prob, a.dropout2_implementation) + a.x * a.add_residual
    return y if a.pre_layer_norm else _norm(y, a.ln2_scale, a.ln2_bias, a.ln2_epsilon)


@_by_name(px.fused_attention)
def _self_attention(a):
    y = _norm(a.x, a.ln_scale, a.ln_bias, a.epsilon) if a.pre_layer_norm else a.x
    if a.transpose_qkv_wb:
        qkv = _plus(y @ a.qkv_weight, a.qkv_bias).reshape(*y.shape[:2], 3, a.num_heads, -1)
    else:
        qkv = np.einsum("blw,thdw->blthd", y, a.qkv_weight) + a.qkv_bias
    (q, k, v), cache = np.moveaxis(qkv, 2, 0), None
    if a.cache_kv is not None:
        k, v = (
            np.hstack([old.swapaxes(1, 2), new])
            for old, new in zip(a.cache_kv, (k, v), strict=True)
        )
        cache = np.stack([k, v]).swapaxes(2, 3)
    y = formula.batch(q, k, v, None, a.src_mask)[0].reshape(*y.shape[:2], -1)
    y = y * _kept(a.attn_dropout_rate, a.attn_dropout_implementation)
    y = _plus(y @ a.out_linear_weight, a.out_linear_bias)
    y = y * _kept(a.dropout_rate, a.dropout_implementation) + a.x * a.add_residual
    return cache, y if a.pre_layer_norm else _norm(y, a.ln_scale_2, a.ln_bias_2, a.ln_epsilon)


@_by_name(px.fused_multi_transformer)
def _decoder(a):
    """One example at a time, without its padding."""
    caches, out = jax.tree.map(np.copy, a.cache_kvs), np.zeros_like(a.x)
    for example, x in enumerate(a.x):
        own = None if a.seq_lengths is None else a.seq_lengths[example]
        step = 0 if a.time_step is None else own or a.time_step[0]
        x = x[:own] if a.time_step is None else x
        for i in range(len(a.qkv_weights)):
            layer = SimpleNamespace(
                **{k: v[i] if type(v) is list else v for k, v in vars(a).items()}
            )
            x = _decoder_layer(layer, x, example, step, caches and caches[i][:, example])
        out[example, : len(x)] = x
    return caches, out


def _decoder_layer(a, x, example, step, cache):
    def block(function, x, *parameters):
        norm = *parameters, a.epsilon, a.norm_type == "layernorm"
        return x + function(_norm(x, *norm)) if a.pre_layer_norm else _norm(x + function(x), *norm)

    def attention(x):
        weight = np.moveaxis(a.qkv_weights, -1, 0) if a.trans_qkvw else a.qkv_weights
        depth, stop = weight.shape[-1], step + len(x)
        qkv = _plus(x @ weight.reshape(len(weight), -1), a.qkv_biases).reshape(len(x), -1, depth)
        groups = a.gqa_group_size if a.gqa_group_size > 0 else qkv.shape[1] // 3
        q, k, v = np.split(qkv, [-2 * groups, -groups], 1)
        if a.rotary_emb_dims:
            cos, sin = a.rotary_tensor[:, example, 0, : len(x), None]
            distance = depth // 2 if a.use_neox_rotary_style else 1
            q, k = (formula.rotate(y, sin, cos, distance) for y in (q, k))
        if cache is not None:
            cache[:, :, step:stop] = np.stack([k, v]).swapaxes(1, 2)
            k, v = cache[:, :, :stop].swapaxes(1, 2)
        bias = 0.0 if a.src_mask is None else a.src_mask[example, :, : len(x), :stop]
        y = formula.one_sequence(q, k, v, None, bias, formula.band(len(x), stop, True))[0]
        return _plus(y.reshape(len(x), -1) @ a.out_linear_weights, a.out_linear_biases)

    def feed_forward(x):
        hidden = _ACTIVATIONS[a.act_method](_plus(x @ a.ffn1_weights, a.ffn1_biases))
        return _plus(hidden @ a.ffn2_weights, a.ffn2_biases)

    x = block(attention, x, a.ln_scales, a.ln_biases)
    return block(feed_forward, x, a.ffn_ln_scales, a.ffn_ln_biases)


@_by_name(px.variable_length_memory_efficient_attention)
def _padded(a):
    out = np.zeros((*a.query.shape[:3], a.value.shape[3]))
    for i, m in enumerate(a.seq_lens.ravel()):
        n = a.kv_seq_lens.ravel()[i] + a.pre_cache_length
        q, k, v = (
            x.swapaxes(0, 1) for x in (a.query[i, :, :m], a.key[i, :, :n], a.value[i, :, :n])
        )
        bias = 0.0 if a.mask is None else a.mask[i, :, :m, :n]
        is_seen = formula.band(m, n, a.causal, diagonal=0)
        out[i, :, :m] = formula.one_sequence(q, k, v, a.scale, bias, is_seen)[0].swapaxes(0, 1)
    return out


@_by_name(px.block_multihead_attention)
def paged_attention(a):
    _, groups, size, depth = a.key_cache.shape
    x = _plus(a.qkv, a.qkv_bias).reshape(len(a.qkv), -1, depth)
    caches, out = np.stack([a.key_cache, a.value_cache]), np.zeros_like(x[:, 2 * groups :])
    prefix = 0 if a.pre_key_cache is None else a.pre_key_cache.shape[2]
    for i, table in enumerate(a.block_tables):
        done = a.seq_lens_decoder.ravel()[i]
        if not (count := 1 if done else a.seq_lens_encoder.ravel()[i]):
            continue
        rows, stop = a.cu_seqlens_q[i] + np.arange(count), prefix + done + count
        q, k, v = np.split(x[rows], [-2 * groups, -groups], 1)
        if a.rope_emb is not None:
            q, k = (_rotated(a, y, i, done) for y in (q, k))
        new = np.stack([k, v], 1)
        if prefix and not done:
            new = np.vstack([np.moveaxis([a.pre_key_cache[i], a.pre_value_cache[i]], 2, 0), new])
        places = table[np.arange(stop) // size], np.arange(stop) % size
        written = np.s_[:, places[0][-len(new) :], :, places[1][-len(new) :]]
        if a.cache_k_quant_scales is None:
            caches[written] = new
            seen = caches[:, places[0], :, places[1]]
        else:
            scales = np.array([a.cache_k_quant_scales, a.cache_v_quant_scales])[..., None]
            caches[written] = formula.quantize(new * scales, 1 / 127, 1, 127, -127) + np.int32(128)
            scales = np.array([a.cache_k_dequant_scales, a.cache_v_dequant_scales])[..., None]
            seen = (caches[:, places[0], :, places[1]] - 128.0) * scales if done else new
        mask = a.tgt_mask if done else a.mask
        bias = 0.0 if mask is None else mask[i, :, :count, :stop]
        is_seen = formula.band(count, stop, mask is None)
        out[rows] = formula.one_sequence(q, *seen.swapaxes(0, 1), None, bias, is_seen)[0]
    out = out.reshape(len(x), -1)
    if a.out_scale > 0:
        out = formula.quantize((out + a.out_shift) * a.out_smooth, a.out_scale, 1, 127, -127)
    return out, a.qkv, *caches


def _rotated(a, x, example, done):
    half = x.shape[2] // 2
    table = a.rope_emb[:, example % a.rope_emb.shape[1], done : done + len(x), :, :half]
    if a.use_neox_style:
        return formula.rotate(x, *np.tile(table[::-1], 2), half)
    angles = done * a.rope_theta ** -(np.arange(half) / half)
    cos, sin = (np.cos(angles), np.sin(angles)) if done else table
    return formula.rotate(x, sin.repeat(2, -1), cos.repeat(2, -1), 1)


def _ints(values):
    return Fixed(values, "int32")


def _small(*shape):
    return S(*shape, within=(-0.6, 0.6))


X, VECTOR, UP, DOWN = S(2, 3, 4), S(4), _small(4, 6), _small(6, 4)
_SCALED = "downgrade_in_infer"
FEEDFORWARD = X, None, None, UP, S(6), DOWN, *[VECTOR] * 5
ATTENTION = (
    X,
    VECTOR,
    VECTOR,
    _small(3, 2, 3, 4),
    S(3, 2, 3),
    None,
    S(2, 1, 3, 3),
    DOWN,
    *[VECTOR] * 3,
)


def decoder(x, layers=1, **changes):
    """Llama's kind of layer, with two heads that share their keys."""
    lists = {
        "ln_scales": VECTOR,
        "qkv_weights": _small(4, 4, 4),
        "out_linear_weights": _small(8, 4),
    }
    lists |= {"ffn_ln_scales": VECTOR, "ffn1_weights": UP, "ffn2_weights": _small(3, 4)}
    given = dict.fromkeys(list(inspect.signature(px.fused_multi_transformer).parameters)[1:20])
    given |= {name: [item] * layers for name, item in lists.items()}
    given |= {"epsilon": 0.125, "act_method": "swiglu", "norm_type": "rmsnorm", "gqa_group_size": 1}
    return call(px.fused_multi_transformer, x, **given | changes)


_BIASES = {f"{name}_biases": [VECTOR] for name in ("ln", "out_linear", "ffn_ln", "ffn2")}
_GPT = {"qkv_weights": [_small(4, 3, 2, 4)], "qkv_biases": [S(3, 2, 4)], "ffn1_biases": [S(6)]}
_GPT |= {"ffn2_weights": [DOWN], "act_method": "gelu", "norm_type": "layernorm", **_BIASES}
_GPT |= {"gqa_group_size": -1, "trans_qkvw": False, "pre_layer_norm": False}
_CACHE = S(2, 2, 1, 5, 4)
_ROTARY = {"rotary_emb_dims": 1, "use_neox_rotary_style": True}
_ROUNDED = "It rounds between its products, as Paddle does. Plain JAX that does so is no closer."


def paged(cache=S(6, 2, 2, 4), **changes):  # noqa: B008
    """A prompt of 3 tokens, a sequence that has ended, and a step after 2 tokens."""
    lengths = _ints([[3], [0], [0]]), _ints([[0], [0], [2]]), _ints([[3], [0], [1]])
    offsets = _ints([0, 0, 0, 5]), _ints([0, 1, 5]), _ints([0, 3, 3, 4]), _ints([0, 3, 3, 6])
    tables = _ints([[4, 1, -1], [-1, -1, -1], [5, 0, 2]])
    arguments = S(4, 32), cache, cache, *lengths, *offsets, tables
    return call(px.block_multihead_attention, *arguments, **{"block_size": 2} | changes)


_PREFIXES = dict.fromkeys(("pre_key_cache", "pre_value_cache"), S(3, 2, 1, 4))
_PADDED = S(2, 4, 3, 4), S(2, 2, 5, 4), S(2, 2, 5, 4)

RECORDS = [
    Record(
        px.fused_bias_dropout_residual_layer_norm,
        FLOATS,
        [Sample(X, X, VECTOR, VECTOR, VECTOR, 0.25, True, False, 0, _SCALED, 0.125)],
        _residual_norm,
        [bad("residual: expected shape [2, 3, 4]", X, VECTOR, is_test=True)],
    ),
    Record(
        op := px.fused_feedforward,
        FLOATS,
        [
            Sample(
                *call(op, *FEEDFORWARD, False, 0.5, 0.125, "gelu", 0.5, 0.25, _SCALED, is_test=True)
            ),
            Sample(
                *call(
                    op,
                    *FEEDFORWARD,
                    True,
                    0.5,
                    dropout2_implementation=_SCALED,
                    is_test=True,
                    add_residual=False,
                )
            ),
        ],
        _feedforward,
        [
            bad("linear2_weight: expected shape [6, 4]", *FEEDFORWARD[:5], UP, is_test=True),
            bad("ring_id: expected -1", *FEEDFORWARD, is_test=True, ring_id=0),
        ],
    ),
    Record(
        op := px.fused_attention,
        FLOATS,
        [
            Sample(*call(op, *ATTENTION, -1, False, False, 0.5, 0.25, True, False, 0, _SCALED)),
            Sample(
                *call(
                    op,
                    *(X, VECTOR, VECTOR, _small(4, 18), S(18), S(2, 2, 2, 1, 3), None, DOWN),
                    *(None, None, None, 2, True, True, 0.5, 0.25, True),
                    dropout_implementation=_SCALED,
                    add_residual=False,
                )
            ),
        ],
        _self_attention,
        [
            bad("qkv_weight: expected rank 2", *ATTENTION, 2, True, is_test=True),
            bad(
                "num_heads: expected a divisor",
                *ATTENTION[:3],
                UP,
                *ATTENTION[4:],
                4,
                True,
                is_test=True,
            ),
        ],
    ),
    Record(
        px.fused_multi_transformer,
        FLOATS,
        [
            Sample(
                *decoder(
                    X,
                    2,
                    cache_kvs=[_CACHE] * 2,
                    seq_lengths=_ints([3, 2]),
                    rotary_tensor=_small(2, 2, 1, 4, 4),
                    **_ROTARY,
                )
            ),
            Sample(
                *decoder(
                    S(2, 1, 4),
                    cache_kvs=[S(2, 2, 2, 5, 4)],
                    time_step=_ints([3]),
                    src_mask=S(2, 1, 1, 4),
                    **_GPT,
                )
            ),
        ],
        _decoder,
        [
            bad("ln_scales: expected 2 items", *decoder(X, 2, ln_scales=[VECTOR])),
            bad("ffn1_weights[0]: expected shape [4, 4]", *decoder(X, ffn1_weights=[DOWN])),
            bad("cache_kvs: expected a list", *decoder(X, time_step=[1])),
            bad(
                "time_step: expected values in [0, 4]",
                *decoder(S(2, 1, 4), cache_kvs=[_CACHE], time_step=[5]),
            ),
            bad(  # A table of two positions has as many numbers as one of two examples.
                "rotary_tensor: expected shape [2, 2, 1, 1, 4]",
                *decoder(
                    S(2, 1, 4),
                    cache_kvs=[_CACHE],
                    time_step=[1],
                    rotary_tensor=S(2, 1, 1, 2, 4),
                    **_ROTARY,
                ),
            ),
            bad("residual_alpha: expected 1", *decoder(X, residual_alpha=2.0)),
        ],
        tolerances=(Tolerance(2, GRADIENT, HALVES, _ROUNDED),),
    ),
    Record(
        px.variable_length_memory_efficient_attention,
        FLOATS,
        [
            Sample(*_PADDED, _ints([[2], [3]]), _ints([[4], [1]]), S(2, 1, 4, 6), 0.75, False, 1),
            Sample(*_PADDED, _ints([3, 2]), _ints([5, 0]), None, None, True, 0),
        ],
        _padded,
        [
            bad(
                "kv_seq_lens: expected values in [0, 4]",
                *_PADDED,
                [1, 1],
                [5, 1],
                pre_cache_length=1,
            )
        ],
    ),
    Record(
        px.block_multihead_attention,
        FLOATS,
        [
            Sample(*paged(rope_emb=_small(2, 1, 4, 1, 2), qkv_bias=S(32), rope_theta=100.0)),
            Sample(
                *paged(
                    **_PREFIXES,
                    rope_emb=_small(2, 3, 4, 1, 4),
                    use_neox_style=True,
                    mask=S(3, 1, 4, 5),
                    tgt_mask=S(3, 4, 1, 5),
                )
            ),
        ],
        paged_attention,
        [
            bad("key_cache: expected shape [6, 2, 64, 4]", *paged(block_size=64)),
            bad("dynamic_cachekv_quant: expected False", *paged(dynamic_cachekv_quant=True)),
            bad("expected both or neither", *paged(pre_key_cache=S(3, 2, 1, 4))),
        ],
    ),
]
