"""Checks of values, such as the range of an index, for code that sees only tracers.

A check of an op's own operand leaves the jitted program as static data. It is then made on the host
in each call whose operand is concrete, so that the call does not wait for its result. A check of
any other value is computed by the program, and leaves it as a `Fault`. Where the values are traced,
both kinds go to the innermost `collect_faults`. With none, they are dropped, and cost nothing.
"""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.compat import Tracer, concrete_or_error, get_opaque_trace_state, stop_gradient
from phijax.core.contexts import setting
from phijax.core.dtypes import INEXACT, HostArray
from phijax.core.errors import ArgumentValueError, ErrorTemplate, TracedValueError
from phijax.core.strict_modes import without_strict_modes

_ONE_PASS_SIZE = 1 << 14  # For large arrays, one reduction of pairs is faster than two plain ones.


@dataclasses.dataclass(frozen=True)
class Check:
    """A condition on the named operands of an op.

    Attributes:
        find: Takes the operands, as NumPy or as JAX arrays. Gives where they are bad, and the
            values to report there, of which the error names the largest. It holds no tracer.
        explain: Takes the operands on the host, and says more precisely what was expected.
    """

    # A derivative rule traces the body again, and must get equal checks with new functions.
    find: Callable[..., tuple[Any, Any]] = dataclasses.field(compare=False)
    error: ErrorTemplate
    names: tuple[str, ...]
    explain: Callable[..., str] | None = dataclasses.field(compare=False)


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Fault:
    """A check that the device makes. It is a pytree, and so can leave a jit, a branch or a loop.

    Attributes:
        failed: A bool scalar.
        witness: The offending value, a scalar with no gradient. It means nothing unless `failed`.
        error: Makes the exception of that value as a Python number. It is hashable.
    """

    failed: Any
    witness: Any
    error: Callable[[Any], Exception] = dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Outcome:
    """An op's results, with the checks that they have yet to pass and what its gradient saves."""

    results: Any
    saved: dict[str, Any]
    faults: tuple[Fault, ...]
    checks: tuple[Check, ...] = dataclasses.field(metadata={"static": True})


class _Collector(NamedTuple):
    trace: Any
    faults: list[Fault]
    checks: list[Check]
    operands: Mapping[str, Any]


_collector = contextvars.ContextVar[_Collector | None]("collector", default=None)


@contextlib.contextmanager
def _collecting(operands: Mapping[str, Any]) -> Iterator[_Collector]:
    collector = _Collector(get_opaque_trace_state(), [], [], operands)
    with setting(_collector, collector):
        yield collector


@contextlib.contextmanager
def collect_faults() -> Iterator[list[Fault]]:
    """A list that gets the checks of every op called on traced operands within.

    Ops on concrete operands still raise at once. A tracer cannot leave its trace, so the body of a
    jit, vmap, branch or loop within opens a collector of its own, and returns the faults.
    """
    with _collecting({}) as collector:
        yield collector.faults


def may_fault(function: Callable[..., Any], *types: Any) -> bool:
    """Whether some values of operands of these types would fail a check."""

    def faults_of(*operands: Array) -> list[Any]:
        with collect_faults() as faults:
            function(*operands)
        return [fault.failed for fault in faults]

    return bool(jax.eval_shape(faults_of, *types))


def already_checked() -> contextlib.AbstractContextManager[None]:
    """Drops the checks of the ops called within on traced operands, which would be repeats."""
    return setting(_collector, None)


def collected() -> list[Fault] | None:
    """The faults of the innermost collector, if it was opened at this trace level."""
    collector = _collector.get()
    return collector.faults if collector and collector.trace == get_opaque_trace_state() else None


def report_fault(failed: Any, witness: Any, error: Callable[[Any], Exception]) -> None:
    """Raises `error(witness)` if `failed` is concrete and true, and else tells the collector."""
    known = concrete(failed)
    if known is not None and not known:
        return
    if known is not None and (value := concrete(witness)) is not None:
        raise error(value.item())
    if (faults := collected()) is not None:
        faults.append(Fault(jnp.squeeze(failed), stop_gradient(jnp.squeeze(witness)), error))


def fault_where(is_bad: Array, values: Any, error: Callable[[Any], Exception]) -> Fault:
    """The fault of an elementwise condition, whose witness is the largest of the bad `values`."""
    values = stop_gradient(jnp.asarray(values))
    lowest = values.dtype.type(-np.inf if values.dtype in INEXACT else np.iinfo(values.dtype).min)
    is_bad, suspects = jnp.broadcast_arrays(is_bad, jnp.where(is_bad, values, lowest))
    if isinstance(is_bad.size, int) and is_bad.size < _ONE_PASS_SIZE:
        return Fault(is_bad.any(), suspects.max(initial=lowest), error)
    failed, witness = lax.reduce(
        (is_bad, suspects),
        (np.False_, lowest),
        lambda a, b: (a[0] | b[0], lax.max(a[1], b[1])),
        range(is_bad.ndim),
    )
    return Fault(failed, witness, error)


