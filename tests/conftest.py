"""Shared fixtures. The kernels' tests load this on machines that have only JAX and pytest."""

import gc
import importlib
import os

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)
# JAX keeps millions of objects in its caches, which each collection would walk.
gc.set_threshold(100_000, 50, 100)


@pytest.fixture(scope="session")
def paddle():
    if os.environ.get("PHIJAX_REQUIRE_PADDLE"):
        return importlib.import_module("paddle")
    return pytest.importorskip("paddle", reason="Paddle, the oracle, is not installed")


@pytest.fixture
def small_heap():
    """For a test that collects garbage: it passes over what earlier tests have left."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def x32():
    with jax.enable_x64(False):
        yield
