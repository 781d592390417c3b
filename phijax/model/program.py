"""A model without its weights: the graph, its plans, and the choice of a plan for a call."""

import functools
import hashlib
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
from jax import Array
from jax.custom_derivatives import SymbolicZero

from phijax.core.compat import Tracer
from phijax.core.debugging import is_debugging
from phijax.core.dtypes import INEXACT, HostArray, canonical
from phijax.core.errors import TracedValueError
from phijax.core.mode import current_settings, mode_context
from phijax.core.sharding import committed_device
from phijax.core.strict_modes import without_strict_modes
from phijax.core.symbols import Inconclusive, has_symbols, reason_for
from phijax.core.tracebacks import is_mistake, mistake
from phijax.core.transforms import eager_context, has_tracer, is_transformed, to_device
from phijax.core.width import x64
from phijax.definitions.storage import NAN_IN_BYTES, is_nan_in_bytes
from phijax.lowering.backends import backend_for
from phijax.model.ir.declarations import Mismatch, finding_false_declarations
from phijax.model.ir.errors import ModelError
from phijax.model.ir.graph import Graph, TensorSpec, Value
from phijax.model.passes.pipelines import Level
from phijax.model.passes.quantization import is_quantized
from phijax.model.passes.training import training_graph
from phijax.model.plan import Plan, Weights, any_is_sharded
from phijax.model.runtime.segments import Caller
from phijax.model.weights import WeightTable

_ERRORS = (IndexError, TypeError, ValueError, Inconclusive)
_NOT_SYMBOLIC = (
    "It depends on values, or on symbolic sizes in a way that integer arithmetic cannot follow. "
    "Export the model with numbers for those sizes, or with constraints on them"
)


class Program:
    """The static part of a `Model`. Two are equal if they compute the same of the same weights.

    Attributes:
        unrounded: The file's float64 weights, which JAX holds as float32.
        origin: The graph's file, for messages and for the name that saving keeps.
        runs_as_written: Whether a false declaration in the file has ruled out the passes.
    """

    def __init__(
        self, graph: Graph, unrounded: Mapping[str, HostArray], origin: Path, level: Level = "fused"
    ) -> None:
        self.graph, self.unrounded, self.origin = graph, unrounded, origin
        self._level: Level = level
        self.is_random = graph.is_random
        self.table = WeightTable(graph, unrounded)
        self._plans: dict[tuple[Level, bool, str], Plan] = {}
        self._false_declarations: dict[Value, str] = {}
        self.runs_as_written = False

    def __call__(self, inputs: list[Any], weights: Weights, key: Array | None) -> list[Any]:
        narrows = not x64.value
        level: Level = "unfused" if weights.are_sharded or any_is_sharded(inputs) else self._level
        if not (weights.are_traced or has_tracer([inputs, key])):
            return self._run(level, narrows, inputs, weights, key)
        settings = current_settings()

        def run(level: Level, inputs: list[Any], arrays: list[Any], key: Any) -> list[Any]:
            with settings():
                given = Weights(arrays) if weights.are_traced else weights
                return self._run(level, narrows, inputs, given, key)

        forward: Level = "unfolded" if weights.are_traced else "fused"
        return _with_derivatives_of(
            functools.partial(run, forward) if level == "fused" else None,
            functools.partial(run, "differentiable" if level == "fused" else level),
            inputs,
            weights.arrays,
            key,
        )

    @functools.cached_property
    def training(self) -> "Program":
        """The training mode. It is there to be differentiated, so it has only the plan for that."""
        graph = self.graph.training or training_graph(self.graph)
        if graph.unsupported:
            listed = "; ".join(graph.unsupported)
            raise ModelError(
                f"{self.origin} cannot run in training mode: {listed}. "
                "`apply` is differentiable, and leaves statistics and dropout as they are."
            )
        return Program(graph, self.unrounded, self.origin, "differentiable")

    def plan(self, level: Level, narrows: bool, platform: str) -> Plan:
        if (key := (level, narrows, platform)) not in self._plans:
            with eager_context(), x64(True):
                self._plans[key] = Plan(
                    self.graph, self.unrounded, level, narrows, backend_for(platform)
                )
        return self._plans[key]

    @without_strict_modes
    def _run(
        self, level: Level, narrows: bool, inputs: list[Any], weights: Weights, key: Any
    ) -> list[Any]:
        types = [(x.shape, canonical(x.dtype)) for x in inputs]

        is_traced = weights.are_traced or is_transformed([inputs, key])
        device = (None if is_traced else committed_device([*inputs, key])) or weights.device
        caller = Caller(lambda x: ModelFault(self._explained(x, types)), narrows and is_traced)
        is_plain = not is_traced and mode_context.value == "auto" and not is_debugging()
        platform = _platform(device)
        if level == "fused" and mode_context.value == "xla" and is_quantized(self.graph):
            level = "in floats"  # Only a kernel notices a NaN as it stores a byte.

        def attempt(level: Level) -> list[Any]:
            plan = self.plan(level, narrows, platform)
            with x64(True):
                return plan.run(inputs, weights, key, caller, is_plain, device)

        failure = None
        try:
            if not self.runs_as_written:
                try:
                    return attempt(level)
                except TracedValueError:
                    raise
                except (jax.errors.JaxRuntimeError, Mismatch, *_ERRORS) as error:
                    if is_nan_in_bytes(error):
                        message = f"In {self.origin}, {NAN_IN_BYTES}. Such a call runs in float32."
                        warnings.warn(message, RuntimeWarning, stacklevel=2)
                        return attempt("in floats")
                    if isinstance(error, jax.errors.JaxRuntimeError):
                        raise
                    failure = error
            # If the input is at fault, this fails too, and names the file's own nodes and shapes.
            with finding_false_declarations(self._false_declarations):
                results = attempt("as written")
        except ModelFault as fault:
            raise fault.args[0] from None
        except _ERRORS as error:
            raise self._explained(error, types) from error
        if failure is not None:
            self._give_up_passes(failure)
        return results

    def _give_up_passes(self, failure: Exception) -> None:
        """The graph ran as written, but not rewritten. Only a false declaration excuses that."""
        is_refusal = isinstance(failure, Mismatch) or is_mistake(failure)
        if not (is_refusal and self._false_declarations):
            vars(failure)["is_mistake"] = False
            failure.add_note(f"This is a bug in phijax: {self.origin} fails only when optimised.")
            raise failure
        self.runs_as_written = True
        first = next(iter(self._false_declarations.values()))
        message = f"{self.origin} {first}. So the model runs unoptimised, which is slower."
        warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _explained(self, error: Exception, types: list[tuple[Any, Any]]) -> Exception:
        if isinstance(error, TracedValueError) and any(has_symbols(shape) for shape, _ in types):
            error.args = (*error.args[:3], _NOT_SYMBOLIC)
        elif isinstance(error, TracedValueError):
            message = (
                f"{self.origin}: its {error.op} depends on values, which jax.jit and jax.vmap "
                "hide. Call the model outside them: it compiles itself between its graph breaks."
            )
            return mistake(ValueError(message))
        given = (
            TensorSpec(x.name, *type) for x, type in zip(self.graph.inputs, types, strict=True)
        )
        notes = [x for x in getattr(error, "__notes__", ()) if x.startswith("In the node")]
        cause = reason_for(error) if isinstance(error, Inconclusive) else str(error)
        cause = f"{cause.removesuffix('.')}. {notes[0]}" if notes else cause
        kind = IndexError if isinstance(error, IndexError) else ValueError
        explained = kind(f"{self.origin} cannot run on ({', '.join(map(str, given))}): {cause}")
        is_callers = is_mistake(error) or isinstance(error, Inconclusive)
        return mistake(explained) if is_callers else explained

    @functools.cached_property
    def _digest(self) -> bytes:
        parts = [*map(bytes, self.unrounded.values())]
        for graph in filter(None, (self.graph, self.graph.training)):
            form = graph.outputs, graph.weights, graph.uncast, graph.state_names, graph.nesting
            parts += [f"{graph} {form}".encode(), graph.source]
        return b"".join(hashlib.sha256(part).digest() for part in parts)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Program) and self._digest == other._digest)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return str(self.origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.graph, self.unrounded, self.origin)


