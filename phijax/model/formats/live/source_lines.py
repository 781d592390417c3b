"""Short accounts of what went wrong in a layer, with the line of the user's code."""

import linecache
import re
import textwrap
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.jit.dy2static.error import ERROR_DATA
from paddle.jit.dy2static.origin_info import global_origin_info_map

from phijax.model.formats.pir.document import blocks_of

_LIBRARIES = {Path(paddle.__file__).parent, Path(np.__file__).parent, Path(__file__).parents[3]}
_STANDARD_LIBRARY = Path(textwrap.__file__).parent
_LINE = "struct_name"  # Paddle writes only the attributes that it knows.
_FRAME = re.compile(r'File "(.*)", line (\d+)')
# Where an error of Paddle's C++ starts to say what happened, and where it stops.
_PREAMBLE, _SEQUEL = (
    re.compile(r"(?s).*Error Message Summary:\s*-+"),
    re.compile(r"\[Hint|\(at \S+:\d+\)"),
)


def account_of(error: BaseException) -> str:
    """Its type and message in a line or two, and where the layer raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    if original := getattr(error, ERROR_DATA, None):  # Paddle has made a new error of it.
        error, frames = original.error_value, original.origin_traceback
    message = _SEQUEL.split(_PREAMBLE.sub("", str(error)))[0].strip().partition("\n")[0]
    line = _users_line((frame.filename, frame.lineno or 0) for frame in frames)
    return f"{type(error).__name__}: {textwrap.shorten(message, 300)}{line}"


def note_lines(block: Any) -> None:
    """Paddle writes no stack of calls into its JSON, so each op gets its line as an attribute."""
    for op in block.ops:
        if op.name().startswith("pd_op."):
            stack = op.callstack if op.has_attr("op_callstack") else ()
            frames = filter(None, map(_FRAME.search, stack))
            op.set_str_attr(_LINE, _users_line((x[1], int(x[2])) for x in frames))
        for inner in op.blocks():
            note_lines(inner)


def line_that_made(name: str, document: Any) -> str:
    """For a value, such as `%12`, of a program whose lines were noted."""
    for op in _ops(document["program"]):
        if op["#"] != "p" and any(name == f"%{x['%']}" for x in op["O"]):
            return "".join(x["AT"]["D"] for x in op["A"] if x["N"] == _LINE)
    return ""


def _ops(owner: Any) -> Iterator[Any]:
    for op in (op for block in blocks_of(owner) for op in block["ops"]):
        yield op
        yield from _ops(op)


def _users_line(frames: Iterable[tuple[str, int]]) -> str:
    """The innermost, as a traceback shows it, on lines of its own."""
    for file, number in reversed(list(frames)):
        if origin := global_origin_info_map.get((file, number)):  # Paddle has rewritten it.
            file, number = origin.location.filepath, origin.location.lineno
        folders = Path(file).parents
        if _LIBRARIES.isdisjoint(folders) and _STANDARD_LIBRARY not in folders[:2]:
            code = linecache.getline(file, number).strip()
            if code or not file.startswith("<decorator"):
                return f'\n  File "{file}", line {number}\n    {code}'.rstrip()
    return ""
