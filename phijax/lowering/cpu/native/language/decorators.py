"""`@kernel`, whose calls are launches, and `@routine`, which kernels share."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar, overload

import jax
import numpy as np
from jax import ShapeDtypeStruct

from phijax.core.variants import require
from phijax.lowering.cpu.native.ir.builder import Module, call, current
from phijax.lowering.cpu.native.ir.memory import Buffer, Pointer
from phijax.lowering.cpu.native.ir.values import Int, Vector, as_int, round_up
from phijax.lowering.cpu.native.jit import compiler
from phijax.lowering.cpu.native.language.tasks import Task, count_copies
from phijax.lowering.cpu.native.runtime.custom_call import call_planner
from phijax.lowering.cpu.native.runtime.ffi import Frame
from phijax.lowering.cpu.native.runtime.handlers import emit_handler
from phijax.lowering.cpu.native.runtime.launches import Code, Launch, Tensor, as_tensor, steps
from phijax.lowering.cpu.native.runtime.loading import can_run
from phijax.lowering.cpu.native.target import Target, current_target, is_chosen

P = ParamSpec("P")
R = TypeVar("R")

_WORD = np.dtype("uint32")  # of scratch. As floats, `jax.debug_nans` would find NaN in it.


Floats = Annotated[Pointer, "floats"]
"""Annotates an array of float32 or half precision, which the kernel reads or writes as float32."""


class _Signature(NamedTuple):
    """What a kernel is compiled for. Sizes are no part of it."""

    buffers: Any
    """The structure of the positional arguments."""
    types: tuple[tuple[int, Any], ...]
    """The rank and dtype of each operand, and then of each result."""
    has_scratch: bool
    parameters: Any
    """The structure of the keyword arguments that are read at run time."""
    static: tuple[tuple[str, Any], ...]


class Kernel:
    """Decorates `body(task, *operands, *results, **keywords)`, which emits the code of one task.

    An operand is a pointer of its array's dtype, None, or a tuple of those. A kernel with no
    `Buffer` among its annotations reads no shapes, and is compiled once for all ranks. A keyword
    that is annotated as `Int`, `Vector` (one float) or any tuples of `Int` is read at run time. Any
    other is static: each value is compiled apart, and its `repr` must describe it.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self._body, self.__doc__ = body, body.__doc__
        self._codes: dict[tuple[Target, _Signature], Code] = {}

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        return inspect.get_annotations(self._body, eval_str=True)

    @functools.cached_property
    def _dynamic(self) -> dict[str, bool]:
        """The keywords that are read at run time, and whether each is a float."""
        return {k: x is Vector for k, x in self._hints.items() if x is Vector or _has(x, Int)}

    @functools.cached_property
    def _reads_shapes(self) -> bool:
        return any(_has(hint, Buffer) for hint in self._hints.values())

    @overload
    def __call__(
        self, *operands: Any, out: ShapeDtypeStruct | Tensor, **keywords: Any
    ) -> Tensor: ...
    @overload
    def __call__(self, *operands: Any, out: list[Any], **keywords: Any) -> list[Any]: ...
    @overload
    def __call__(self, *operands: Any, out: R, **keywords: Any) -> R: ...
    def __call__(self, *operands: Any, out: Any, **keywords: Any) -> Any:
        """Launches the kernel from a planner or from JAX, or declines where it cannot run.

        Args:
            out: The shape and dtype of the result, or a tuple of several.
            tasks: How many tasks there are, as from `count_tasks`.
            scratch: The floats of `Task.scratch`. Where that is much beside the arrays, fewer
                threads work, or the kernel declines.
            aliases: For an operand that is updated in place, the number of its result. XLA copies
                the operand first if anything else may still read it.
        """
        return call_planner(self._launch, operands, out, **keywords)

    def _launch(
        self,
        operands: Any,
        out: Any,
        /,
        *,
        tasks: int,
        scratch: int = 0,
        aliases: dict[int, int] | None = None,
        **keywords: Any,
    ) -> Any:
        target = current_target()
        require(can_run() and (target.runs or is_chosen()), "llvmlite cannot run code")
        (given, buffers), (types, result_tree) = jax.tree.flatten(operands), jax.tree.flatten(out)
        arrays, results = [*map(as_tensor, given)], [Tensor(x.shape, x.dtype) for x in types]
        workers = min(max(tasks, 1), count_copies(scratch, *arrays, *results))
        require(workers > 0, "its scratch would outgrow the arrays")
        dynamic = {
            name: int(np.float32(x).view(np.int32)) if self._dynamic[name] else x
            for name in self._dynamic.keys() & keywords.keys()
            for x in [keywords.pop(name)]
        }
        numbers, parameters = jax.tree.flatten(dynamic)
        has_shapes, tensors = self._reads_shapes or target.checked, arrays + results
        kinds = tuple([(x.ndim * has_shapes, x.dtype) for x in tensors])
        signature = _Signature(
            buffers, kinds, scratch > 0, parameters, (*sorted(keywords.items()),)
        )
        code = self._codes.get((target, signature)) or self._compile(target, signature)
        numbers += [size for x in tensors for size in x.shape] if has_shapes else []
        spare = [Tensor((workers, round_up(scratch, 32)), _WORD)] if scratch else []
        numbers += [x.shape[1] for x in spare]
        steps.get().append(Launch(code, arrays, results + spare, tasks, workers, numbers, aliases))
        return jax.tree.unflatten(result_tree, results)

    def _compile(self, target: Target, signature: _Signature) -> Code:
        count = signature.buffers.num_leaves
        counts = count, len(signature.types) - count + signature.has_scratch
        task = functools.partial(self._emit, signature)
        define = functools.partial(emit_handler, counts=counts, body=task)
        name = compiler.symbol_for(self._body, target, define, signature)
        compiler.build(name, target, define)
        self._codes[target, signature] = code = Code(name, compiler.address_of(f"{name}_task"))
        return code

    def _emit(self, signature: _Signature, frame: Frame, number: Int, thread: Int) -> None:
        addresses = [
            frame.next_address() for _ in range(len(signature.types) + signature.has_scratch)
        ]
        numbers = [frame.next_number() for _ in range(signature.parameters.num_leaves)]
        keywords = jax.tree.unflatten(signature.parameters, numbers)
        keywords |= {
            k: x.to_vector("int32").view("float32") for k, x in keywords.items() if self._dynamic[k]
        }
        arrays = [
            Buffer(address, [frame.next_number() for _ in range(rank)], dtype.name)
            for address, (rank, dtype) in zip(addresses, signature.types, strict=False)
        ]
        scratch = Pointer(["null"] * len(arrays[0].parts))
        if signature.has_scratch:
            size = frame.next_number()
            scratch = (Buffer(addresses[-1], [thread + 1, size]) + thread * size).limited(size)
        count = signature.buffers.num_leaves
        operands = jax.tree.unflatten(signature.buffers, arrays[:count])
        task = Task(number, frame.tasks, scratch)
        call = inspect.signature(self._body).bind_partial(task, *operands, *arrays[count:])
        for name, x in call.arguments.items():
            if _has(self._hints.get(name), Floats):
                call.arguments[name] = jax.tree.map(Pointer.widened, x)
        self._body(*call.args, **keywords, **dict(signature.static))


