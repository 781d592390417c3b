"""Plans the launches of single nodes, and keeps them for other nodes that make the same call.

A fused node is planned from shapes alone, and a pointwise one is traced once for all sizes. Any
other is traced by itself, and its jaxpr is planned.
"""

import contextlib
import functools
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np

from phijax.core.compat import Tracer
from phijax.core.dtypes import INTEGER
from phijax.core.eager_kernel import sparing_compilation
from phijax.core.errors import Declined
from phijax.core.launcher import Launcher
from phijax.core.running import could_be_shapes
from phijax.core.shapes import LONGEST_SHAPE
from phijax.core.tuned_call import Abstract
from phijax.core.value_checks import Fault, collect_faults
from phijax.core.variants import require
from phijax.model.dialect.operations import record_for
from phijax.model.dialect.untraced import UNTRACED
from phijax.model.ir.declarations import check_declaration
from phijax.model.ir.graph import Node, Value, frozen
from phijax.model.runtime.calling import Values, arguments_of, bind_results, call


class _Recipe(NamedTuple):
    """The steps from some operands to the leaves of what a node writes, and of its faults."""

    operands: list[Any]
    steps: list[Any]
    results: list[Any]
    structure: Any


class _Form:
    """The nodes that make the same call of whatever they read. It is that call, if pointwise."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def __call__(self, *operands: Any) -> Any:
        values = dict(zip(self._node.reads, operands, strict=True))
        with collect_faults() as faults:
            call(self._node, values)
        require(not faults, "it checks values")
        return values[self._node.writes[0]]


class Recipes:
    """It keeps the `most` that were used last."""

    def __init__(self, launcher: Launcher, most: int) -> None:
        self._launcher = launcher
        self._forms: dict[Hashable, _Form] = {}
        self._form_of = functools.cache(self._find_form)
        self._slots: Any = functools.lru_cache(most)(lambda *_: [])

    def plan(self, node: Node, values: Values, steps: list[Any], settings: Hashable) -> list[Fault]:
        """Adds to `steps` and to `values`. Gives the checks that a run must pass."""
        require(values.keys() >= {*node.reads}, "it draws random numbers")
        leaves, structure = jax.tree.flatten([values[value] for value in node.reads])
        operands = [x for x in leaves if isinstance(x, Abstract)]
        types = [(x.shape, x.dtype, isinstance(x, Abstract) or x.tobytes()) for x in leaves]
        slot = self._slots(self._form_of(node), structure, settings, *types)
        if slot:
            old, own, results, made = slot[0]
            written, faults = made.unflatten(self._launcher.repeat(own, old, operands, results))
            for value, x in zip(node.writes, written, strict=True):
                check_declaration(value, x)
                values[value] = x
            return list(faults)
        first, faults = len(steps), self._plan_anew(node, values, leaves, structure)
        require(self._launcher.can_run(steps[first:]), "a step of it has no kernel")
        if self._launcher.are_distinct(operands):
            made = [values.get(value) for value in node.writes], faults
            slot.append(_Recipe(operands, steps[first:], *jax.tree.flatten(made)))
        return faults

    def _find_form(self, node: Node) -> _Form:
        places = {value: i for i, value in enumerate(node.reads)}
        key = node.op, frozen(node.arguments, places.get), frozen(node.results, lambda _: None)
        ranks = [x.ndim for x in node.writes]  # A form checks what its first node declares.
        return self._forms.setdefault((*key, *ranks), _Form(node))

    def _plan_anew(
        self, node: Node, values: Values, leaves: list[Any], structure: Any
    ) -> list[Fault]:
        if not any(isinstance(x, Abstract) for x in leaves):
            if node.role == "size" or (could_be_shapes(leaves) and _makes_few_integers(node)):
                with sparing_compilation():
                    call(node, values)
                values.update({x: jax.device_get(values[x]) for x in node.writes})
                return []
        elif all(x.size for x in leaves):
            with contextlib.suppress(Declined):
                bind_results(node, self._untraced(node, values, leaves), values)
                return []
        return self._traced(node, values, leaves, structure)

    def _untraced(self, node: Node, values: Values, leaves: list[Any]) -> Any:
        if rule := UNTRACED.get(node.op):
            return rule(**arguments_of(node, values))
        are_arrays = all(hasattr(values[x], "shape") for x in node.reads)
        record = record_for(node)
        require(are_arrays and record.layout == "pointwise", "it is not pointwise")
        require(len(record.results) == 1 == len(node.writes), "it has several results")
        return self._launcher.plan_pointwise(self._form_of(node), leaves)

    def _traced(self, node: Node, values: Values, leaves: list[Any], structure: Any) -> list[Fault]:
        results: list[Any] = []

        def traced(*arrays: Any) -> list[Any]:
            tracers = iter(arrays)
            given = [next(tracers) if isinstance(x, Abstract) else x for x in leaves]
            own = dict(zip(node.reads, structure.unflatten(given), strict=True))
            with collect_faults() as faults:
                call(node, own)
            made = [own.get(value) for value in node.writes]
            require(is_plain(made), "it makes a key or a tensor array")
            results.extend(jax.tree.flatten((made, faults)))
            return [x for x in results[0] if isinstance(x, Tracer)]

        operands = [x for x in leaves if isinstance(x, Abstract)]
        closed = jax.make_jaxpr(traced)(*(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands))
        require(not closed.effects, "it has an effect")
        planned = iter(self._launcher.plan_jaxpr(closed, operands))
        arrays = [next(planned) if isinstance(x, Tracer) else np.asarray(x) for x in results[0]]
        written, faults = results[1].unflatten(arrays)
        values.update(zip(node.writes, written, strict=True))
        return list(faults)


def is_plain(x: Any) -> bool:
    """Whether it is an array of numbers, None, or a list or tuple of those."""
    if isinstance(x, list | tuple):
        return all(map(is_plain, x))
    return x is None or isinstance(getattr(x, "dtype", None), np.dtype)


def _makes_few_integers(node: Node) -> bool:
    """As far as the graph declares. A call of small operands that does costs less than a trace."""

    def is_few(x: Value) -> bool:
        is_short = x.ndim in (0, 1) and all(n and n <= LONGEST_SHAPE for n in x.shape or ())
        return is_short and x.dtype is not None and x.dtype in INTEGER

    return all(map(is_few, node.writes))
