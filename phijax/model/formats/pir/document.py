"""The JSON of a PIR graph that is known to be sound, for those who edit it."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from phijax.model.formats.pir.fields import Json


class Document:
    """`ops` are those of its outermost block."""

    def __init__(self, source: bytes) -> None:
        self._root = json.loads(source)
        self.ops: list[Json] = next(blocks_of(self._root["program"]))["ops"]
        self._numbers = itertools.count(max(numbers_in(self._root["program"])) + 1)

    def new_value(self, type: Json) -> Json:
        return {"%": next(self._numbers), "TT": type}

    def __bytes__(self) -> bytes:
        return encode(self._root)


def encode(document: Json) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def blocks_of(owner: Json) -> Iterator[Json]:
    return (block for region in owner.get("regions", ()) for block in region["blocks"])


def results_of(op: Json) -> list[Json]:
    return op["O"] if isinstance(op["O"], list) else [op["O"]]


def numbers_in(part: Any) -> Iterator[int]:
    """Those of all the values that this part of a document mentions."""
    if isinstance(part, dict):
        yield from [part["%"]] if "%" in part else numbers_in(list(part.values()))
    elif isinstance(part, list):
        for item in part:
            yield from numbers_in(item)
