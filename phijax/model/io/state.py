"""Writes a `.pdparams`: a pickle of NumPy arrays."""

import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from phijax.core.dtypes import HostArray
from phijax.core.errors import ArgumentTypeError, with_error_context
from phijax.core.randomness import is_typed_key
from phijax.core.width import x64
from phijax.interop.conversion import to_array
from phijax.model.io.atomic import replace_file

_PROTOCOL = 4  # Paddle's default, and the first for arrays of any size


@with_error_context
def save_params(path: str | os.PathLike[str], state: Any) -> None:
    """Writes what `paddle.load` and `load_params` read. A failure leaves the old file as it was.

    Args:
        path: The file, by convention a `.pdparams`. Its folder is made.
        state: Arrays, numbers and text in dicts, lists and tuples, such as `model.state_dict()`.
            A named tuple, as in the state of an optimiser, is saved as a plain one.
    """
    contents, path = _plain("state", state), Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, lambda file: pickle.dump(contents, file, _PROTOCOL))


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
    with x64(True):
        array = to_array(name, x)
    if is_typed_key(array):
        raise ArgumentTypeError(name, "an array of numbers", "a key", "Save its key_data")
    array = as_paddle_array(np.asarray(array))
    if array.dtype.isbuiltin == 2:
        raise ArgumentTypeError(name, "a dtype that NumPy has, or bfloat16", array.dtype)
    return array
