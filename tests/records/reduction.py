import numpy as np

import phijax as px
from tests.records.record import (
    NUMBERS,
    REAL_NUMBERS,
    REALS,
    WRONG,
    Fixed,
    Record,
    S,
    Sample,
    V,
    bad,
    in_numpy,
    unary,
)
from tests.support import ALL, INTEGERS, is_inexact, widest

_TIES = V([[1, 3, 3, 1], [2, 2, 2, 0]])
_OVER = [
    (S(2, 3, 4), [2, 0], False),
    (S(2, 3), [-1], True),
    (S(2, 3), [], False),
    (S(), [], False),
    (S(), [0], True),
    (S(0, 3), [1], False),
]
_OVER_NOTHING = (S(0, 3), [0], False)
_BAD_AXES = [
    bad("axis: expected an axis in [-2, 2), received -3", S(2, 3), [-3]),
    bad("axis: expected distinct axes", S(2, 3), [1, -1]),
]
_EMPTY = [bad("x: expected elements along axes [0]", S(0, 3), 0)]
_SCANS = [
    (S(2, 3), -1, False, False, False),
    (S(3, 2), 0, False, True, False),
    (S(2, 3), 1, False, True, True),
    (S(2, 2), 0, True, False, True),
    (S(0, 2), 0, False, False, False),
]
_LINES = [(S(3, 4), 0), (S(2, 5), -1), (S(), 0), (S(0, 3), 1)]
_ZEROS = V([[0, 2, 3], [1, 2, 3], [0, 0, 0]])
_ANY_TIE = "it orders ties in no fixed way"
_ALWAYS_1 = "it is 1 for a 0-d array, whatever the cotangent"
_NAN = np.nan


def _reduction(op, dtypes, *last, more=(), errors=(), **options):
    samples = [Sample(*args, *last) for args in (*_OVER, *more)]
    return Record(op, dtypes, samples, errors=[*_BAD_AXES, *errors], **options)


def _sum(op, *more):
    samples = [Sample(x, axis, None, keep) for x, axis, keep in (*_OVER, _OVER_NOTHING)]
    return Record(
        op, ALL, [*samples, Sample(S(2, 3), [0], "int32", False), *more], errors=_BAD_AXES
    )


def _mean(x, axis, keepdim):
    axes = tuple(np.ravel(axis).astype(int)) if x.ndim else ()
    means = np.asarray(widest(x).mean(axes or None, keepdims=keepdim))
    return means.astype("float32" if x.dtype == bool else x.dtype)


def _spread(op):
    others = [
        Sample(S(2, 4), [1], False, unbiased, lost) for unbiased, lost in [(False, 0), (True, 2.5)]
    ]
    return Record(
        op,
        ALL,
        [Sample(*args, True, 1) for args in _OVER[:3]]
        + others
        + [
            Sample(S(), [], False, False, 0),
            Sample(S(0, 3), [1], False, True, 1),
            Sample(V([2, 2]), [], False, True, 1),
        ],
        errors=_BAD_AXES,
    )


def _arg(op):
    def in_paddle(paddle, x, axis, keep, flatten, dtype):
        return getattr(paddle._C_ops, op.__name__)(x, None if flatten else axis, keep, dtype)

    samples = [Sample(x, axis, False, False, "int64") for x, axis in [*_LINES, (_TIES, 1)]]
    samples += [Sample(S(2, 3), 0, True, flatten, "int32") for flatten in (True, False)]
    errors = [
        *_EMPTY,
        bad(
            "dtype: expected an integer dtype that holds 199", S(200), dtype="int8", error=TypeError
        ),
    ]
    return Record(op, REALS, samples, errors=errors, in_paddle=in_paddle)


def _with_index(op, find):
    def reference(x, dim, keepdim, flatten):
        axis = None if flatten or x.ndim == 0 else dim
        indices = find(widest(x), axis, keepdims=keepdim)
        extreme = {np.argmax: np.max, np.argmin: np.min}[find](x, axis, keepdims=keepdim)
        return extreme, indices

    samples = [Sample(x, axis, False, False) for x, axis in [*_LINES, (_TIES, 1)]]
    return Record(op, REALS, [*samples, Sample(S(2, 3), 0, True, True)], reference, _EMPTY)


def _cumsum(x, axis, flatten, exclusive, reverse):
    is_unsigned = x.dtype.name in ("uint32", "uint64")
    dtype = "uint64" if is_unsigned else "int64" if x.dtype.kind in "biu" else x.dtype
    shape, x = x.shape, np.atleast_1d(widest(x.astype(dtype)))
    x, axis, shape = (x.ravel(), 0, -1) if flatten else (x, axis, shape)
    total = np.flip(np.cumsum(np.flip(x, axis), axis), axis) if reverse else np.cumsum(x, axis)
    return (total - x if exclusive else total).astype(dtype).reshape(shape)


