import numpy as np

import phijax as px
from tests.records.record import WRONG, Fixed, Record, S, Sample, V, bad, with_positive_axes
from tests.support import ALL, INTEGERS

_NONE = Fixed([], "int64")
_MASK = Fixed([[True, False, True], [False, False, True]])
_OUTSIDE = "expected indices in [-3, 3), received 3"
_SPARE = "Paddle leaves the gradient of an update without an index uninitialised"
_REPEATED = "it gives a gradient to values that are overwritten"


def _outside(*args, message=_OUTSIDE):
    return bad(message, *args, error=IndexError)


def _put(reduce, include_self):
    return Sample(S(2, 4), Fixed([[1, 1, 3], [0, 3, 3]]), S(2, 3), -1, reduce, include_self)


RECORDS = [
    Record(
        px.gather,
        ALL,
        [
            Sample(S(3, 4), Fixed([3, 0, 3, -2]), 1),
            Sample(S(3, 2), Fixed([[2], [0]], "int32"), 0),
            Sample(S(3, 2), Fixed(1), -1),
            Sample(S(3, 2), _NONE, 0),
        ],
        errors=[
            _outside(S(3), [0, 3]),
            bad("index: expected an integer dtype", S(3), [1.0], error=TypeError),
        ],
    ),
    Record(
        px.index_select,
        ALL,
        [
            Sample(S(3, 4), Fixed([3, 0, 3, -2]), -1),
            Sample(S(3), Fixed([[1]], "int32"), 0),
            Sample(S(3, 2), _NONE, 0),
        ],
        errors=[_outside(S(3), [3]), bad("index: expected rank 1", S(3), [[0, 1]])],
    ),
    Record(
        px.gather_nd,
        ALL,
        [
            Sample(S(3, 4, 2), Fixed([[[0, 1], [2, -1]], [[0, 1], [1, 0]]])),
            Sample(S(2, 3), Fixed([1, 2], "int32")),
            Sample(S(2), Fixed(np.zeros((3, 0), int))),
            Sample(S(2, 3), Fixed(np.zeros((0, 1), int))),
        ],
        errors=[
            _outside(S(5, 3), [[4, 3]], message=f"index[..., 1]: {_OUTSIDE}"),
            bad("a last axis of at most 1", S(3), [[0, 0]]),
        ],
    ),
    Record(
        px.take_along_axis,
        ALL,
        [
            Sample(S(2, 3), Fixed([[2, 2, 0, -1], [1, 0, 1, 1]]), -1),
            Sample(S(3, 3), Fixed([[2, 0]], "int32"), 0),
            Sample(S(2, 3), Fixed(np.zeros((2, 0), int)), 1),
        ],
        errors=[
            _outside(S(3), [3], 0),
            bad("indices: expected a shape within [2, 2]", S(2, 2), [[0]] * 3, 1),
        ],
        in_paddle=with_positive_axes("take_along_axis", 2),
    ),
    Record(
        px.index_sample,
        ALL,
        [Sample(S(2, 3), Fixed([[2, 2], [0, 1]])), Sample(S(2, 3), Fixed(np.zeros((2, 0), int)))],
        errors=[
            _outside(S(1, 3), [[-1]], message="in [0, 3), received -1"),
            bad("index: expected shape [2, 1]", S(2, 3), [[0]]),
        ],
    ),
    Record(
        px.multiplex,
        ALL,
        [Sample([S(3, 2)] * 2, Fixed([[1], [0], [1]], "int32"))],
        errors=[_outside([S(1, 2)], [[1]], message="in [0, 1), received 1")],
    ),
    Record(
        px.repeat_interleave,
        ALL,
        [Sample(S(2, 3), 2, -1, -1), Sample(S(2), 3, 0, 6), Sample(S(0, 2), 2, 1, -1)],
        errors=[
            bad("output_size: expected 4 or -1", S(2), 2, 0, 5),
            bad("repeats: expected 0 or more", S(2), -1),
        ],
    ),
    Record(
        px.repeat_interleave_with_tensor_index,
        ALL,
        [
            Sample(S(2, 4), Fixed([0, 2, 0, 3]), -1, -1),
            Sample(S(2), Fixed([1, 2], "int32"), 0, 3),
            Sample(S(0, 2), Fixed([1, 2]), 1, -1),
        ],
        errors=[
            bad("repeats: expected 0 or more", S(2), [2, -1]),
            bad("repeats: expected shape [2]", S(2), [1]),
            bad("output_size: expected 3", S(2), [1, 2], 0, 4),
        ],
        sized=True,
    ),
    Record(
        px.shard_index,
        INTEGERS,
        [Sample(V([[1], [6], [3], [4]]), 7, 2, 1, 99), Sample(V([[0], [5]]), 6, 3, 0, 7)],
        errors=[
            _outside([[7]], 7, 2, 0, message="in [0, 7)"),
            bad("shard_id: expected a number in [0, 2)", [[1]], 7, 2, 2),
        ],
    ),
    Record(
        px.scatter,
        ALL,
        [
            Sample(S(4, 2), Fixed([3, 0]), S(2, 2), True),
            Sample(S(4, 2), Fixed([1, 3, 1]), S(3, 2), False),
            Sample(S(3), Fixed([1, -1, 1], "int32"), S(3), True, own_gradient=_REPEATED),
            Sample(S(3, 2), Fixed(1), S(2), True),
            Sample(S(3), Fixed([[2]]), S(2), True, own_gradient=_SPARE),
            Sample(S(3), _NONE, S(0), True),
        ],
        errors=[
            _outside(S(3), [3], S(1)),
            bad("updates: expected shape [1, 2]", S(3, 2), [0], S(1, 3)),
        ],
    ),
    Record(
        px.scatter_nd_add,
        ALL,
        [
            Sample(S(3, 2, 2), Fixed([[2, 1], [0, 0], [-1, 1]]), S(3, 2)),
            Sample(S(2), Fixed(np.zeros((3, 0), int)), S(3, 2)),
            Sample(S(2), Fixed([1], "int32"), S()),
        ],
        errors=[_outside(S(3), [[3]], S(1)), bad("updates: expected shape [1]", S(3), [[0]], S(2))],
    ),
    Record(
        px.index_add,
        ALL,
        [
            Sample(S(2, 4), Fixed([3, 0, 3]), S(2, 3), -1),
            Sample(S(3), Fixed([1], "int32"), S(1), 0),
            Sample(S(3), _NONE, S(0), 0),
        ],
        errors=[_outside(S(3), [3], S(1)), bad("add_value: expected shape [1]", S(3), [0], S(2))],
    ),
    Record(
        px.index_put,
        ALL,
        [
            Sample(S(3, 4, 2), [Fixed([[0], [2]]), Fixed([1, -1])], S(2), False),
            Sample(S(3), [Fixed([1, 1, 0])], S(3), True),
            Sample(S(3), [Fixed([1, 1])], S(2), False, own_gradient=_REPEATED),
            Sample(S(2, 3), [_MASK], S(3), False),
            Sample(S(2, 3, 2), [_MASK], S(1), True),
            Sample(S(3), [_NONE], S(1), False),
        ],
        errors=[
            _outside(S(2, 3), [[0], [3]], 1, message=f"indices[1]: {_OUTSIDE}"),
            bad("indices[0]: expected shape [3]", S(3), [[True]], 1),
        ],
    ),
    Record(
        px.put_along_axis,
        ALL,
        [
            Sample(S(3, 2), Fixed([[2, 0]]), S(1, 2), 0, "assign", True),
            Sample(S(3), Fixed([-1, 0]), S(2), 0, "add", True, own_gradient=WRONG),
            _put("assign", True),
            *(_put(reduce, own) for reduce in ("add", "mul", "mean") for own in (True, False)),
            Sample(
                S(2, 2),
                Fixed([[1]], "int32"),
                S(2, 2),
                0,
                "add",
                True,
                own_gradient="it has the wrong shape",
            ),
            *(
                Sample(
                    Fixed([[1.0, 5 if own else 9, 3], [0, 0, 0]]),
                    Fixed([[1, 1, 2]]),
                    Fixed([[5.0, 5, 2]]),
                    1,
                    reduce,
                    own,
                    has_kinks=True,
                )
                for reduce in ("amax", "amin")
                for own in (True, False)
            ),
        ],
        errors=[
            _outside(S(3), [3], S(1), 0),
            bad("reduce: expected one of", S(3), [0], S(1), 0, "sub"),
        ],
        in_paddle=with_positive_axes("put_along_axis", 3),
    ),
    Record(
        px.where,
        ALL,
        [
            Sample(_MASK, S(2, 3), S(2, 3)),
            Sample(Fixed(True), S(), S()),
            Sample(Fixed([], bool), S(0), S(0)),
        ],
        errors=[
            bad("condition: expected the dtype bool", [1], S(1), S(1), error=TypeError),
            bad("shapes that broadcast", [True] * 2, S(3), 0),
        ],
    ),
    Record(
        px.masked_fill,
        ALL,
        [
            Sample(S(2, 3), _MASK, S()),
            Sample(S(3), Fixed([[True], [False]]), S()),
            Sample(S(), Fixed(False), S()),
            Sample(S(0), Fixed([], bool), S()),
        ],
        errors=[bad("mask: expected the dtype bool", S(1), [1], 0, error=TypeError)],
        own_gradient="it is 0 by a 0-d value",
    ),
    Record(
        px.masked_select,
        ALL,
        [
            Sample(S(2, 3), _MASK),
            Sample(S(3), _MASK),
            Sample(S(), Fixed(True)),
            Sample(S(2), Fixed([False, False])),
            Sample(S(0), Fixed([], bool)),
        ],
        errors=[bad("x and mask: expected shapes that broadcast", S(2), _MASK)],
        sized=True,
    ),
    Record(
        px.nonzero,
        ALL,
        [
            Sample(V([[0, 3, 0], [4, 0, 1]])),
            Sample(V([0, 0])),
            Sample(S(0, 2)),
            Sample(V(1), unlike_paddle="it refuses rank 0"),
        ],
        np.argwhere,
        sized=True,
    ),
    Record(
        px.restrict_nonzero,
        ALL,
        [Sample(V([[0, 3, 0], [4, 0, 1]]), 3), Sample(V([0, 2, 1]), 1), Sample(V([0, 0]), 0)],
        lambda x, count: np.argwhere(x)[:count],
        [bad("total_true_num: expected 0 or more", S(2), -1)],
    ),
]