kernel = Kernel


def _has(hint: Any, kind: Any) -> bool:
    """Whether an annotation is `kind`, or a union, tuple or named tuple with it inside."""
    is_named_tuple = isinstance(hint, type) and hasattr(hint, "_fields")
    fields = typing.get_type_hints(hint).values() if is_named_tuple else ()
    return hint is kind or any(_has(x, kind) for x in (*typing.get_args(hint), *fields))


def routine(body: Callable[P, None]) -> Callable[P, None]:
    """Makes a part of a kernel a function of its own, compiled once for all that call it.

    Positional arguments are passed at run time: pointers, integers, None, and tuples of those.
    Keywords are static.
    """

    @functools.wraps(body)
    def emit_call(*args: P.args, **kwargs: P.kwargs) -> None:
        caller, (leaves, structure) = current(), jax.tree.flatten(args)
        target = caller.module.target
        kinds = [(x.dtype, x.lanes) if isinstance(x, Pointer) else None for x in leaves]
        typed = [("ptr", caller.fault)]
        for x in leaves:
            is_pointer = isinstance(x, Pointer)
            typed += [("ptr", p) for p in x.parts] if is_pointer else [("i64", as_int(x).name)]

        def define(module: Module, name: str) -> None:
            with module.function(name, [type for type, _ in typed]) as arguments:
                names = iter(arguments)
                current().fault = next(names)
                values = [
                    x.at([next(names) for _ in x.parts]) if own else Int(next(names))
                    for x, own in zip(leaves, kinds, strict=True)
                ]
                body(*jax.tree.unflatten(structure, values), **kwargs)

        name = compiler.symbol_for(body, target, define, structure, kinds, sorted(kwargs.items()))
        compiler.build(name, target, define)
        caller.module.needs.append(name)
        call("void", name, *typed)

    return emit_call
