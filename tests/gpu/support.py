"""These tests compare a GPU with the CPU. With no GPU, the CPU's plain definitions stand in."""

import contextlib

import jax

import phijax as px

ON_GPU = jax.default_backend() == "gpu"


def on_gpu():
    return contextlib.nullcontext() if ON_GPU else px.lowering.use("xla")


def on_both(function):
    """What `function` gives on the GPU, and on the CPU."""
    with on_gpu():
        actual = jax.device_get(function())
    with jax.default_device(jax.devices("cpu")[0]):
        return actual, jax.device_get(function())
