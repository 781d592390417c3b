"""Writing rows of a table in place, in checked mode."""

import jax
import numpy as np

from phijax.definitions.indexing import put_rows
from tests.support import assert_same, random_array


def test_rows_are_written_and_one_past_the_end_is_dropped(checked):
    kinds = ("float32", 3), ("bfloat16", 19), ("float16", 32)
    index = np.int32([4, 5, 0, 99])
    cases = [[random_array((n, size), dtype, n) for n in (5, 4)] for dtype, size in kinds]
    lowered = jax.jit(lambda xs: [put_rows(x, jax.numpy.asarray(index), y) for x, y in xs]).lower(
        cases
    )
    assert "scatter" not in lowered.as_text()
    for ours, (table, rows) in zip(lowered.compile()(cases), cases, strict=True):
        assert_same(ours, np.vstack([rows[2], table[1:4], rows[0]]))
