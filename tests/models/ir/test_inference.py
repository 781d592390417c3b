"""Shape inference, beside the shapes that the ops really give."""

import inspect

import jax
import numpy as np
import pytest

from phijax.core.registry import record_of
from phijax.model.ir.graph import Node, Value
from phijax.model.ir.inference import RULES, infer_shape
from tests.records import RECORDS


def inferred(op, sample, arrays, hide):
    def operand(x):
        return Value(shape=hide(x.shape)) if isinstance(x, np.ndarray) else x

    def infer(*args, **kwargs):
        arguments = dict(inspect.signature(op).bind(*args, **kwargs).arguments)
        node = Node(op.__name__, jax.tree.map(operand, arguments))
        return infer_shape(node, record_of(op))

    return sample.bind(infer)(*arrays)


@pytest.mark.parametrize("record", [x for x in RECORDS if x.name in RULES], ids=lambda x: x.name)
def test_a_rule_agrees_with_its_op(record, x64):
    complete = 0
    for sample in record.samples:
        arrays = sample.arrays(record.main_dtype)
        true = jax.tree.leaves(jax.eval_shape(sample.bind(record.op), *arrays))[0].shape
        for free in (None, 0, 1, 2):

            def hide(shape, free=free):
                return tuple(None if axis == free else size for axis, size in enumerate(shape))

            if (shape := inferred(record.op, sample, arrays, hide)) is not None:
                assert all(a in (None, b) for a, b in zip(shape, true, strict=True)), (sample, free)
                complete += shape == true
    assert complete or record.name.endswith("_interp")
