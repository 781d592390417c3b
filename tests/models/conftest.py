import functools
import importlib

import pytest


@pytest.fixture(autouse=True)
def default_settings(x32):
    """Models must work as JAX comes."""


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
