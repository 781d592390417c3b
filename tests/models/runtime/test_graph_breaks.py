"""A graph breaks at the nodes that `graph_breaks` lists, and at no other."""

from contextlib import nullcontext

import jax
import numpy as np
import pytest

import phijax as px
from phijax.model.profiling import nodes_left_to_xla
from phijax.model.runtime import segments
from phijax.model.runtime.graph_breaks import graph_breaks
from tests.models.graphs import Builder

INT64 = np.dtype("int64")


def table_of_sizes(b, x):
    """As in RT-DETR."""
    sizes = b.slice(input=b.shape64(input=x), axes=[0], starts=[1], ends=[3])
    rows = b.prod(x=b.stack(x=[sizes, sizes]), axis=[1])
    return b.reshape(
        x=x, shape=b.concat(x=[b.slice(input=rows, axes=[0], starts=[0], ends=[1]), np.array([-1])])
    )


def last_of_a_long_range(b, x):
    count = b.scale(x=b.max(x=b.arange(start=0, end=b.numel(x=x), dtype=INT64)), bias=1)
    return b.reshape(x=x, shape=[count])


def sum_of_a_matrix_of_ones(b, x):
    count = b.sum(x=b.full(shape=b.shape64(input=x), value=1.0, dtype=np.dtype("float32")))
    return b.reshape(x=x, shape=[b.cast(x=count, dtype=INT64)])


@pytest.mark.parametrize("build", [table_of_sizes, last_of_a_long_range, sum_of_a_matrix_of_ones])
def test_what_follows_from_shapes_is_no_break(build):
    b = Builder()
    model = b.model(build(b, b.input("x", (2, 5, 9))))
    assert not graph_breaks(model.graph)
    for shape in (2, 5, 9), (3, 7, 11):
        x = np.arange(np.prod(shape), dtype="float32").reshape(shape)
        expected = x.reshape((-1, shape[0]) if build is table_of_sizes else -1)
        np.testing.assert_array_equal(model(x), expected, strict=True)
        np.testing.assert_array_equal(jax.jit(model)(x), expected, strict=True)
    assert not nodes_left_to_xla(model)


def test_a_shape_from_values_is_one_break():
    b = Builder()
    x = b.input("x", (4, 6))
    count = b.sum(x=b.cast(x=b.equal(x=x, y=x), dtype=INT64))
    model = b.model(b.reshape(x=x, shape=[count]))
    assert [found.op for found in graph_breaks(model.graph)] == ["reshape"]
    np.testing.assert_array_equal(model(*b.arrays), b.arrays[0].ravel())
    assert not nodes_left_to_xla(model)
    with pytest.raises(ValueError, match="its reshape depends on values"):
        jax.jit(model)(*b.arrays)


@pytest.mark.parametrize(
    ("build", "breaks"),
    [
        (lambda b, n: b.one_hot(x=n, num_classes=5), False),
        (lambda b, n: b.one_hot(x=n, num_classes=-1), True),
        (lambda b, n: b.sequence_mask(x=n, max_len=5), False),
        (lambda b, n: b.sequence_mask(x=n), True),
        (lambda b, n: b.repeat_interleave_with_tensor_index(x=n, repeats=n, output_size=4), False),
        (lambda b, n: b.repeat_interleave_with_tensor_index(x=n, repeats=n), True),
        (lambda b, n: b.arange(start=0, end=b.sum(x=n), dtype=INT64), True),
    ],
)
def test_a_node_is_listed_just_if_jit_refuses_it(build, breaks):
    b = Builder()
    model = b.model(y := build(b, b.input("n", np.array([1, 3]))))
    assert len(graph_breaks(model.graph)) == breaks
    np.testing.assert_array_equal(model(*b.arrays), b.values[y])
    with pytest.raises(ValueError, match="depends on values") if breaks else nullcontext():
        jax.jit(model)(*b.arrays)


@pytest.mark.parametrize("mode", ["auto", "xla"])
def test_a_run_stops_at_the_listed_nodes_and_traces_none_of_them(b, monkeypatch, mode):
    x = b.exp(x=b.input("x", (4, 6)))
    found = b.nonzero(condition=b.greater_than(x=x, y=np.float32(1)))
    y = b.cumsum(x=b.arange(start=0, end=b.sum(x=found), dtype=INT64), axis=0)
    model, traced, alone = b.model(b.unique(x=y), b.sin(x=x)), [], []

    def noting(nodes, function):
        return lambda node, *rest: (nodes.append(node.op), function(node, *rest))

    monkeypatch.setattr(segments, "trace_node", noting(traced, segments.trace_node))
    monkeypatch.setattr(segments, "call", noting(alone, segments.call))
    with px.lowering.use(mode):
        np.testing.assert_array_equal(model(*b.arrays)[0], np.unique(b.values[y]))
    listed = [x.op for x in graph_breaks(model.graph)]
    assert listed == ["nonzero", "arange", "unique"] == [op for op in alone if op != "narrow"]
    assert not {*listed} & {*traced}
