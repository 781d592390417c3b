"""Reads what `paddle.save` writes: a pickle, a safetensors file, or one tensor in binary."""

import contextlib
import io
import mmap
import os
from typing import Any, BinaryIO

import jax.numpy as jnp
import numpy as np
import safetensors

from phijax.core.errors import ArgumentIndexError, ArgumentValueError
from phijax.core.selected_rows import SelectedRows
from phijax.core.tracebacks import with_short_tracebacks
from phijax.core.width import narrow
from phijax.model.errors import Refusal, decoding, expect
from phijax.model.io.pickles import read_pickle
from phijax.model.io.stores import locate, opened
from phijax.model.io.weights import read_selected_rows, read_tensor

_SAFETENSORS_DTYPES = {
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"BOOL": "bool", "BF16": "bfloat16", "C64": "complex64"},
    **{"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"},
}


@with_short_tracebacks
def load_params(path: str | os.PathLike[str] | bytes, *, graph_names: bool = False) -> Any:
    """What `paddle.save` stored, as in a `.pdparams` file, with JAX arrays for its tensors.

    Args:
        path: The file, or its bytes. Its contents tell the format, whatever its suffix.
        graph_names: Whether the keys are those of `Model.params`, such as `linear_0.w_0`, in place
            of the layers' own, such as `fc.weight`.
    """
    store, (file_path,) = locate(params=path)
    with opened(store, file_path, "a file of arrays") as file:
        head, names = file.peek(9)[:9], None
        if head[4:] == b"\0\0\0\0{":  # The length of a JSON header, and its start.
            saved = _read_safetensors(file.read())
        elif head.startswith(bytes(4)):
            saved = _read_binary(file, store.size(file_path))
        elif head.startswith((b"{", b"\n")):
            raise Refusal("holds no arrays. If it is a graph, open it with phijax.load")
        else:
            with _mapped(file) as data:
                saved, names = read_pickle(data)
        if not graph_names:
            return saved
        if not isinstance(names, dict):
            raise Refusal("does not hold the graph's names: it is no pickle of a state_dict")
        return {
            expect(names[name], str, "a name") if name in names else name: value
            for name, value in saved.items()
        }


def _mapped(file: io.BufferedReader) -> contextlib.AbstractContextManager[Any]:
    if isinstance(file.raw, io.BytesIO):
        return contextlib.nullcontext(file.raw.getvalue())
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _read_safetensors(data: bytes) -> dict[str, Any]:
    with decoding(safetensors.SafetensorError):
        tensors = dict(safetensors.deserialize(data))
    del data
    arrays = {}
    for name in sorted(tensors):
        tensor = tensors.pop(name)
        if tensor["dtype"] not in _SAFETENSORS_DTYPES:
            raise Refusal(f"has tensors of the type {tensor['dtype']}, which phijax does not read")
        dtype = jnp.dtype(_SAFETENSORS_DTYPES[tensor["dtype"]])
        with decoding(OverflowError, ValueError):
            array = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
        arrays[name] = jnp.array(narrow(name, array))
    return arrays


def _read_binary(file: BinaryIO, size: int) -> Any:
    """Nothing in the file says which of two kinds it is."""
    try:
        return jnp.array(narrow("the array", read_tensor(file, size)))
    except Refusal:
        file.seek(0)
        with contextlib.suppress(Refusal, ArgumentIndexError, ArgumentValueError):
            return SelectedRows(*read_selected_rows(file, size))
        raise