def _topk(x, k, axis, largest, _):
    lines = np.atleast_1d(x)
    order = np.argsort(lines.astype(float) * (-1 if largest else 1), axis, stable=True)
    indices = order.take(range(k), axis)
    shape = indices.shape if x.ndim else ()
    return np.take_along_axis(lines, indices, axis).reshape(shape), indices.reshape(shape)


def _chosen(_, results):
    """Of equal elements, the one at the index given gets the gradient."""
    return lambda moved: np.take_along_axis(moved[0], results.indices, 1)


def _median(op, *more):
    samples = [
        Sample(*args, mode)
        for args in [
            (S(3, 5), [1], False),
            (S(2, 3, 4), [2, 0], True),
            (S(2, 3), [], False),
            (S(), [], False),
        ]
        for mode in ("avg", "min")
    ]
    return Record(
        op,
        REAL_NUMBERS,
        [*samples, *more],
        errors=[*_BAD_AXES, *_EMPTY, bad("mode: expected one of", S(2), mode="max")],
    )


_REPEATS = V([[2, 1, 2, 2], [3, 3, 1, 1], [2, 1, 2, 2]])
_BINS = Fixed([1, 3, 1, 0])

RECORDS = [
    _sum(px.sum),
    _sum(px.nansum, Sample(V([[1, _NAN], [_NAN, _NAN]]), [1], None, False)),
    Record(
        px.reduce_as,
        ALL,
        [Sample(S(2, 3, 4), S(3, 1)), Sample(S(2), S(2)), Sample(S(3), S()), Sample(S(0, 2), S(2))],
        errors=[bad("x: expected size 3 or -1", S(2), S(3))],
    ),
    Record(
        px.prod,
        ALL,
        [
            *(Sample(*args, False) for args in (*_OVER, _OVER_NOTHING)),
            Sample(S(2, 2), [0], False, True),
        ],
        errors=_BAD_AXES,
        own_complex_gradient=WRONG,
    ),
    _reduction(px.mean, ALL, reference=_mean, own_dtypes={"bool": "it gives bools"}),
    Record(px.mean_all, ALL, unary()[:2], lambda x: _mean(x, [], False)),
    _spread(px.var),
    _spread(px.std),
    _reduction(px.variance, ALL),
    Record(
        px.logsumexp,
        REALS,
        [
            *(Sample(*args, False) for args in (*_OVER, _OVER_NOTHING)),
            Sample(S(2, 2), [0, 1], True, True),
        ],
        errors=_BAD_AXES,
    ),
    *(_reduction(op, ALL, more=[_OVER_NOTHING, (_ZEROS, [1], False)]) for op in (px.all, px.any)),
    Record(
        px.equal_all,
        ALL,
        [
            Sample(S(2), S(2)),
            Sample(_TIES, _TIES),
            Sample(V([1]), V([[1]])),
            Sample(S(), S()),
            Sample(S(0), S(0)),
        ],
    ),
    *(
        _reduction(op, REALS, more=[(_TIES, [1], False)], errors=_EMPTY)
        for op in (px.max, px.min, px.amax, px.amin)
    ),
    _arg(px.argmax),
    _arg(px.argmin),
    _with_index(px.max_with_index, np.argmax),
    _with_index(px.min_with_index, np.argmin),
    Record(
        px.cumsum,
        ALL,
        [*(Sample(*args) for args in _SCANS), Sample(S(), -1, False, False, False)],
        _cumsum,
        own_dtypes=dict.fromkeys(
            ("int8", "uint8", "int16", "int32"), "its Python function gives int64, as phijax does"
        ),
    ),
    Record(
        px.logcumsumexp,
        REALS,
        [
            *(
                Sample(
                    *args, unlike_paddle="it starts from the lowest float, not from -inf" * args[3]
                )
                for args in _SCANS
            ),
            Sample(S(), -1, False, False, False),
        ],
        in_numpy(lambda x, *options: np.log(_cumsum(np.exp(x), *options))),
    ),
    Record(
        px.cumprod,
        NUMBERS,
        [
            *(Sample(x, axis, *flags) for x, axis, flatten, *flags in _SCANS if not flatten),
            Sample(_ZEROS, 1, False, False),
            Sample(S(), 0, False, False),
        ],
        errors=[bad("dim: expected an axis", S(2), 1)],
    ),
    *(
        Record(
            op,
            REAL_NUMBERS,
            [
                *(
                    Sample(x, axis, "int64", own_gradient="" if x.shape else "its kernel fails")
                    for x, axis in _LINES
                ),
                Sample(_TIES, 1, "int32"),
                Sample(V([1, _NAN, 2, _NAN]), 0, "int64"),
            ],
        )
        for op in (px.cummax, px.cummin)
    ),
    Record(
        px.argsort,
        REALS,
        [
            *(Sample(*args, False, True) for args in _LINES),
            *(
                Sample(x, -1, down, True)
                for x in (_TIES, V([1, _NAN, 0]))
                for down in (True, False)
            ),
        ],
    ),
    Record(
        px.topk,
        REALS,
        [
            Sample(S(3, 5), 2, -1, True, True),
            Sample(S(4, 2), 3, 0, False, True),
            Sample(S(), 1, -1, True, True),
            Sample(S(0, 3), 2, 1, True, True),
            Sample(S(3), 0, 0, True, True, unlike_paddle="it refuses a k of 0"),
            *(
                Sample(_TIES, 3, 1, largest, False, unlike_paddle=_ANY_TIE, surrogate=_chosen)
                for largest in (True, False)
            ),
        ],
        _topk,
        [bad("k: expected a count in [0, 2], received 3", S(2), 3)],
    ),
    Record(
        px.kthvalue,
        REALS,
        [
            Sample(S(3, 4), 2, 0, False),
            Sample(S(2, 5), 5, -1, True),
            Sample(S(), 1, 0, False, own_gradient=_ALWAYS_1),
            Sample(S(0, 3), 1, 1, False),
        ],
        errors=[bad("k: expected a count in [1, 2], received 0", S(2), 0)],
    ),
    Record(
        px.mode,
        REALS,
        [
            *(
                Sample(x, axis, False, own_gradient="" if x.shape else _ALWAYS_1)
                for x, axis in _LINES
            ),
            Sample(_TIES, 1, True),
        ],
        errors=_EMPTY,
    ),
    _median(px.median),
    _median(
        px.nanmedian,
        *(
            Sample(V([[4, _NAN, 3, 1], [_NAN, 2, _NAN, 5]]), [1], False, mode)
            for mode in ("avg", "min")
        ),
    ),
    Record(
        px.searchsorted,
        REALS,
        [
            Sample(S(7, adapt=np.sort), S(2, 3), False, False),
            *(
                Sample(V([[1, 2, 2, 4], [0, 0, 3, 3]]), V([[2, 5], [0, 3]]), True, right)
                for right in (True, False)
            ),
            Sample(V([1, 2]), S(), False, True),
            Sample(V([1, 2]), S(0), False, True),
        ],
        errors=[bad("values: expected rows in a batch of [2]", S(2, 3), S(3, 1))],
    ),
    Record(
        px.int_bincount,
        INTEGERS,
        [
            Sample(V([[1, 3, 0], [5, 3, 4]]), 1, 5, "int64"),
            Sample(Fixed([-2, -3, 127, -128, -2], "int8"), -2, 200, "int32"),
        ],
        lambda x, low, high, dtype: np.array([(x == i).sum() for i in range(low, high)], dtype),
        [
            bad("high: expected 3 or more", [1], 2, 2),
            bad("dtype: expected an integer dtype", [1], 0, 2, "float32", error=TypeError),
        ],
    ),
    Record(
        px.bincount,
        ALL,
        [Sample(_BINS, S(4), 0), Sample(_BINS, None, 6), Sample(Fixed([], "int64"), None, 2)],
        lambda x, w, n: (
            np.bincount(x, None, n)
            if w is None
            else np.array([widest(w)[x == i].sum() for i in range(4)]).astype(
                w.dtype if is_inexact(w.dtype) else float
            )
        ),
        [
            bad("x: expected indices in [0, 3), received -1", [2, -1], error=IndexError),
            bad("x: expected an integer dtype", [1.0], error=TypeError),
            bad("weights: expected shape [2]", [0, 1], S(3)),
        ],
        sized=True,
    ),
    Record(
        px.histogram,
        REALS,
        [
            Sample(S(4, 5), None, 4, 0.0, 0.0, False),
            Sample(V([1, 2, 2, 3, 5]), S(5, within=(1, 3)), 4, 1.0, 3.0, False),
            Sample(V([1, 2, 2, 3, 5]), None, 2, 1.0, 5.0, True),
            Sample(V(2), None, 4, 0.0, 0.0, False),
        ],
        errors=[
            bad("bins: expected 1 or more", S(2), bins=0),
            bad("max: expected at least min", S(2), min=1),
        ],
    ),
    Record(
        px.unique,
        ALL,
        [
            Sample(_REPEATS, True, True, True, [], "int64"),
            Sample(_REPEATS, True, True, True, [0], "int32"),
            Sample(_REPEATS, False, False, True, [-1], "int64"),
            Sample(S(5), False, False, False, [], "int64"),
            Sample(S(), True, True, True, [], "int64"),
            Sample(S(0), True, True, True, [], "int64"),
        ],
        errors=[bad("axis: expected at most one axis", S(2, 2), axis=[0, 1])],
        sized=True,
    ),
    Record(
        px.unique_consecutive,
        ALL,
        [
            Sample(_REPEATS, True, True, [], "int64"),
            Sample(_REPEATS, True, True, [-1], "int32"),
            Sample(S(5), False, False, [], "int64"),
            Sample(S(), True, True, [], "int64"),
            Sample(S(0), True, True, [], "int64"),
        ],
        sized=True,
    ),
]
