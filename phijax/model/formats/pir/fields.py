"""Checked access to the JSON of a PIR graph: its fields, attributes and types."""

import functools
import re
from typing import Any, TypeVar

from phijax.core.dtypes import NumpyDtype
from phijax.model.formats.statements.assembly import tensor_spec
from phijax.model.formats.storage import schema
from phijax.model.ir.errors import Malformed, Refusal, decoding, expect, wrong_value
from phijax.model.ir.graph import TensorSpec, Value

T = TypeVar("T")
Json = dict[str, Any]

_DTYPES = {dtype.name: dtype for dtype in schema.DTYPES.values()}
_TYPE_NAMES = {"bf": "bfloat", "f": "float", "i": "int", "ui": "uint", "c": "complex"}


def field(parent: Any, key: str | int, kind: type[T]) -> T:
    """A member of an object, or an item of an array, provided that it has this type."""
    try:
        value = parent[key]
    except (LookupError, TypeError):
        raise Malformed(f"it lacks {_described(key)}") from None
    if not isinstance(value, kind):
        raise wrong_value(_described(key), value)
    return value


def _described(key: str | int) -> str:
    return repr(key) if isinstance(key, str) else f"item {key} of an array"


def attribute(encoded: Json, is_item: bool = False) -> Any:
    """JSON tools write 1.0 as 1 and round large integers, so the declared type decides."""
    data = encoded.get("D")
    match field(encoded, "#", str).partition(".a_")[2], data:
        case ("i32" | "i64" | "index", _):
            encoded["D"] = _integer(data)
        case ("bool", int()) | ("str", str()):
            pass
        case ("array", list()) if not is_item:
            return [attribute(expect(item, dict, "an attribute"), True) for item in data]
        case ("f32" | "f64", _):
            return _float(encoded.get("VD", data))
        case ("intarray", list()) if not is_item:
            encoded["D"] = [_integer(item) for item in data]
        case ("c64" | "c128", [real, imag]) | ("scalar", [_, real, imag]):
            return complex(_float(real), _float(imag))
        case ("scalar", [_, int() | float() as number]):
            return number
        case ("dtype", str()):
            return None if data.startswith("Undefined") else _dtype(data)
        case ("bool" | "str" | "c64" | "c128" | "scalar" | "dtype" as kind, _):
            raise wrong_value(f"an attribute of the type {kind}", data)
        case (kind, _):  # such as a place, which no op computes with
            return data if isinstance(data, str) else f"<{kind}>"
    return encoded["D"]


def _integer(number: Any) -> int:
    if isinstance(number, int) or (isinstance(number, float) and number.is_integer()):
        return max(-(2**63), min(int(number), 2**63 - 1))
    raise wrong_value("an integer", number)


def _float(number: Any) -> float:
    if isinstance(number, float):
        return number
    with decoding(OverflowError, TypeError, ValueError):
        return float(number)


def _dtype(name: str) -> NumpyDtype:
    if name not in _DTYPES:
        raise Refusal(f"has tensors of the type {name:.40}, which phijax does not read")
    return _DTYPES[name]


@functools.lru_cache(maxsize=64)
def _dtype_name(element: str) -> str:
    short = element.partition(".t_")[2]
    return re.sub(r"^(bf|f|i|ui|c)(?=\d+$)", lambda match: _TYPE_NAMES[match[0]], short)


def kind_of(value: Json) -> str:
    """Such as `dtensor` for a dense tensor, or `vec` for a list of tensors."""
    return field(field(value, "TT", dict), "#", str).partition(".t_")[2]


def _declaration(value: Json) -> tuple[str, Any]:
    declared = field(value["TT"], "D", list)
    return _dtype_name(field(field(declared, 0, dict), "#", str)), field(declared, 1, object)


def spec_of(name: str, value: Json) -> TensorSpec:
    if kind_of(value) != "dtensor":
        raise Refusal(f"has {name} as {value['TT']['#']}, where phijax takes only dense tensors")
    dtype, sizes = _declaration(value)
    return tensor_spec(name, expect(sizes, list, "a shape"), _dtype(dtype))


def value_of(name: str, value: Json) -> Value:
    """It has a type if it is a dense tensor of a known rank and dtype, as not all are."""
    if kind_of(value) == "dtensor":
        dtype, sizes = _declaration(value)
        if dtype in _DTYPES and isinstance(sizes, list):
            return tensor_spec(name, sizes, _DTYPES[dtype]).as_value()
    return Value(name)


def stop_gradient_flags(op: Json) -> list[bool]:
    """One for each result, or none where the graph was written without them."""
    for item in expect(op.get("OA", []), list, "'OA'"):
        if field(item, "N", str) == "stop_gradient":
            flags = field(field(item, "AT", dict), "D", list)
            return [bool(field(flag, "D", int)) for flag in flags]
    return []
