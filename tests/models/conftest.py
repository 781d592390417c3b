import warnings

import pytest

from phijax.model.dialect.operations import record_for
from phijax.model.ir.verifier import verify
from phijax.model.passes import pipelines
from tests.models.graphs import Builder


@pytest.fixture(autouse=True)
def default_settings(x32):
    """Models must work as JAX comes."""


@pytest.fixture(autouse=True)
def passes_must_hold(request, monkeypatch):
    """Each pass is verified. A false type only warns, which a test would not notice."""
    is_misdeclared, pipeline = request.node.get_closest_marker("misdeclared"), pipelines.pipeline

    def verified(graph):
        verify(graph, record_for)
        return graph

    def with_verifier(*args):
        return [step for own in pipeline(*args) for step in (own, verified)]

    if not is_misdeclared:
        monkeypatch.setattr(pipelines, "pipeline", with_verifier)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore" if is_misdeclared else "error", ".* runs unoptimised")
        warnings.filterwarnings("error", "The model of .* is unchecked")
        yield


@pytest.fixture
def b():
    return Builder()
