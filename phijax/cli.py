"""The `phijax` command."""

import argparse
import collections
import fnmatch
import json
import math
import os
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import jax
import numpy as np

from phijax import __version__, ops
from phijax.core.dtypes import HostArray, NumpyDtype, canonical
from phijax.model import ModelError, TensorSpec, load
from phijax.model.errors import decoding, reading
from phijax.model.graph_breaks import graph_breaks
from phijax.model.io.atomic import replace_file
from phijax.model.loading import load_graph
from phijax.model.runtime import helpers

_MODEL_HELP = "a model's folder, prefix, graph file or weights file"


class _Failure(Exception):
    """What the user asked for cannot be done. A bug of ours keeps its traceback instead."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    try:
        arguments.pop("command")(**arguments)
    except BrokenPipeError:  # as in `phijax ops | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (_Failure, MemoryError, ModelError, OSError) as error:
        print("phijax:", _printable(" ".join(str(error).splitlines())), file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="phijax", description="Paddle's models and ops, on JAX.")
    parser.add_argument("--version", action="version", version=f"phijax {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("inspect", help="describe a model; its weights are not read")
    command.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    command.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    command.set_defaults(command=_inspect)

    command = commands.add_parser("run", help="run a model on .npy files")
    command.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    command.add_argument(
        "--input",
        dest="inputs",
        action="append",
        default=[],
        metavar="NAME=FILE.npy",
        help="one for each input",
    )
    command.add_argument("--output", type=Path, metavar="FILE.npz", help="for the outputs, by name")
    command.set_defaults(command=_run)

    command = commands.add_parser("ops", help="list the ops")
    command.add_argument(
        "pattern", nargs="?", default="", metavar="PATTERN", help="a part of a name, or a wildcard"
    )
    command.set_defaults(command=_list_ops)
    return parser


def _inspect(model: str, as_json: bool) -> None:
    graph, path = load_graph(model)
    parameters = [spec for spec in graph.weights if spec.name in graph.trainable]
    buffers = [spec for spec in graph.weights if spec.name not in graph.trainable]
    counts = collections.Counter(
        node.op for node in graph.body.walk() if node.op not in helpers.__all__
    )
    if as_json:
        tensors = {
            "inputs": graph.inputs,
            "outputs": graph.outputs,
            "parameters": parameters,
            "buffers": buffers,
        }
        report: dict[str, Any] = {"file": str(path), "format": graph.format}
        for kind, specs in tensors.items():
            report[kind] = [spec._asdict() | {"dtype": spec.dtype.name} for spec in specs]
        report |= {"ops": dict(counts.most_common()), "unsupported": graph.unsupported}
        report["breaks"] = [found._asdict() for found in graph_breaks(graph)]
        print(json.dumps(report, indent=2))
        return
    sections = {
        "Inputs": list(map(str, graph.inputs)),
        "Outputs": list(map(str, graph.outputs)),
        "Parameters": [_totals(parameters)],
        "Buffers": [_totals(buffers)],
        "Ops": [f"{count:5} {op}" for op, count in counts.most_common()],
        "Graph breaks": list(map(str, graph_breaks(graph))),
        "Unsupported": [f"{count:5} {op}" for op, count in graph.unsupported.items()],
    }
    print(f"{path} ({graph.format})")
    for title, lines in sections.items():
        print(f"{title}:", *map(_printable, lines or ["none"]), sep="\n  ")


def _printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return text if text.isprintable() else ascii(text)


def _totals(specs: list[TensorSpec]) -> str:
    numbers = sum(math.prod(size or 0 for size in spec.shape) for spec in specs)
    return f"{numbers:,} numbers in {len(specs)} arrays"


def _run(model: str, inputs: list[str], output: Path | None) -> None:
    arrays = {}
    for given in inputs:
        name, _, file = given.partition("=")
        if not file or name in arrays:
            raise _Failure(f"--input {given}: expected NAME=FILE.npy, with each name once")
        # Mapped, so that its size is checked first.
        with reading(Path(file), "a .npy file"), decoding(OverflowError, TypeError, ValueError):
            arrays[name] = np.lib.format.open_memmap(file, mode="r")
    loaded = load(model)
    try:
        results = jax.block_until_ready(loaded(**arrays))
    except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise _Failure(error) from error
    outputs = {}
    for spec, result in zip(
        loaded.outputs, results if len(loaded.outputs) > 1 else [results], strict=True
    ):
        array = outputs[spec.name] = np.asarray(result, _stored_dtype(result.dtype, spec.dtype))
        print(_printable(str(TensorSpec(spec.name, array.shape, array.dtype))))
    if output:
        replace_file(output, lambda file: _save_arrays(file, outputs))


def _stored_dtype(computed: NumpyDtype, declared: NumpyDtype) -> NumpyDtype:
    """It undoes JAX's narrowing, but no more: Paddle declares some outputs wrongly."""
    if computed.kind == "V":  # A .npy file cannot name bfloat16.
        return np.dtype("float32")
    return declared if canonical(declared) == computed else computed


def _save_arrays(file: BinaryIO, arrays: dict[str, HostArray]) -> None:
    """`np.savez` takes names as keywords, among which are its own."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)


def _list_ops(pattern: str) -> None:
    wildcard = pattern if set(pattern) & set("*?[") else f"*{pattern}*"
    records = ops.public_ops()
    names = fnmatch.filter(records, wildcard.lower())
    if not names:
        raise _Failure(f"no op matches {pattern!r}")
    for name in names:
        print(f"{name}({', '.join(records[name].parameters)})")