class ModelFault(Exception):
    """Carries the error for a bad value that a running program has found."""


def _platform(device: Any) -> str:
    """Where a call most likely runs. A plan for one platform is right on any."""
    device = next(iter(device.device_set)) if isinstance(device, jax.sharding.Sharding) else device
    device = device or jax.default_device.value or jax.default_backend()
    return str(getattr(device, "platform", device))


def _with_derivatives_of(
    function: Callable[..., list[Any]] | None, twin: Callable[..., list[Any]], *args: Any
) -> list[Any]:
    """Calls `function`, or its `twin` where it is differentiated or None.

    Fused kernels keep none of the intermediates that gradients need. What is concrete stays so,
    and with 64 bits.
    """
    leaves, structure = jax.tree.flatten(args)
    traced = [i for i, x in enumerate(leaves) if isinstance(x, Tracer)]
    fixed = [None if isinstance(x, Tracer) else x for x in leaves]

    def with_leaves(run: Callable[..., list[Any]], given: dict[int, Any]) -> list[Any]:
        return run(*jax.tree.unflatten(structure, [given.get(i, x) for i, x in enumerate(fixed)]))

    # A tracer of `jax.vmap` may hold a NumPy array that has yet to be narrowed to its type.
    tracers = to_device({i: leaves[i] for i in traced})
    if function is None:
        return with_leaves(twin, tracers)

    @jax.custom_jvp
    def call(arrays: dict[int, Any]) -> list[Any]:
        return with_leaves(function, arrays)

    def push_forward(primals: Any, tangents: Any) -> Any:
        moving = {
            i: t
            for i, t in tangents[0].items()
            if not isinstance(t, SymbolicZero) and t.dtype in INEXACT
        }
        start = {i: primals[0][i] for i in moving}
        return jax.jvp(lambda some: with_leaves(twin, primals[0] | some), (start,), (moving,))

    call.defjvp(push_forward, symbolic_zeros=True)
    return call(tracers)
