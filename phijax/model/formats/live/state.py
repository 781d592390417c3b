"""A layer's tensors, and how to run it without a lasting change to it."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax.numpy as jnp
import numpy as np
import paddle
from paddle.base import framework

from phijax.core.dtypes import HostArray, NumpyDtype

Patches = list[contextlib.AbstractContextManager[Any]]
"""They are not yet in force."""

_SCRATCH = "__non_persistable"  # in the name of an LSTM's `dropout_state`, which is no weight


class State(NamedTuple):
    """A layer's tensors by the first name of each, which of them train, and its state dict."""

    tensors: dict[str, Any]
    trainable: frozenset[str]
    names: dict[str, str]


def state_of(layer: Any) -> State:
    state, names = layer.state_dict(), dict[int, str]()
    buffers = [(name, x) for name, x in layer.named_buffers() if _SCRATCH not in x.name]
    tensors = {names.setdefault(id(x), name): x for name, x in (*state.items(), *buffers)}
    trainable = (names.get(id(x)) for x in layer.parameters() if not x.stop_gradient)
    keys = {key: names[id(x)] for key, x in state.items()}
    return State(tensors, frozenset(filter(None, trainable)), keys)


def dtype_of(x: Any) -> NumpyDtype:
    """That of a tensor of Paddle's, or of any library."""
    name = str(x.dtype).rpartition(".")[2].lower()
    if isinstance(x, paddle.Tensor | paddle.static.InputSpec):
        name = paddle.base.data_feeder.convert_dtype(x.dtype).replace("uint16", "bfloat16")
    return np.dtype(jnp.dtype(name))


def array_of(tensor: Any) -> HostArray:
    return np.array(tensor.numpy()).view(dtype_of(tensor))


def tensor_of(array: HostArray) -> Any:
    return paddle.to_tensor(array.view("uint16") if array.dtype == jnp.bfloat16 else array)


@contextlib.contextmanager
def in_mode(layer: Any, is_training: bool) -> Iterator[None]:
    """Afterwards it has its old mode and attributes, and every generator has its old state."""
    attributes = [vars(x) for x in layer.sublayers(include_self=True)]
    within = [x for own in attributes for x in own.values() if isinstance(x, dict | list | set)]
    contents = [(x, x.copy()) for x in (*attributes, *within)]
    flags = [(x, x.name, x.stop_gradient) for x in state_of(layer).tensors.values()]
    tracer = framework._dygraph_tracer()
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(paddle.set_rng_state, paddle.get_rng_state())
        stack.enter_context(mock.patch.object(tracer, "_train_mode", tracer._train_mode))
        stack.enter_context(paddle.enable_grad())
        try:
            if not is_training:
                layer.eval()
            elif not layer.training:  # Otherwise, sublayers that were set to `eval` stay so.
                layer.train()
            yield
        finally:
            for tensor, name, is_stopped in flags:
                tensor.name, tensor.stop_gradient = name, is_stopped
            for container, items in contents:
                container.clear()
                container.extend(items) if isinstance(container, list) else container.update(items)
