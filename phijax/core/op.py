"""The decorators that turn a plain definition into an op."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack, overload

import jax
import jax.numpy as jnp

from phijax.core.argument_mistakes import finish_op_error, with_position_checks
from phijax.core.autodiff import with_derivative_check, with_gradient, with_recomputation
from phijax.core.binding import kinds_of, lay_out, read_attributes, read_operands
from phijax.core.conversion import unboxed
from phijax.core.debugging import as_one_step
from phijax.core.dispatch_cache import with_dispatch_cache
from phijax.core.dtypes import Kind
from phijax.core.eager_kernel import EagerOp, as_eager_kernel, expanded_size
from phijax.core.errors import error_context
from phijax.core.promotion import Promotion, by_name, call_promoted
from phijax.core.randomness import Draws, with_key
from phijax.core.registry import LayoutRule, OpRecord, Overloads, register
from phijax.core.running import OverflowPrograms, Plan, screened, unless_plain
from phijax.core.sharding import with_any_sharding
from phijax.core.size_arithmetic import SizeRule
from phijax.core.strict_modes import without_strict_modes
from phijax.core.symbols import refusal_for, refusing_symbols, symbols_in
from phijax.core.value_checks import Outcome, collected, name_faults, outcome_of
from phijax.core.width import Overflow, Widening, compute_wide, widenings

P = ParamSpec("P")
R = TypeVar("R")


class Traits(TypedDict, total=False):
    """The options of every op. `registry.OpRecord` says what they mean.

    Attributes:
        draws: Makes it a random op, which is found a `key` where the caller has none.
        mistaken_for: For an optional tensor, the later parameter that a caller who passes a number
            in its place has in mind. Such a call is refused.
    """

    draws: Draws | None
    layout: LayoutRule | None
    overloads: Overloads
    mistaken_for: dict[str, str]


class Options(Traits, total=False):
    """The options of an op that is one jitted program.

    Attributes:
        to_float: Whether bools and integers become float32.
        keeps_half: Whether half precision reaches the body as it is, for a kernel that widens it.
        unrounded: The fields of its named tuple that stay float32 when the operands have half
            precision, as a master weight and statistics do.
        overflow: Says that integer results can outgrow the operands' dtype: see `core.width`.
        via_float64: Says that the body turns integers into `float`, which must hold their digits.
        on_sizes: A rule from `core.size_arithmetic`, for an op with which graphs compute shapes.
        grad: Its gradient kernel, if JAX is not to derive one. The kernel's parameters name what
            it saves: arguments, `out` or the fields of a named tuple, and whatever the body gave
            to `save_for_gradient`. One more gets the cotangent. Of several results, each has its
            own, `<field>_grad`, and JAX derives those whose cotangent the kernel does not take.
        recomputes: Whether the backward pass starts anew from the operands. Left to itself, JAX
            saves each mask and factor, which outside one fused program costs an array apiece.
        expands_to: The attribute that has the shape of a result far larger than the operands.
        untraced: Whether the body needs no JAX and checks no values, if its arrays are float32.
            It then takes abstract arrays, and new shapes are planned with no tracing.
        wrt: The operands whose gradients the kernel returns, by default `x`.
    """

    to_float: bool
    keeps_half: bool
    unrounded: tuple[str, ...]
    overflow: Overflow
    via_float64: bool
    on_sizes: SizeRule
    grad: Callable[..., Any] | None
    recomputes: bool
    expands_to: str
    untraced: bool
    wrt: tuple[str, ...]


@overload
def op(definition: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def op(
    *, takes: Kind | None = ..., broadcast: bool = ..., **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def op(definition: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Makes a jitted op of a definition whose parameters are annotated from `core.parameters`.

    Args:
        definition: The op's checks and mathematics.
        takes: The dtypes allowed for its `Operand` parameters, which then reach it in one dtype.
            Half precision reaches it as float32, and the results are rounded back.
        broadcast: Whether the `Operand` parameters must have shapes that broadcast.
        options: See `Options`.
    """
    if definition is None:
        return functools.partial(op, **options)
    traits = {name: options.pop(name) for name in Traits.__annotations__ if name in options}
    overloads = traits["overloads"] = dict(traits.get("overloads", {}))
    is_pointwise = traits.get("layout") == "pointwise"
    function = _jitted(definition, overloads, is_pointwise=is_pointwise, **options)
    shared = {name: options[name] for name in ("grad", "untraced") if name in options}
    return _declare(function, definition, **shared, **traits)


