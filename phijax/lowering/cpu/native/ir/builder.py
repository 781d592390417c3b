"""Collects LLVM IR as text, which is ten times quicker than llvmlite's objects for it."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

from phijax.core.contexts import setting
from phijax.lowering.cpu.native.target import Target

Typed = tuple[str, str]
"""An operand's type and its name."""

OUT_OF_BOUNDS, NAN_LEVEL = 1, 2


class Module:
    """The functions of one object file."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.definitions: dict[str, str] = {}
        self.declarations: dict[str, str] = {}
        self.needs: list[str] = []
        """The other object files that this one calls into."""

    @contextlib.contextmanager
    def function(
        self, name: str, types: Sequence[str], result: str = "void"
    ) -> Iterator[list[str]]:
        """Defines a function of what is emitted within, and gives the names of its arguments."""
        function, names = Function(self), [f"%a{i}" for i in range(len(types))]
        with setting(_current, function):
            yield names
            for finish in function.at_exit:
                finish()
        arguments = ", ".join(map(" ".join, zip(types, names, strict=True)))
        head = f"define {result} @{name}({arguments}) nounwind {{"
        end = ["ret void"] if result == "void" else []
        self.definitions[name] = "\n".join([head, *function.entry, *function.lines, *end, "}"])

    def __str__(self) -> str:
        return "\n".join((self.declarations | self.definitions).values())


class Function:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.width = module.target.width
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.numbers = itertools.count()
        self.fault = "null"
        """Where it records what went wrong: `OUT_OF_BOUNDS` or `NAN_LEVEL`."""
        self.at_exit: list[Callable[[], None]] = []
        self.level_bits = ""
        """The variable that gathers the bits of all levels, if it stores any."""


_current: ContextVar[Function] = ContextVar("function")
current = _current.get


def emit(instruction: str) -> str:
    """Appends an instruction, and gives the name of its value."""
    function = current()
    name = f"%v{next(function.numbers)}"
    function.lines.append(f"{name} = {instruction}")
    return name


def statement(instruction: str) -> None:
    current().lines.append(instruction)


def new_label() -> str:
    return f"b{next(current().numbers)}"


def stack_slot(type: str) -> str:
    function = current()
    name = f"%s{next(function.numbers)}"
    function.entry.append(f"{name} = alloca {type}")
    return name


def call(result: str, name: str, *arguments: Typed) -> str:
    """Calls an intrinsic, or a function of another object file or of the C library."""
    types = ", ".join(type for type, _ in arguments)
    current().module.declarations[name] = f"declare {result} @{name}({types}) nounwind"
    instruction = f"call {result} @{name}({', '.join(map(' '.join, arguments))})"
    if result != "void":
        return emit(instruction)
    statement(instruction)
    return ""
