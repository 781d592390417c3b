"""The functions that XLA calls. All but a kernel's handler are compiled once, as the runtime."""

from collections.abc import Callable
from typing import Any

from phijax.definitions.storage import NAN_IN_BYTES
from phijax.lowering.cpu.native.ir.builder import (
    NAN_LEVEL,
    OUT_OF_BOUNDS,
    Module,
    current,
    statement,
)
from phijax.lowering.cpu.native.ir.control import Var, loop, loop_while, when
from phijax.lowering.cpu.native.ir.memory import CHECK
from phijax.lowering.cpu.native.ir.values import Int, maximum, select
from phijax.lowering.cpu.native.runtime import ffi
from phijax.lowering.cpu.native.runtime.addresses import address_of, call_c, read, structure, write
from phijax.lowering.cpu.native.runtime.pages import ask_for_huge_pages
from phijax.lowering.cpu.native.runtime.threads import emit_threads

_MESSAGES = {
    OUT_OF_BOUNDS: "phijax: a native kernel read or wrote out of bounds",
    NAN_LEVEL: f"phijax: {NAN_IN_BYTES}. To get NaN, call the model outside jax.jit, "
    "or under px.lowering.use('xla')",
}


def emit_handler(
    module: Module, name: str, counts: tuple[int, int], body: Callable[[ffi.Frame, Int, Int], None]
) -> None:
    """For so many operands and results. `body` emits a task, given its number and thread."""
    with module.function(f"{name}_task", [*["i64"] * 4, "ptr"]) as arguments:
        parameters, bases, task, thread, current().fault = arguments
        body(ffi.Frame(Int(parameters), Int(bases)), Int(task), Int(thread))
    with module.function(name, ["i64"], "i64") as (frame,):
        given = Int(frame), address_of(f"@{name}_task"), structure(*[0] * sum(counts))
        statement(f"ret i64 {call_c('phijax_dispatch', *given, *counts).name}")


def emit_runtime(module: Module, name: str) -> None:
    """`name` becomes the executor's handler."""
    module.definitions["data"] = "@nowhere = internal global [256 x i8] zeroinitializer, align 64"
    for fault, text in _MESSAGES.items():
        module.definitions[text] = (
            f'@message{fault} = internal constant [{len(text) + 1} x i8] c"{text}\\00"'
        )
    emit_threads(module)
    functions: Any = (CHECK, _check, 5), ("phijax_dispatch", _dispatch, 5), (name, _execute, 1)
    for symbol, function, count in functions:
        with module.function(symbol, ["i64"] * count, "i64") as arguments:
            statement(f"ret i64 {function(*map(Int, arguments)).name}")


def _check(address: Int, start: Int, end: Int, fault: Int, size: Int) -> Int:
    is_outside = (size > 0) & ((address < start) | (address + size > end))
    with when(is_outside):
        write(fault, OUT_OF_BOUNDS)
    return select(is_outside, address_of("@nowhere"), address)


def _dispatch(frame: Int, body: Int, bases: Int, operands: Int, results: Int) -> Int:
    """Runs one launch on XLA's buffers, whose addresses it writes to `bases`."""
    faults = Var(0)
    with when(~ffi.answers_query(frame)):
        for i in loop(operands):
            write(bases + 8 * i, ffi.data_of(frame, "args", i))
        for i in loop(results):
            write(bases + 8 * (operands + i), ffi.data_of(frame, "rets", i))
        parameters = ffi.parameters_of(frame)
        ask_for_huge_pages(read(bases + 8 * operands), read(parameters + 8 * ffi.Frame.BYTES))
        faults.value = call_c("phijax_run", frame, body, parameters, bases)
    return _error_for(frame, faults.value)


def _execute(frame: Int) -> Int:
    """Runs a table of launches: for each its task, its count of parameters, and those; then a 0.

    The operand is the address of a mailbox, which holds that of the table, a count, and the bases.
    So many of those are to be the call's own results, and hold their sizes until then.
    """
    faults = Var(0)
    with when(~ffi.answers_query(frame)):
        mailbox = read(ffi.data_of(frame, "args", 0))
        entry, bases = Var(read(mailbox)), mailbox + 16
        for i in loop(read(mailbox + 8)):
            ask_for_huge_pages(result := ffi.data_of(frame, "rets", i), read(bases + 8 * i))
            write(bases + 8 * i, result)
        for _ in loop_while(lambda: read(entry.value).differs(0)):
            body, parameters = read(entry.value), entry.value + 16
            fault = call_c("phijax_run", frame, body, parameters, bases)
            faults.value = maximum(faults.value, fault)
            entry.value = parameters + 8 * read(entry.value + 8)
    return _error_for(frame, faults.value)


def _error_for(frame: Int, faults: Int) -> Int:
    error = Var(0)
    with when(faults > 0):
        texts = [address_of(f"@message{fault}") for fault in (NAN_LEVEL, OUT_OF_BOUNDS)]
        text = select(faults.equals(NAN_LEVEL), *texts)
        error.value = ffi.call_api(frame, "Error_Create", text, ffi.INTERNAL_ERROR)
    return error.value
