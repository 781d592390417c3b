"""A record for each function of `sparse_api.h`: calls, and their results by dense arithmetic."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from tests.sparse.support import FORMS, array, dense, is_sparse, stored, tensor

COO = ("coo", "messy coo", "padded coo", "empty")


class Record(NamedTuple):
    """`operands` makes the arrays for a form. `reference` takes those, and then the attributes."""

    name: str
    operands: Callable
    attributes: tuple
    reference: Callable
    forms: tuple = FORMS
    in_paddle: tuple = ("coo", "csr")
    """The forms for which Paddle has a CPU kernel that is right."""
    size: int | None = None


def one(shape=(4, 5), **options):
    return lambda form: (tensor(form, shape, **options),)


def two(form):
    return tensor(form, (4, 5)), tensor(form, (4, 5), 1)


def on_entries(function):
    def reference(x, *rest):
        is_stored = stored(x) | (stored(rest[0]) if rest and is_sparse(rest[0]) else False)
        with np.errstate(all="ignore"):
            out = function(dense(x), *(dense(y) if is_sparse(y) else y for y in rest))
        return np.where(is_stored, out, np.zeros((), out.dtype))

    return reference


def on_arrays(function):
    return lambda *args: function(*(dense(x) if is_sparse(x) else x for x in args))


def masked_softmax(scores, is_seen, axis):
    with np.errstate(invalid="ignore"):
        return np.where(is_seen, special.softmax(np.where(is_seen, scores, -np.inf), axis), 0)


def attention(query, key, value, mask, key_padding_mask, attn_mask):
    is_seen = stored(mask).reshape(2, 2, 4, 5) & key_padding_mask[:, None, None] & attn_mask
    return masked_softmax(query @ key.swapaxes(2, 3) / 3**0.5, is_seen, -1) @ value


def total(x, axis, dtype, keepdim):
    out = dense(x).sum(tuple(axis) or None, keepdims=keepdim)
    if hasattr(x, "crows") and out.ndim < 2:
        return dense(x).sum(tuple(axis) or None, keepdims=True)
    return np.atleast_1d(out)


def taps(x, window, paddings, dilations, strides):
    """For each tap: its index, what it falls on for each output, and whether that is stored."""
    ends = [(0, 0), *(own if np.ndim(own) else (own, own) for own in paddings), (0, 0)]
    padded = [np.pad(own, ends) for own in (dense(x), stored(x))]
    for tap in np.ndindex(*window):
        axes = zip(tap, window, dilations, strides, padded[0].shape[1:], strict=False)
        at = [slice(i * d, n - (k - 1 - i) * d, s) for i, k, d, s, n in axes]
        yield tap, *(own[:, *at] for own in padded)


def convolution(x, kernel, paddings, dilations, strides, groups, subm, key):
    window = kernel.shape[:-2]
    if subm:
        paddings = [(k // 2 * d, (k - 1) // 2 * d) for k, d in zip(window, dilations, strict=True)]
        strides = [1] * len(window)
    elif len(paddings) > len(window):
        paddings = np.reshape(paddings, (-1, 2))
    out = 0
    for tap, sites, _ in taps(x, window, paddings, dilations, strides):
        pairs = zip(np.split(sites, groups, -1), np.split(kernel[tap], groups, -1), strict=True)
        out += np.concatenate([a @ b for a, b in pairs], -1)
    return out * stored(x)[..., :1] if subm else out


def max_pool(x, *attributes):
    out = np.max([np.where(seen, own, -np.inf) for _, own, seen in taps(x, *attributes)], 0)
    return np.where(np.isinf(out), 0, out)


def batch_norm(x, mean, variance, scale, bias, is_test, momentum, epsilon, *_):
    rows = dense(x)[stored(x)[..., 0]]
    if len(rows) and not is_test:
        mean, variance = rows.mean(0), rows.var(0)
    return np.where(stored(x), (dense(x) - mean) / np.sqrt(variance + epsilon) * scale + bias, 0)


def _records():
    for name in ("abs", "expm1", "isnan", "log1p", "sin", "sinh", "sqrt", "square", "tan", "tanh"):
        yield Record(name, one(), (), on_entries(getattr(np, name)))
    for name in ("asin", "asinh", "atan", "atanh"):
        yield Record(name, one(), (), on_entries(getattr(np, f"arc{name[1:]}")))
    yield Record("acos", one(), (), on_entries(np.arccos), in_paddle=())

    def shifted(factor, shift):
        return lambda form: [x.with_values(x.values * factor + shift) for x in one()(form)]

    yield Record("acosh", shifted(1, 1), (), on_entries(np.arccosh), in_paddle=())
    signed = shifted(40, -8)
    yield Record("relu", signed, (), on_entries(lambda x: x.clip(0)))
    yield Record("relu6", signed, (), on_entries(lambda x: x.clip(0, 6)))
    yield Record("leaky_relu", signed, (0.25,), on_entries(lambda x, a: np.maximum(x, a * x)))
    yield Record("pow", one(), (-1.5,), on_entries(np.power))
    yield Record("scale", one(), (2.0, 0.5, True), on_entries(lambda x, a, b, _: a * x + b))
    yield Record("scale", one(), (2.0, 0.5, False), on_entries(lambda x, a, b, _: a * (x + b)))
    yield Record("divide_scalar", one(), (4.0,), on_entries(np.divide))
    yield Record("full_like", one(), (3.0, "float64"), on_entries(np.full_like), in_paddle=())
    yield Record(
        "cast", signed, ("int16", "int32"), on_entries(lambda x, _, d: x.astype(d)), FORMS, ()
    )

    for name in ("add", "subtract", "multiply"):
        yield Record(name, two, (), on_entries(getattr(np, name)), size=22)
    yield Record(
        "divide",
        lambda f: (*one()(f), tensor("coo", (4, 5))),
        (),
        on_entries(np.divide),
        FORMS[:6],
        (),
        22,
    )
    for name, shape in (("add", (5,)), ("multiply", (4, 1)), ("divide", (4, 5))):
        yield Record(
            name,
            lambda f, s=shape: (*one()(f), array(s)),
            (),
            on_entries(getattr(np, name)),
            in_paddle=(),
        )

    yield Record("to_dense", one((2, 3, 4)), (), dense)
    yield Record("coalesce", one((2, 3, 4)), (), dense, in_paddle=("messy coo",), size=24)
    yield Record("to_sparse_csr", one((2, 3, 4)), (), dense, in_paddle=("coo",))
    yield Record("to_sparse_coo", one((2, 3, 4)), (3,), lambda x, _: dense(x), in_paddle=("csr",))
    for name, given in (("to_sparse_coo", (1,)), ("to_sparse_csr", ())):
        yield Record(
            name,
            lambda f: (dense(*one()(f)),),
            given,
            lambda x, *_: x,
            ("coo", "empty"),
            ("coo",),
            20,
        )
    yield Record("values", one(), (), lambda x: np.nan_to_num(x.values))
    yield Record(
        "indices", one(), (), lambda x: np.stack(np.nonzero(dense(x))), ("coo", "csr"), ("coo",)
    )
    yield Record(
        "sparse_coo_tensor",
        lambda _: (array(3), np.array([[2, 0, 2]])),
        ([4],),
        lambda v, i, s: np.bincount(i[0], v, 4),
        ("coo",),
        (),
    )
    yield Record("mask_as", lambda f: (array((4, 5)), *one()(f)), (), lambda x, m: x * stored(m))

    for perm in ([0, 2, 1], [2, 0, 1]):
        yield Record(
            "transpose", one((2, 3, 4)), (perm,), on_arrays(np.transpose), in_paddle=("coo",)
        )
    for shape in ([6, -1], [3, 8], [3, 2, 2, 2]):
        yield Record("reshape", one((2, 3, 4)), (shape,), on_arrays(np.reshape), in_paddle=("coo",))
    yield Record(
        "slice",
        one((2, 3, 4)),
        ([2, 1], [-3, 2], [3, 9]),
        lambda x, *_: dense(x)[:, 2:, 1:3],
        size=8,
    )
    for axis, keepdim in (([], False), ([0], False), ([-1], True), ([-1], False)):
        yield Record("sum", one(), (axis, None, keepdim), total, in_paddle=("coo",), size=6)
    yield Record("sum", one((2, 3, 4)), ([1], None, False), total, in_paddle=("coo",), size=8)
    for axis, in_paddle in ((-1, ("coo", "csr")), (0, ("coo",))):
        yield Record(
            "softmax",
            one((2, 3, 4)),
            (axis,),
            lambda x, a: masked_softmax(dense(x), stored(x), a),
            in_paddle=in_paddle,
        )

    def factors(*shapes):
        """A list is the shape of a sparse operand."""
        return lambda form: [
            tensor(form, tuple(s), i) if isinstance(s, list) else array(s, i)
            for i, s in enumerate(shapes)
        ]

    pairs = [([4, 5], (5, 3)), ([2, 4, 5], (2, 5, 3)), ([2, 4, 5], (5, 3)), ([4, 5], (2, 5, 3))]
    pairs += [((3, 4), [4, 5]), ((3, 4), [2, 4, 5]), ((4,), [4, 5])]
    for shapes in pairs:
        yield Record("matmul", factors(*shapes), (), on_arrays(np.matmul), in_paddle=())
    yield Record("matmul", factors([2, 3, 4], [2, 4, 3]), (), on_arrays(np.matmul), FORMS, (), 120)
    yield Record("mv", factors([4, 5], (5,)), (), on_arrays(np.matmul), in_paddle=())
    addmm = on_arrays(lambda input, x, y, beta, alpha: beta * input + alpha * x @ y)
    yield Record("addmm", factors((3,), [4, 5], (5, 3)), (0.5, 2.0), addmm, in_paddle=())
    yield Record("addmm", factors([4, 3], [4, 5], [5, 3]), (0.5, 2.0), addmm, FORMS, (), 99)
    for shapes in (((4, 3), (3, 5), [4, 5]), ((2, 4, 3), (3, 5), [2, 4, 5])):
        yield Record(
            "masked_matmul", factors(*shapes), (), lambda x, y, m: x @ y * stored(m), in_paddle=()
        )
    heads = factors((2, 2, 4, 3), (2, 2, 5, 3), (2, 2, 5, 2), [4, 4, 5])
    yield Record(
        "fused_attention",
        heads,
        (array((2, 5)) > 0.3, array((4, 5)) > 0.3),
        attention,
        in_paddle=(),
    )

    def cloud(grid, *shapes):
        return lambda f: (
            tensor(f, (2, *grid, 2), dense_axes=1),
            *(array(s, i) for i, s in enumerate(shapes)),
        )

    ones, grid = [1, 1, 1], (3, 4, 5)
    for name, sizes, kernel, attributes, is_in_paddle in [
        ("conv3d", grid, (3, 3, 3, 2, 3), (ones, ones, ones, 1, True, "a"), True),
        ("conv3d", grid, (2, 3, 3, 2, 3), ([0, 1, 2], [1, 1, 2], [1, 2, 2], 1, False, ""), True),
        ("conv3d", (4, 5), (2, 3, 1, 4), ([0, 0], [1, 2], [2, 2], 2, True, ""), False),
        (
            "conv3d_implicit_gemm",
            (4, 7),
            (3, 3, 2, 2),
            ([0, 1, 2, 0], [1, 2], [2, 3], 1, False, ""),
            False,
        ),
    ]:
        yield Record(
            name, cloud(sizes, kernel), attributes, convolution, COO, ("coo",) * is_in_paddle, 99
        )
    yield Record(
        "maxpool",
        cloud(grid),
        ([2, 3, 2], [0, 1, 0], [1, 1, 2], [1, 2, 1]),
        max_pool,
        COO,
        ("coo",),
        60,
    )
    for name, is_test in itertools.product(("batch_norm", "sync_batch_norm"), (False, True)):
        attributes = is_test, 0.9, 0.125, "NHWC", False, False
        yield Record(
            name,
            cloud(grid, *[(2,)] * 4),
            attributes,
            batch_norm,
            COO,
            ("coo",) * (name == "batch_norm"),
        )


RECORDS = list(_records())
