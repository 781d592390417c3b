"""Constants become literals."""

import numpy as np

from phijax.model.passes.constants import fold_constants
from tests.models.passes.support import statements


def test_constants(b):
    x = b.input("x", (2, 3))
    size = b.full(shape=[], value=3.0, dtype=np.dtype("int64"))
    shape = b.stack(
        x=[
            size,
            b.slice(input=b.shape64(input=x), axes=[0], starts=[0], ends=[1], decrease_axis=[0]),
        ]
    )
    assert statements(fold_constants(b.graph(b.reshape(x=x, shape=shape))))[-2:] == [
        "v4 = reshape(x=x, shape=[3, v2])",
        "gives v4",
    ]
