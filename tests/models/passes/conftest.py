"""A pass is tested alone: what it makes of a graph, and that the graph still computes the same."""

import functools

import pytest

from phijax.model.dialect.operations import record_for
from phijax.model.ir.verifier import verify
from phijax.model.passes import pipelines
from tests.models.support import assert_matches


@pytest.fixture
def check(b, monkeypatch):
    def run(passes, *outputs):
        """The graph after these passes, which must give what the ops gave one by one."""
        monkeypatch.setattr(pipelines, "pipeline", lambda *_: passes)
        model = b.model(*outputs)
        assert_matches(model(*b.arrays), [b.values[x] for x in outputs])
        verify(functools.reduce(lambda graph, step: step(graph), passes, model.graph), record_for)
        return model.graph.with_body(model._program.plan("fused", False, "cpu").body)

    return run
