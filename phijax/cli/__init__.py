"""The `phijax` command."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from phijax.cli import bench, execute, export, listings, quantize, run
from phijax.cli.messages import Failure, printable
from phijax.core.version import VERSION
from phijax.model import ModelError
from phijax.model.quantizing import TOLERANCE

_MODEL_HELP = "a model's folder, archive, prefix, graph file or weights file"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    command = arguments.pop("command")
    if command is execute.execute:  # The program's errors are its own.
        command(**arguments)
        return 0
    try:
        command(**arguments)
    except BrokenPipeError:  # as in `phijax ops | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (Failure, MemoryError, ModelError, OSError) as error:
        print("phijax:", printable(" ".join(str(error).splitlines())), file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="phijax", description="Paddle's models and ops, on JAX.")
    parser.add_argument("--version", action="version", version=f"phijax {VERSION}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def for_model(function: Callable[..., None], help: str) -> argparse.ArgumentParser:
        command = commands.add_parser(function.__name__, help=help)
        command.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
        command.set_defaults(command=function)
        return command

    def repeated(flag: str, metavar: str, help: str) -> None:
        dest = f"{flag.removeprefix('--')}s"
        command.add_argument(
            flag, dest=dest, action="append", default=[], metavar=metavar, help=help
        )

    command = for_model(listings.inspect, "describe a model; its weights are not read")
    command.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
    command.add_argument("--values", action="store_true", help="list the intermediate values too")

    command = for_model(run.run, "run a model on .npy files")
    repeated("--input", "NAME=FILE.npy", "one for each input")
    command.add_argument("--output", type=Path, metavar="FILE.npz", help="for the outputs, by name")

    command = for_model(bench.bench, "time a model, and list its costliest nodes")
    repeated("--shape", "NAME=1,3,640,640", "for an input with free sizes, which gets random data")
    repeated("--input", "NAME=FILE.npy", "for an input whose values matter")
    command.add_argument("--seconds", type=float, default=1.0, help="how long to time (1)")
    command.add_argument("--nodes", type=int, default=10, help="how many nodes to list (10)")

    command = for_model(export.export, "write a model with its weights as serialized StableHLO")
    repeated("--shape", "NAME=n,3,640,640", "an input's sizes, as numbers or symbols")
    repeated("--constraint", "'n <= 512'", "what holds for the symbols, which each call checks")
    repeated("--platform", "NAME", "cpu, cuda, rocm or tpu; by default, this machine's")
    command.add_argument("--output", type=Path, metavar="FILE", help="by default, model.stablehlo")

    command = for_model(quantize.quantize, "write a model in int8, calibrated on .npy files")
    repeated("--input", "NAME=FILE.npy", "one for each input of each sample")
    command.add_argument("--output", required=True, metavar="PATH", help="a prefix, or a folder/")
    command.add_argument(
        "--tolerance", type=float, default=TOLERANCE, help="how far results may move (%(default)s)"
    )

    command = commands.add_parser("exec", help="run a Python program, as its paddle.inference")
    command.add_argument("-m", dest="is_module", action="store_true", help="PROGRAM is a module")
    command.add_argument(
        "program", nargs=argparse.PARSER, metavar="PROGRAM", help="a script, and its arguments"
    )
    command.set_defaults(command=execute.execute)

    command = commands.add_parser("ops", help="list the ops")
    command.add_argument(
        "pattern",
        nargs="?",
        default="",
        metavar="PATTERN",
        help="a part of a name, a wildcard, or a family such as attention",
    )
    command.set_defaults(command=listings.list_ops)
    return parser
