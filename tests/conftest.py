"""Shared fixtures. The kernels' tests load this on machines that have only JAX and pytest."""

import faulthandler
import functools
import gc
import importlib
import os

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)
# JAX keeps millions of objects in its caches, which each collection would walk.
gc.set_threshold(100_000, 50, 100)

_STDERR = pytest.StashKey[int]()


def pytest_configure(config):
    config.stash[_STDERR] = os.dup(2)  # Tests have theirs captured.


@pytest.fixture(scope="session")
def paddle(pytestconfig):
    if not os.environ.get("PHIJAX_REQUIRE_PADDLE"):
        pytest.importorskip("paddle", reason="Paddle, the oracle, is not installed")
    paddle = importlib.import_module("paddle")
    # Paddle's handler hides where a process crashed, and can hang. Python's prints a traceback.
    paddle.disable_signal_handler()
    faulthandler.disable()
    faulthandler.enable(pytestconfig.stash[_STDERR])
    # Paddle's own exports of loops crash now and then, for the reason that `from_paddle` mends.
    arguments = paddle.pir.Block.args
    paddle.pir.Block.args = functools.wraps(arguments)(lambda b: [x._clone() for x in arguments(b)])
    return paddle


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
