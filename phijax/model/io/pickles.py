"""Reads `.pdparams`, a pickle, without `pickle`: nothing that a file names is imported or called.

Even a restricted `Unpickler` allocates what a length claims, and hashes keys of any depth.
"""

import dataclasses
import mmap
import os
import pickletools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phijax.core.dtypes import HostArray
from phijax.core.width import narrow
from phijax.model.errors import Refusal, reading

DEEPEST_NESTING = 32
_NAMES, _PARTS = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


def load_params(path: str | os.PathLike[str], *, graph_names: bool = False) -> Any:
    """The arrays in a `.pdparams` file, or in any other that `paddle.save` made of tensors.

    Args:
        path: The file.
        graph_names: Whether the keys are those of `Model.params`, such as `linear_0.w_0`, in place
            of the layers' own, such as `fc.weight`.
    """
    path = Path(path)
    with reading(path, "a pickle of arrays"), path.open("rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            saved = _unpickle(data)
        names = None
        if isinstance(saved, dict):
            names = saved.pop(_NAMES, None)
            for name, parts in saved.pop(_PARTS, {}).items():
                pieces = [saved.pop(part).value for part in parts["slices"]]
                saved[name] = _Built(np.concatenate(pieces).reshape(parts["OriginShape"]))
        if graph_names:
            if names is None:
                raise Refusal("does not hold the graph's names: it was not made of a state_dict")
            saved = {names.get(name, name): value for name, value in saved.items()}
        return _with_arrays(saved, "the array", {}, 0)


@dataclasses.dataclass(eq=False)
class _Built:
    """An array or a dtype, which a pickle makes first and fills in later."""

    value: Any = None

    def fill(self, state: tuple[Any, ...]) -> None:
        if isinstance(self.value, np.dtype):
            self.value = self.value.newbyteorder(state[1])
        else:
            shape, dtype, is_fortran, data = state[-4:]
            self.value = _from_bytes(dtype, data).reshape(shape, order="F" if is_fortran else "C")


def _from_bytes(dtype: _Built, data: bytes | str) -> HostArray:
    raw = data.encode("latin1") if isinstance(data, str) else data  # Python 2 wrote text.
    return np.frombuffer(raw, dtype.value)


def _dtype(name: str, *_: Any) -> _Built:
    if not re.fullmatch(r"[biufc]\d{1,2}", name):
        raise Refusal(f"holds an array of the type {name!r:.40}, which is not numeric")
    return _Built(np.dtype(name))


def _evaluate(code: str, variables: dict[str, Any]) -> Any:
    """Paddle pickles a raw tensor as `eval("data", {"data": array})`."""
    if code != "data":
        raise Refusal("asks to run code, which phijax never does")
    return variables["data"]


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.core.multiarray._reconstruct": lambda *_: _Built(),
    "numpy.core.multiarray.scalar": lambda dtype, data: _Built(_from_bytes(dtype, data)[0]),
    "numpy.ndarray": lambda *_: _Built(),
    "numpy.dtype": _dtype,
    "collections.OrderedDict": lambda items=(): _filled({}, [x for pair in items for x in pair]),
    "builtins.tuple": lambda named: named[1],  # A tensor is its name and its array.
    "builtins.bytes": lambda: b"",
    "builtins.eval": _evaluate,
    "_codecs.encode": lambda text, _: text,
}


def _stand_in(module: str, name: str) -> Callable[..., Any]:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise TypeError("a name in it is no text")
    known = f"{module}.{name}".replace("numpy._core", "numpy.core").replace(
        "__builtin__", "builtins"
    )
    if known not in _STAND_INS:
        raise Refusal(
            f"asks for {known:.80}, which is no part of an array, and phijax runs no code"
        )
    return _STAND_INS[known]


def _filled(target: dict[Any, Any], items: list[Any]) -> dict[Any, Any]:
    if not all(isinstance(key, str | int) for key in items[::2]):
        raise Refusal("has a key that is neither text nor an integer")
    target.update(zip(items[::2], items[1::2], strict=True))
    return target


def _unpickle(data: Any) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    room = len(data)  # Many arrays could be made of the same bytes.

    def pop(count: int | None = None) -> list[Any]:
        start = marks.pop() if count is None else len(stack) - count
        items, stack[start:] = stack[start:], []
        return items

    for opcode, argument, _ in pickletools.genops(data):
        match name := opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                marks.append(len(stack))
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop(int(name[5:]) if name[5:] else None)))
            case "APPEND" | "APPENDS":
                items = pop(1 if name == "APPEND" else None)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = pop(2 if name == "SETITEM" else None)
                _filled(stack[-1], items)
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_stand_in(*(argument.split(" ", 1) if argument else pop(2))))
            case "REDUCE":
                function, arguments = pop(2)
                stack.append(function(*arguments))
            case "BUILD":
                state = stack.pop()
                stack[-1].fill(state)
                if (room := room - getattr(stack[-1].value, "nbytes", 0)) < 0:
                    raise Refusal("is damaged: its arrays are larger than the file")
            case _ if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case _ if re.search("INT|LONG[14]|FLOAT|STRING|UNICODE|BYTES", name):
                stack.append(argument)
            case _:
                raise ValueError(f"it has the instruction {name}")
    return stack[-1]


def _with_arrays(saved: Any, name: str, done: dict[int, Any], depth: int) -> Any:
    """`done` keeps a part that is mentioned many times from being made many times."""
    if depth > DEEPEST_NESTING:
        raise Refusal(f"nests its contents more than {DEEPEST_NESTING} deep")
    if id(saved) in done:
        return done[id(saved)]
    result: Any
    if isinstance(saved, dict):
        result = {key: _with_arrays(x, str(key), done, depth + 1) for key, x in saved.items()}
    elif isinstance(saved, list | tuple):
        result = type(saved)(_with_arrays(x, name, done, depth + 1) for x in saved)
    elif isinstance(saved, _Built):
        result, saved.value = _on_device(name, saved.value), None
    elif callable(saved):
        raise TypeError(f"{name} is a function")
    else:
        return saved
    done[id(saved)] = result
    return result


def _on_device(name: str, value: Any) -> jax.Array:
    array = np.asarray(value, value.dtype.newbyteorder("="))
    if array.dtype == np.uint16:  # how Paddle stores bfloat16
        array = array.view(jnp.bfloat16)
    return jnp.array(narrow(name, array))
