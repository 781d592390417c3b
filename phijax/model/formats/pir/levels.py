"""Weights that are levels: floats in a model, where they can be tuned, and int8 in its file.

Paddle reads a PIR graph's weights only in their declared dtypes. So in the file, each is followed
by a cast, which is marked as ours.
"""

from collections.abc import Collection

from phijax.model.formats.pir.document import Document
from phijax.model.formats.pir.fields import Json, field

_CAST = [
    {"AT": {"#": "1.a_dtype", "D": "float32"}, "N": "dtype"},
    {"AT": {"#": "0.a_str", "D": "/Levels/"}, "N": "struct_name"},
]


def with_int8(source: bytes, names: Collection[str]) -> bytes:
    document = Document(source)
    for i, op in reversed([*enumerate(document.ops)]):
        if op["#"] == "p" and op["A"][3] in names:
            floats, type = op["O"], op["O"]["TT"]
            op["O"] = document.new_value(type | {"D": [{"#": "0.t_i8"}, *type["D"][1:]]})
            cast = {"#": "1.cast", "A": _CAST, "I": [{"%": op["O"]["%"]}], "O": [floats], "OA": []}
            document.ops.insert(i + 1, cast)
    return bytes(document)


def declare_floats(ops: list[Json]) -> None:
    """Undoes `with_int8`."""
    for i in reversed(range(1, len(ops))):
        is_ours = isinstance(ops[i], dict) and ops[i].get("A") == _CAST
        if is_ours and field(ops[i - 1], "#", str) == "p":
            ops[i - 1]["O"] = field(field(ops.pop(i), "O", list), 0, dict)
