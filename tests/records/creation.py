import numpy as np

import phijax as px
from tests.records.record import REAL_NUMBERS, REALS, Record, S, Sample, V, bad, unary
from tests.support import ALL, INTEGERS

_SHAPES = [([2, 3], "float64"), ([], "int32"), ([0, 2], "bool")]
_NEGATIVE = "shape: expected 0 or more, received [2, -1]"
_GARBAGE = "its values are whatever was in memory"
_LIKE = [(S(2, 3), None), (S(), "int32"), (S(0, 2), "float32")]


def _with_tensors(name, count):
    """Paddle takes the first arguments as tensors."""

    def call(paddle, *args):
        tensors = [
            paddle.to_tensor(np.array(x, "int32" if type(x) is int else float))
            for x in args[:count]
        ]
        return getattr(paddle._C_ops, name)(*tensors, *args[count:])

    return call


def _like(name):
    def call(paddle, x, *rest):
        *value, dtype, place = rest
        return getattr(paddle._C_ops, name)(x, *value, dtype or x.dtype, place)

    return call


def _range(op):
    calls = [
        (1, 8, 3, "int64"),
        (1, 7, 3, "int32"),
        (5, -1, -2, "int32"),
        (0.5, 2.0, 0.25, "float64"),
        (1.0, 1.3, 0.1, "float32"),
        (0.0, 2.1, 0.7, "float32"),
        (0.5, 4.0, 1.5, "int64"),
        (2, 2, 1, "int64"),
    ]
    errors = [
        bad("step: expected a step other than 0", 0, 1, 0),
        bad("expected finite numbers", 0, np.inf),
        bad("expected a value that fits int8", 0, 300, 1, "int8"),
    ]
    return Record(
        op,
        ALL,
        [Sample(*call) for call in calls],
        errors=errors,
        in_paddle=_with_tensors(op.__name__, 3),
    )


def _triangle(op):
    calls = [
        (3, 4, 0, "int64"),
        (4, 2, -1, "int32"),
        (3, 3, 2, "int64"),
        (2, 2, -5, "int64"),
        (0, 3, 0, "int64"),
    ]
    return Record(
        op, ALL, [Sample(*call) for call in calls], errors=[bad("expected 0 or more", -1)]
    )


RECORDS = [
    Record(
        px.full,
        ALL,
        [Sample(shape, 2.7, dtype) for shape, dtype in _SHAPES],
        errors=[
            bad(_NEGATIVE, [2, -1], 0),
            bad("value: expected a value that fits int8", [1], 300, "int8"),
            bad("place: expected a JAX device", [1], 0, None, "disk"),
        ],
    ),
    Record(
        px.full_with_tensor,
        REALS,
        [Sample(S(1, within=(1, 3)), shape, dtype) for shape, dtype in _SHAPES],
        errors=[bad("value: expected one number", S(2), [2])],
    ),
    Record(
        px.full_like,
        ALL,
        [Sample(x, 2.7 if dtype else 1, dtype) for x, dtype in _LIKE],
        in_paddle=_like("full_like"),
    ),
    Record(px.fill, ALL, unary(2.7), own_complex_gradient="it has none"),
    Record(
        px.full_batch_size_like,
        ALL,
        [Sample(S(3, 2), [4, -1], "float64", 1.5, 0, 1), Sample(S(2, 3), [1], "int32", 1.0, 1, 0)],
        errors=[bad("input_dim_idx: expected an axis", S(2), [1], "int32", 0, 1)],
    ),
    *(
        Record(op, ALL, [Sample(*call) for call in _SHAPES], errors=[bad(_NEGATIVE, [2, -1])])
        for op in (px.zeros, px.ones)
    ),
    *(
        Record(op, ALL, [Sample(*call) for call in _LIKE], in_paddle=_like(op.__name__))
        for op in (px.zeros_like, px.ones_like)
    ),
    Record(px.empty, ALL, [Sample(*call, unlike_paddle=_GARBAGE) for call in _SHAPES], np.zeros),
    Record(
        px.empty_like, ALL, [Sample(*call, unlike_paddle=_GARBAGE) for call in _LIKE], np.zeros_like
    ),
    Record(px.assign, ALL, unary()),
    Record(
        px.assign_value,
        ALL,
        [
            Sample(None, [2, 1], "float64", [1.5, 2.0]),
            Sample(None, [], "int32", [3]),
            Sample(None, [2], "bool", [True, False]),
        ],
        errors=[bad("values: expected as many as shape [3]", None, [3], "int32", [1])],
        in_paddle=lambda paddle, _, *rest: paddle._C_ops.assign_value_(paddle.zeros([1]), *rest),
    ),
    Record(
        px.full_int_array,
        ALL,
        [Sample([2, -1, 2**40], "int64"), Sample([3], "int32"), Sample([], "int64")],
        errors=[bad("integers that fit int32", [2**40], "int32")],
    ),
    _range(px.arange),
    _range(px.range_v2),
    Record(
        px.linspace,
        ALL,
        [
            Sample(*call)
            for call in [
                (-1.0, 2.5, 6, "float64"),
                (0.5, 1.0, 1, "float32"),
                (-0.5, -10.5, 7, "int32"),
                (0.0, 10.0, 4, "int64"),
            ]
        ],
        errors=[bad("number: expected 0 or more", 0, 1, -1)],
        in_paddle=_with_tensors("linspace", 3),
    ),
    Record(
        px.logspace,
        ALL,
        [
            Sample(*call)
            for call in [
                (-1.0, 2.5, 6, 2.0, "float64"),
                (2.0, 1.0, 1, 10.0, "float32"),
                (0.0, 3.0, 3, 10.0, "int32"),
            ]
        ],
        in_paddle=_with_tensors("logspace", 4),
    ),
    Record(
        px.eye,
        ALL,
        [Sample(2, 3, "float64"), Sample(3, -1, "int32"), Sample(0, 2, "float32")],
        errors=[bad("num_rows: expected 0 or more", -2)],
    ),
    Record(
        px.meshgrid,
        ALL,
        [Sample([S(2), S(3), S(1)]), Sample([S(), S(2)]), Sample([S(0), S(2)])],
        errors=[bad("inputs[0]: expected rank 0 or 1", [S(1, 1)])],
    ),
    Record(
        px.one_hot,
        INTEGERS,
        [Sample(V([[0, 2], [3, 3]]), 4), Sample(V(1), 2), Sample(S(0), 3)],
        errors=[bad("x: expected indices in [0, 2), received 2", [2], 2, error=IndexError)],
    ),
    Record(
        px.sequence_mask,
        REAL_NUMBERS,
        [
            Sample(V([[0, 2], [5, 1.5]]), 4, "int32"),
            Sample(V(1), 2, "float32"),
            Sample(S(0), 2, "int64"),
        ],
    ),
    _triangle(px.tril_indices),
    _triangle(px.triu_indices),
]
