"""Every pipeline of passes takes any valid graph, and keeps what it computes."""

import jax
import numpy as np
import pytest

from phijax.model.passes import pipelines
from tests.models.graphs import Builder
from tests.models.random_graphs import RandomGraph
from tests.models.support import assert_matches


def assert_optimised_as_written(builder, outputs, monkeypatch):
    """A model that fell back would warn, which is an error in these tests."""

    def results():
        model = builder.model(*outputs)

        def total(params):
            return sum(x.sum() for x in jax.tree.leaves(model.apply(params, *builder.arrays)))

        traced = jax.jit(model.apply)(model.params, *builder.arrays)
        return model(*builder.arrays), traced, jax.jit(jax.grad(total))(model.params)

    has_selection = any(node.op == "masked_select" for node in builder.nodes)
    run = (lambda: builder.model(*outputs)(*builder.arrays)) if has_selection else results
    ours = run()
    monkeypatch.setattr(pipelines, "pipeline", lambda *_: [])
    written = run()
    for got, want in zip(jax.tree.leaves(ours), jax.tree.leaves(written), strict=True):
        assert got.shape == want.shape
        if np.isfinite(want).all():
            np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max(initial=1))


@pytest.mark.broad
@pytest.mark.parametrize(
    "seed", [*range(20), *(pytest.param(i, marks=pytest.mark.sweep) for i in range(20, 400))]
)
def test_a_random_graph(seed, monkeypatch):
    graph = RandomGraph(seed)
    assert_optimised_as_written(graph, graph.outputs, monkeypatch)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 1, 1)])
def test_a_factor_of_one_element(shape, monkeypatch):
    b = Builder()
    x = b.conv2d(input=b.input("x", (2, 3, 5, 5)), filter=b.weight("w", (4, 3, 3, 3)))
    out = b.multiply(x=b.relu(x=x), y=b.input("alpha", shape))
    assert_optimised_as_written(b, [out], monkeypatch)


def test_attention_whose_bias_is_the_scores_of_a_shared_query(monkeypatch):
    b = Builder()
    q, k, u = b.input("q", (2, 2, 5, 4)), b.input("k", (2, 2, 6, 4)), b.weight("u", (1, 2, 1, 4))
    shared, own = (b.matmul(x=x, y=k, transpose_y=True) for x in (u, q))
    out = b.matmul(x=b.softmax(x=b.add(x=shared, y=own), axis=-1), y=k)
    assert_optimised_as_written(b, [out], monkeypatch)


@pytest.mark.parametrize("kind", [TypeError, ValueError, KeyError])
def test_a_pass_that_fails_is_a_traceback(kind, monkeypatch):
    def failing(graph):
        raise kind("a bug")

    b = Builder()
    out = b.relu(x=b.input("x", (3,)))
    assert_matches(b.model(out)(*b.arrays), b.values[out])
    monkeypatch.setattr(pipelines, "pipeline", lambda level, _: [failing] * (level == "fused"))
    with pytest.raises(kind, match="a bug") as caught:
        b.model(out)(*b.arrays)
    assert caught.traceback[-1].name == "failing"