def check_values(
    find: Callable[..., tuple[Any, Any]],
    error: ErrorTemplate,
    *names: str,
    explain: Callable[..., str] | None = None,
) -> None:
    """States a `Check` in an op's body: of the named operands, or else of the error's argument."""
    if collector := _collector.get():
        collector.checks.append(Check(find, error, names or (error.argument,), explain))


def outcome_of(body: Callable[[], Any], operands: Mapping[str, Any]) -> Outcome:
    """Traces an op's body, and gathers the checks that it and the ops within it state."""
    with _collecting(operands) as collector:
        results = body()
    results, saved = (results.results, results.saved) if type(results) is Outcome else (results, {})
    return Outcome(results, saved, tuple(collector.faults), tuple(collector.checks))


def enforce(outcome: Outcome, operands: Mapping[str, Any], op: str) -> None:
    """Makes the checks whose values are known, and hands the others to the collector."""
    for check in outcome.checks:
        arrays = [operands[name] for name in check.names]
        known = [x for x in map(concrete, arrays) if x is not None]
        if len(known) == len(arrays):
            _check_on_host(check, known)
        else:
            _defer(dataclasses.replace(check, error=_named(check.error, op)), arrays)
    for fault in outcome.faults:
        if isinstance(fault.failed, Tracer) or np.asarray(fault.failed):
            report_fault(fault.failed, fault.witness, _named(fault.error, op))


def name_faults(faults: list[Fault], start: int, op: str) -> None:
    """Puts the op's name in the errors from `start` on. The outermost name wins."""
    faults[start:] = [Fault(x.failed, x.witness, _named(x.error, op)) for x in faults[start:]]


def _named(error: Any, op: str) -> Any:
    return dataclasses.replace(error, op=op) if isinstance(error, ErrorTemplate) else error


def _check_on_host(check: Check, operands: list[Any]) -> None:
    is_bad, values = check.find(*operands)
    if np.count_nonzero(is_bad):
        error = check.error
        if check.explain:
            error = dataclasses.replace(error, expected=check.explain(*operands))
        is_bad, values = np.broadcast_arrays(is_bad, values)
        raise error(values[is_bad].max())


def _defer(check: Check, arrays: list[Any]) -> None:
    """A check of what the calling op passed on unchanged becomes a check of that op's operands."""
    if (collector := _collector.get()) is None:
        return
    name_of = {id(x): name for name, x in collector.operands.items()}
    if all(id(x) in name_of for x in arrays):
        outer = {name: name_of[id(x)] for name, x in zip(check.names, arrays, strict=True)}
        argument = outer.get(check.error.argument, check.error.argument)
        error = dataclasses.replace(check.error, argument=argument)
        collector.checks.append(
            dataclasses.replace(check, error=error, names=tuple(outer.values()))
        )
    elif (faults := collected()) is not None:
        faults.append(_check_on_device(check.find, check.error, *arrays))


@functools.partial(jax.jit, static_argnums=(0, 1))
@without_strict_modes
def _check_on_device(find: Callable[..., Any], error: ErrorTemplate, *operands: Array) -> Fault:
    is_bad, values = find(*stop_gradient(operands))
    return fault_where(is_bad, values, error)


def concrete(x: Array | HostArray) -> HostArray | None:
    """The values of `x`, if they are known. Under `jax.grad` alone they are."""
    if not isinstance(x, Tracer):
        return np.asarray(x)
    try:
        return np.asarray(concrete_or_error(None, x))
    except jax.errors.ConcretizationTypeError:
        return None


def values_for(size_name: str, name: str, x: Array | HostArray) -> HostArray:
    """The values of `x`, on which the size of a result depends."""
    values = concrete(x)
    if values is None:
        hint = f"The shape of the result depends on the values of {name}, so pass {size_name}="
        raise TracedValueError(size_name, f"an integer where {name} is traced", None, hint)
    return values


def outside(x: Any, lowest: float, highest: float) -> Any:
    """Where `x` is below `lowest` or above `highest`, which its dtype need not hold."""
    if x.dtype.kind in "iu":
        lowest, highest = _held_by(x.dtype, lowest, highest)
    elif x.dtype.itemsize < 4:
        x = x.astype("float32")
    return (x < lowest) | (x > highest)


@functools.lru_cache(maxsize=1024)
def _held_by(dtype: Any, lowest: float, highest: float) -> tuple[Any, Any]:
    """The part of a range that an integer dtype holds. If none, the limits cross."""
    low, high = max(lowest, np.iinfo(dtype).min), min(highest, np.iinfo(dtype).max)
    return (np.array(low, dtype), np.array(high, dtype)) if low <= high else (1, 0)


def check_within(name: str, lowest: float, highest: float) -> None:
    """Refuses values of the operand `name` outside these limits. A NaN passes."""
    error = ErrorTemplate(ArgumentValueError, name, f"values in [{lowest:g}, {highest:g}]")
    check_values(lambda x: (outside(x, lowest, highest), x), error)


def check_order(low: str, high: str) -> None:
    """Refuses a number `high` that is below the number `low`."""
    error = ErrorTemplate(ArgumentValueError, high, f"at least {low}")

    def explain(first: HostArray, _: HostArray) -> str:
        return f"at least {low}, which is {first.item()}"

    check_values(lambda a, b: (a > b, b), error, low, high, explain=explain)
