import numpy as np

import phijax as px
from tests.records.record import UNARY, Record, Sample, T
from tests.support import ALL

_NO_ARRAY = [(Sample("abc"), TypeError, "input: expected an array")]


def merge_selected_rows(value, rows):
    """The op as a function of arrays, for the generic tests."""
    merged = px.merge_selected_rows(px.SelectedRows(rows, value, height=10))
    return merged.rows, merged.value


def _merge(value, rows):
    distinct = sorted(set(rows))
    wide = value.astype("float32") if value.dtype.name in ("float16", "bfloat16") else value
    sums = [wide[np.array(rows) == row].sum(0, wide.dtype) for row in distinct]
    return np.array(distinct, int), np.array(sums).reshape(len(sums), *value.shape[1:]).astype(
        value.dtype
    )


RECORDS = [
    Record(px.shape, ALL, UNARY, lambda x: np.array(x.shape, "int32"), errors=_NO_ARRAY),
    Record(px.shape64, ALL, UNARY, lambda x: np.array(x.shape, "int64"), errors=_NO_ARRAY),
    Record(
        merge_selected_rows,
        ALL,
        [Sample(T(5, 3), [7, 0, 7, 9, 7]), Sample(T(2), [4, 1]), Sample(T(0, 2), [])],
        _merge,
    ),
]
