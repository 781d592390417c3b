"""Weights that are levels: floats in a model, where they can be tuned, and int8 in its file.

Paddle reads a PIR graph's weights only in their declared dtypes. So in the file, each is followed
by a cast, which is marked as ours.
"""

import itertools
import json
from collections.abc import Collection

from phijax.model.formats.pir.fields import Json, field, numbers_in

_CAST = [
    {"AT": {"#": "1.a_dtype", "D": "float32"}, "N": "dtype"},
    {"AT": {"#": "0.a_str", "D": "/Levels/"}, "N": "struct_name"},
]


def with_int8(source: bytes, names: Collection[str]) -> bytes:
    document, ops = json.loads(source), []
    numbers = itertools.count(max(numbers_in(document["program"])) + 1)
    block = document["program"]["regions"][0]["blocks"][0]
    for op in block["ops"]:
        ops.append(op)
        if op["#"] == "p" and op["A"][3] in names:
            floats, type = op["O"], op["O"]["TT"]
            op["O"] = {"%": next(numbers), "TT": type | {"D": [{"#": "0.t_i8"}, *type["D"][1:]]}}
            ops.append(
                {"#": "1.cast", "A": _CAST, "I": [{"%": op["O"]["%"]}], "O": [floats], "OA": []}
            )
    block["ops"] = ops
    return json.dumps(document, separators=(",", ":")).encode()


def declare_floats(ops: list[Json]) -> None:
    """Undoes `with_int8`."""
    for i in reversed(range(1, len(ops))):
        if (
            isinstance(ops[i], dict)
            and ops[i].get("A") == _CAST
            and field(ops[i - 1], "#", str) == "p"
        ):
            ops[i - 1]["O"] = field(field(ops.pop(i), "O", list), 0, dict)
