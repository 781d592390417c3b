"""Shared fixtures. The kernels' tests load this on machines that have only JAX and pytest."""

import faulthandler
import functools
import gc
import importlib
import os
import shutil

import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)
# The workers use every core, so to compile a program in parts would only add work.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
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
def compilations():
    events = []

    def listen(event, *_, fun_name=None, **__):
        events.extend([fun_name] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def x32():
    with jax.enable_x64(False):
        yield


@pytest.fixture(scope="session")
def zoo(paddle):
    return importlib.import_module("tests.models.zoo")


@pytest.fixture(scope="session")
def exported(paddle, zoo, tmp_path_factory):
    """Gives a network of the zoo, and the prefix of the PIR files that Paddle made of it."""

    @functools.cache
    def export(name):
        network, prefix = getattr(zoo, name), tmp_path_factory.mktemp(name) / "model"
        with paddle.utils.unique_name.guard():
            paddle.jit.save(zoo.build(network), str(prefix), list(network.specs))
        with paddle.utils.unique_name.guard():
            return zoo.build(network), prefix

    return export


@pytest.fixture(scope="session")
def small(paddle, tmp_path_factory):
    """A layer of two inputs and two outputs with statistics, and its prefix. Do not change it."""

    class Small(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.linear, self.norm = paddle.nn.Linear(3, 2), paddle.nn.BatchNorm1D(2)
            self.table = paddle.nn.Embedding(4, 2)
            self.table.weight.trainable = False

        def forward(self, x, ids):
            y = self.norm(self.linear(x[:, 1:])) * 2.0
            return y + self.table(ids), ids + ids

    specs = [
        paddle.static.InputSpec([None, 4], name="x"),
        paddle.static.InputSpec([None], "int64", "ids"),
    ]
    with paddle.utils.unique_name.guard():
        layer, prefix = Small(), tmp_path_factory.mktemp("small") / "model"
        layer.eval()
        paddle.jit.save(layer, str(prefix), specs)
    return layer, prefix


@pytest.fixture
def folder(small, tmp_path):
    """A copy of the files of `small`."""
    return shutil.copytree(small[1].parent, tmp_path / "модель 1.0")