def elementwise(
    takes: Kind, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`op` for a function whose operands are promoted and broadcast. Its layout is pointwise."""
    options.setdefault("layout", "pointwise")
    return op(takes=takes, broadcast=True, **options)


@overload
def host_op(definition: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def host_op(
    *, data_dependent: bool | str = ..., **traits: Unpack[Traits]
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def host_op(definition: Callable[..., Any] | None = None, /, **traits: Any) -> Any:
    """Declares an op that is a plain Python function, with any annotations and no program.

    It reads its own arguments, and may look at concrete values before it calls other ops.

    Args:
        data_dependent: See `OpRecord`.
        traits: See `Traits`.
    """
    if definition is None:
        return functools.partial(host_op, **traits)

    lenient = as_one_step(definition.__name__, without_strict_modes(definition))

    @functools.wraps(definition)
    def call(*args: Any, **kwargs: Any) -> Any:
        faults = collected()
        start = len(faults) if faults else 0
        try:
            results = lenient(*args, **kwargs)
        except Exception as error:
            failure = refusal_for(error, _arguments(definition, args, kwargs)) or error
            finish_op_error(failure, definition, args, kwargs)
            if failure is error:
                raise
            raise failure from error
        if faults:
            name_faults(faults, start, definition.__name__)
        return results

    return _declare(call, definition, **traits)


def _arguments(definition: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, Any]:
    """By name. A call that does not fit the signature has none."""
    try:
        return inspect.signature(definition).bind(*args, **kwargs).arguments
    except TypeError:
        return {}


def _declare(function: Callable[..., Any], definition: Callable[..., Any], **traits: Any) -> Any:
    if traits.get("draws"):
        function = with_key(function, traits["draws"])
    if mistaken_for := traits.pop("mistaken_for", None):
        function = with_position_checks(function, mistaken_for)
    register(function, OpRecord(definition, **traits))
    return function


def _jitted(
    definition: Callable[..., Any],
    overloads: Overloads,
    *,
    is_pointwise: bool,
    takes: Kind | None = None,
    to_float: bool = False,
    broadcast: bool = False,
    keeps_half: bool = False,
    unrounded: tuple[str, ...] = (),
    overflow: Overflow | None = None,
    via_float64: bool = False,
    on_sizes: SizeRule | None = None,
    grad: Callable[..., Any] | None = None,
    recomputes: bool = False,
    expands_to: str = "",
    untraced: bool = False,
    wrt: tuple[str, ...] = ("x",),
) -> Any:
    name = definition.__name__
    promotion = Promotion(takes, to_float, broadcast, unrounded, keeps_half)

    @functools.lru_cache(maxsize=4096)
    def program_for(widening: Widening | None, screens: bool, /, **attributes: Any) -> EagerOp:
        attributes = widening.attributes(attributes) if widening else attributes
        kinds = {key: kind for key, (kind, _) in kinds_of(definition).items()}
        names = [key for key in kinds if key not in attributes]

        def body(operands: dict[str, Any]) -> Outcome:
            return outcome_of(lambda: definition(**operands, **attributes), by_name(operands))

        def compute(operands: dict[str, Any]) -> Outcome:
            if grad is None and symbols_in(operands):
                return with_derivative_check(body, name, operands, attributes)
            if grad is None:
                return body(operands)
            return with_gradient(body, grad, wrt, operands, attributes)

        def promote_and_compute(operands: dict[str, Any]) -> Outcome:
            outcome = call_promoted(compute, promotion, kinds, operands, attributes.get("dtype"))
            return dataclasses.replace(outcome, saved={})

        promoted = with_recomputation(promote_and_compute) if recomputes else promote_and_compute

        def at_its_width(operands: dict[str, Any]) -> Outcome:
            if widening is None:
                return promoted(operands)
            return compute_wide(promoted, widening, operands)

        @without_strict_modes
        def program(*arrays: Any) -> Any:
            # Under jax.disable_jit, NumPy arrays get this far.
            operands = dict(zip(names, jax.tree.map(jnp.asarray, unboxed(arrays)), strict=True))
            with error_context(name), refusing_symbols(operands | attributes):
                outcome = with_any_sharding(at_its_width, operands)
            return screened(outcome) if screens else unless_plain(outcome)

        program.__name__ = name  # for jaxprs and profiles

        def plan(*arrays: Any) -> Any:
            with error_context(name):
                return definition(**dict(zip(names, arrays, strict=True)), **attributes)

        size = expanded_size(attributes.get(expands_to))
        jitted = jax.jit(as_one_step(name, program))
        return EagerOp(jitted, is_pointwise, plan if untraced and not widening else None, size)

    @without_strict_modes
    def plan_call(*args: Any, **kwargs: Any) -> Plan:
        layout = lay_out(definition, len(args), *kwargs)
        values = (*args, *kwargs.values(), *layout.defaults)
        with error_context(name):
            attributes = read_attributes(layout.attributes, values)
            operands = read_operands(layout.operands, values, attributes.get("dtype"))
        traced = eager = None
        if not to_float:
            kinds = {slot.name: slot.kind for slot in layout.operands}
            named = dict(zip(kinds, operands, strict=True))
            traced, eager = widenings(kinds, named, attributes, overflow, via_float64)
        own, checked = program_for(traced, False, **attributes), None
        program = as_eager_kernel(own)
        if eager != traced:
            screening, reporting = (program_for(eager, x, **attributes) for x in (True, False))
            checked = OverflowPrograms(as_eager_kernel(screening), reporting.program)
        return Plan(name, program, checked, operands, layout, attributes.get("place"))

    return with_dispatch_cache(definition, plan_call, on_sizes, overloads)
