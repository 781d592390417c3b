"""Writes a checkpoint: a pickle of NumPy arrays, or a safetensors file."""

import functools
import operator
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from phijax.core.conversion import to_array
from phijax.core.dtypes import HostArray
from phijax.core.errors import ArgumentTypeError, with_error_context
from phijax.core.randomness import is_typed_key
from phijax.core.width import x64
from phijax.model.formats.storage.atomic import Writer, replace_file
from phijax.model.formats.weights.checkpoints import SAFETENSORS_DTYPES

_PROTOCOL = 4  # Paddle's default, and the first for arrays of any size


@with_error_context
def save_params(path: str | os.PathLike[str], state: Any) -> None:
    """Writes what `paddle.load` and `load_params` read. A failure leaves the old file as it was.

    Args:
        path: The file, by convention a `.pdparams`. Its folder is made. A `.safetensors` gets that
            format, which holds one flat dict of arrays.
        state: Arrays, numbers and text in dicts, lists and tuples, such as `model.state_dict()`.
            A named tuple, as in the state of an optimiser, is saved as a plain one.
    """
    path = Path(path)
    if path.suffix.lower() == ".safetensors":
        write: Writer = operator.methodcaller("write", safetensors.numpy.save(_flat(state)))
    else:
        write = functools.partial(pickle.dump, _plain("state", state), protocol=_PROTOCOL)
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, write)


def as_paddle_array(array: HostArray) -> HostArray:
    """NumPy has no bfloat16, so Paddle gives and takes its bits as uint16."""
    return array.view("uint16") if array.dtype == jnp.bfloat16 else array


def _plain(name: str, x: Any) -> Any:
    if x is None or type(x) in (bool, int, float, str):
        return x
    if isinstance(x, Mapping):
        if odd := [key for key in x if type(key) not in (int, str)]:
            raise ArgumentTypeError(name, "keys that are text or integers", repr(odd[0]))
        return {key: _plain(f"{name}[{key!r}]", item) for key, item in x.items()}
    if isinstance(x, list | tuple):
        items = [_plain(f"{name}[{i}]", item) for i, item in enumerate(x)]
        return items if isinstance(x, list) else tuple(items)
    array = as_paddle_array(_on_host(name, x))
    if array.dtype.isbuiltin == 2:
        raise ArgumentTypeError(name, "a dtype that NumPy has, or bfloat16", array.dtype)
    return array


def _flat(state: Any) -> dict[str, HostArray]:
    hint = "A .safetensors holds only arrays by name: save anything else as a .pdparams"
    if not isinstance(state, Mapping):
        raise ArgumentTypeError("state", "a dict of arrays", type(state).__name__, hint)
    arrays = {}
    for key, x in state.items():
        name = f"state[{key!r}]"
        if not isinstance(key, str) or key == "__metadata__":
            raise ArgumentTypeError("state", "the names of arrays as keys", repr(key), hint)
        if x is None or isinstance(x, Mapping | list | tuple | str):
            raise ArgumentTypeError(name, "an array", type(x).__name__, hint)
        array = np.asarray(_on_host(name, x), order="C")  # The library ignores strides.
        arrays[key] = array.view(jnp.bfloat16) if array.dtype == "uint16" else array
        if arrays[key].dtype.name not in SAFETENSORS_DTYPES.values():
            raise ArgumentTypeError(name, "a dtype that safetensors has", array.dtype)
    return arrays


def _on_host(name: str, x: Any) -> HostArray:
    with x64(True):
        array = to_array(name, x)
    if is_typed_key(array):
        raise ArgumentTypeError(name, "an array of numbers", "a key", "Save its key_data")
    return np.asarray(array)
