import numpy as np

import phijax as px
from tests.records.record import Fixed, Record, S, Sample, V, bad, unary, with_positive_axes
from tests.support import ALL

_NO_VIEW_GRADIENT = "it does not add up where windows overlap"
_BAD_AXIS = "axis: expected an axis in [-2, 2), received 2"


def _moves(op, *calls, errors=(), dtypes=ALL, **options):
    """An op that only moves elements, with a sample for each tuple of arguments."""
    samples = [call if isinstance(call, Sample) else Sample(*call) for call in calls]
    return Record(op, dtypes, samples, errors=list(errors), **options)


def _triangle(op):
    calls = [(S(2, 3, 4), 1), (S(4, 3), -1), (S(2, 2), 5), (S(0, 3), 0)]
    return _moves(op, *calls, errors=[bad("x: expected rank 2 or more", S(2))])


_WHOLE = ([], [], [], [], [], [])

RECORDS = [
    _moves(
        px.reshape,
        (S(2, 3, 4), [0, -1]),
        (S(), [1, 1]),
        (S(1), []),
        (S(2, 0), [0, 3]),
        (S(0, 2), [0, -1]),
        (S(2, 0), [-1, 3]),
        errors=[
            bad("shape: expected sizes for the 6 elements", S(2, 3), s)
            for s in ([4], [-1, -1], [-2, -3], [4, -1], [6, 1, 0])
        ],
    ),
    _moves(
        px.flatten,
        (S(2, 3, 4), 1, -1),
        (S(2, 3, 4), -3, 1),
        (S(), 0, -1),
        (S(2, 0, 3), 0, 1),
        errors=[bad("stop_axis: expected axis 1 or a later", S(2, 3), 1, 0)],
    ),
    _moves(
        px.squeeze,
        (S(1, 3, 1), [-1, 1]),
        (S(1, 3, 1), []),
        (S(), [0]),
        (S(0, 1), [1, 1]),
        errors=[bad(_BAD_AXIS, S(2, 1), 2)],
    ),
    _moves(
        px.unsqueeze,
        (S(2, 3), [1, 0]),
        (S(2), [-1, 0, -1]),
        (S(), [0]),
        (S(0), [1]),
        errors=[bad(_BAD_AXIS, S(2), 2)],
    ),
    _moves(
        px.transpose,
        (S(2, 3, 4), [2, 0, 1]),
        (S(2, 3), [-1, 0]),
        (S(), []),
        (S(0, 2), [1, 0]),
        errors=[
            bad("perm: expected 2 axes", S(2, 3), [0]),
            bad("perm: expected distinct axes", S(2, 3), [0, 0]),
        ],
    ),
    _moves(
        px.flip,
        (S(2, 3, 2), [0, -2]),
        (S(2), []),
        (S(), []),
        (S(0, 2), [1]),
        errors=[bad(_BAD_AXIS, S(2, 1), 2)],
    ),
    _moves(px.reverse, (S(2, 3, 2), [0, -2]), (S(0, 2), [1]), errors=[bad(_BAD_AXIS, S(2, 1), 2)]),
    _moves(
        px.roll,
        (S(3, 4), [1, -5], [0, -1]),
        (S(2, 3), [2], []),
        (S(3), [1, 1], [0, 0]),
        (S(0, 2), [1], [0]),
        errors=[bad("shifts: expected 1, one for each", S(2), [1, 1])],
    ),
    _moves(
        px.tile,
        (S(2, 3), [2, 1, 2]),
        (S(2, 3), [2]),
        (S(), [3]),
        (S(), []),
        (S(2), [0, 1]),
        errors=[bad("repeat_times: expected 0 or more", S(2), [-1])],
    ),
    _moves(
        px.broadcast_tensors,
        ([S(2, 1), S(3), S(1, 1, 1)],),
        ([S(), S(2)],),
        ([S(0, 1), S(2)],),
        errors=[bad("input[0] and input[1]: expected shapes that", [S(2), S(3)])],
    ),
    _moves(
        px.concat,
        ([S(2, 3), S(2, 1), S(2, 2)], -1),
        ([S(0, 2), S(3, 2)], 0),
        ([S(2)], 0),
        errors=[
            bad("x[1]: expected shape [1, 3]", [S(2, 3), S(1, 2)]),
            bad("x[0]: expected rank 1 or more", [S()]),
        ],
    ),
    _moves(
        px.stack,
        ([S(2, 3)] * 3, -2),
        ([S(), S()], 0),
        ([S(0, 2)] * 2, 2),
        errors=[bad("x[1]: expected shape [2]", [S(2), S(3)])],
    ),
    _moves(
        px.split,
        (S(2, 6), [1, -1, 2], -1),
        (S(3), [0, 3], 0),
        (S(0, 2), [1, 1], 1),
        errors=[bad("use split_with_num", S(4), 2), bad("add up to 4", S(4), [5, -1])],
        in_paddle=with_positive_axes("split", 2),
    ),
    _moves(
        px.split_with_num,
        (S(2, 6), 3, -1),
        (S(2), 1, 0),
        (S(0, 2), 2, 1),
        errors=[bad("num: expected a divisor of 4", S(4), 3)],
        in_paddle=with_positive_axes("split_with_num", 2),
    ),
    _moves(
        px.unbind,
        (S(2, 3), -1),
        (S(2), 0),
        (S(0, 2), 1),
        errors=[bad("input: expected rank 1 or more", S())],
    ),
    _moves(
        px.unstack,
        (S(2, 3), -1, 3),
        (S(2), 0, 2),
        (S(0, 2), 1, 2),
        errors=[bad("num: expected 2", S(2), 0, 3)],
    ),
    _moves(
        px.slice,
        (S(3, 4, 5), [0, 2], [1, -3], [2**31 - 1, -1], [1, 1], []),
        (S(3, 4), [0, 1], [-1, -9], [3, 1], [1, 1], [0, 1]),
        (S(3, 2), [0], [2], [1], [1], []),
        (S(0, 2), [1], [0], [1], [1], [1]),
        errors=[
            bad("ends: expected 1 integers", S(3), [0], [0], [1, 2]),
            bad(
                "decrease_axis: expected axes of size 1",
                S(3),
                [0],
                [3],
                [4],
                [],
                [0],
                error=IndexError,
            ),
        ],
    ),
    _moves(
        px.strided_slice,
        (S(4, 5), [0, 1], [3, 1], [-5, 9], [-1, 2]),
        (S(5), [0], [-1], [0], [-2]),
        (S(4), [0], [3], [-1], [-1]),
        (S(0, 3), [1], [0], [3], [2]),
        errors=[bad("strides: expected no 0", S(3), [0], [0], [1], [0])],
    ),
    _moves(
        px.crop,
        (S(3, 4), [-1, 2], [1, 1]),
        (S(3), [3], [0]),
        errors=[bad("expected a block within [3]", S(3), [3], [1])],
    ),
    _moves(
        px.set_value,
        (S(3, 4), [0, 3], [3, 0], [2, -2], [0, 1], [], [], [2], [7, 8]),
        (S(2, 3), [1], [2], [1], [1], [1], [], [2], [5, 6]),
        (S(3), [2], [1], [1], [0], [], [], [1], [5]),
        errors=[bad("values: expected as many as shape [2]", S(2), *_WHOLE, [2], [1])],
    ),
    _moves(
        px.set_value_with_tensor,
        (S(3, 4), S(2), [1, -3], [3, 3], [1, 1], [0, 1], [], []),
        (S(3, 4), S(3, 1), [3], [-5], [-2], [1], [], []),
        (S(2, 3), S(2), [1], [2], [1], [1], [1], []),
        (S(2, 3), S(2, 1), [1], [2], [1], [1], [1], [2]),
        (S(2, 3), S(), [0], [1], [1], [0], [0], [0]),
        errors=[bad("values: expected a shape that broadcasts to [2]", S(2), S(3), *_WHOLE)],
    ),
    _moves(
        px.diagonal,
        (S(2, 3, 4), 1, -1, 0),
        (S(3, 2), -1, 0, 1),
        (S(2, 2), 5, 0, 1),
        errors=[bad("axis1 and axis2: expected distinct", S(2, 2), 0, 1, -1)],
    ),
    _moves(
        px.diag_embed,
        (S(2, 3), 1, -1, 0),
        (S(2), -2, -2, -1),
        (S(0, 2), 0, -2, -1),
        errors=[bad("input: expected rank 1 or more", S())],
    ),
    _moves(
        px.diag,
        (S(3), -1, 1.0),
        (S(3, 4), 2, 0.0),
        (S(), 1, 0.0),
        (S(0), 0, 0.0),
        errors=[bad("x: expected rank 0 or 1 or 2", S(1, 1, 1))],
    ),
    _moves(
        px.fill_diagonal,
        (S(3, 4), 1.0, 1, False),
        (S(7, 3), 1.0, 1, True),
        (S(5, 2), 0.0, -1, True),
        (S(3, 3), 1.0, -1, False),
        (S(2, 2, 2), 1.0, 0, True),
        errors=[bad("x: expected shape [2, 2, 2]", S(2, 2, 3))],
    ),
    _moves(
        px.fill_diagonal_tensor,
        (S(3, 2, 4), S(2, 3), 1, 0, -1),
        (S(3, 2), S(1, 1), -2, 0, 1),
        errors=[bad("y: expected a shape that broadcasts to [2]", S(2, 2), S(3))],
        in_paddle=with_positive_axes("fill_diagonal_tensor", 3, 4),
    ),
    _triangle(px.tril),
    _triangle(px.triu),
    _moves(
        px.view_shape,
        (S(2, 3), [3, -1]),
        *(Sample(*args, unlike_paddle="it refuses") for args in [(S(), [1]), (S(0, 2), [2, 0])]),
        reference=np.reshape,
        errors=[bad("dims: expected sizes for the 4", S(2, 2), [0, 2])],
    ),
    _moves(
        px.view_dtype,
        (S(2, 4), "uint8"),
        (S(2, 2), "int64"),
        (Fixed([[1, 2, 3, 4]], "int16"), "int32"),
        reference=lambda x, dtype: x.view(dtype),
        errors=[bad("input: expected a last axis whose bytes", Fixed([1], "int8"), "int32")],
    ),
    _moves(
        px.view_slice,
        (S(4, 2), 1, 3),
        errors=[bad("expected a range within [0, 2]", S(2), 1, 3, error=IndexError)],
    ),
    _moves(
        px.index_select_strided,
        (S(3, 2), 2, 0),
        (S(2, 3), 1, 1),
        errors=[bad("index: expected indices in [-2, 2)", S(2), 2, error=IndexError)],
    ),
    _moves(
        px.tensor_unfold,
        (S(2, 7), -1, 2, 3),
        Sample(S(5, 2), 0, 3, 1, own_gradient=_NO_VIEW_GRADIENT),
        errors=[bad("size: expected a length in [0, 2]", S(2), 0, 3, 1)],
    ),
    _moves(
        px.as_strided,
        (S(2, 4), [3, 2], [2, 1], 0),
        Sample(S(8), [2, 3], [1, 1], 16, own_gradient=_NO_VIEW_GRADIENT),
        (S(3), [], [], 0),
        errors=[
            bad("expected positions in [0, 4), received 4", S(4), [3], [2], error=IndexError),
            bad("offset: expected a multiple of 8", S(4), [1], [1], 4),
        ],
    ),
    _moves(
        px.cast,
        (S(2, 3, within=(1, 5)), "int32"),
        (S(), "float32"),
        (V([0, 2]), "bool"),
        (S(2), "complex128"),
        (S(0), "int64"),
        errors=[bad("dtype: expected a bool or numeric dtype", S(2), "text", error=TypeError)],
    ),
    Record(px.share_data, ALL, unary()),
    Record(px.numel, ALL, unary()),
    Record(px.is_empty, ALL, unary()),
]
