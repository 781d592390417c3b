"""From the dicts of weights that a user has to the arrays that a graph takes, and back.

A weight has two kinds of names: the graph's, as `linear_0.w_0`, and a layer's, as `fc.weight`.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from phijax.core.compat import Tracer
from phijax.core.dtypes import HostArray
from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.model.arguments import fitting
from phijax.model.formats.statements.assembly import BUFFER_NAME
from phijax.model.formats.weights.pickles import unpickle
from phijax.model.ir.graph import Graph, TensorSpec

Params = Mapping[str, Any]


class WeightTable:
    """Finds a graph's weights in dicts with names of either kind.

    Args:
        unrounded: The file's float64 weights, which JAX holds as float32.
    """

    def __init__(self, graph: Graph, unrounded: Mapping[str, HostArray]) -> None:
        self._graph, self._unrounded = graph, unrounded
        self._own = dict.fromkeys(spec.name for spec in graph.weights).keys()

    @functools.cached_property
    def _structured(self) -> dict[str, str]:
        """It also has the weights that were cut off. A shared weight has several keys."""
        if self._graph.state_names is not None or self._graph.weights_info is None:
            return self._graph.state_names or {}
        return {
            key: name
            for name, entry in unpickle(self._graph.weights_info).items()
            if isinstance(key := entry.get("structured_name"), str)
        }

    @functools.cached_property
    def state(self) -> dict[str, str]:
        """The weight for each key of a state dict."""
        known = {key: name for key, name in self._structured.items() if name in self._own}
        if self._graph.state_names is not None:  # The others are constants, which no layer takes.
            return known
        named = set(known.values())
        return known | {name: name for name in self._own if name not in named}

    def key_in(self, given: Params, name: str) -> str:
        """The key under which `given` has this weight, or would have it."""
        if name in given:
            return name
        return next((k for k, x in self._structured.items() if x == name and k in given), name)

    def complete(self, argument: str, given: Params, defaults: Params) -> dict[str, Any]:
        """Every weight under the graph's name, from `given` or else from `defaults`.

        A checkpoint may have more. Beside only some of the weights, an unknown name is a slip.
        """
        check_is_dict(argument, given)
        found = dict(given)
        if not given.keys() <= self._own:
            renamed = {self._structured[k]: x for k, x in given.items() if k in self._structured}
            found = renamed | {name: x for name, x in given.items() if name in self._own}
        if lacking := sorted(self._own - found.keys() - defaults.keys()):
            received = f"a dict without {lacking[:3]}"
            raise ArgumentValueError(argument, "the names of model.params", received)
        if unknown := given.keys() - self._own:
            unknown -= {*self._structured, *(spec.name for spec in self._graph.stored or ())}
            unused = {x for x in self.state.values() if not BUFFER_NAME.fullmatch(x)} - found.keys()
            if unknown and unused:
                received = f"also {sorted(unknown, key=str)[:3]}"
                hint = f"A checkpoint may have more, if it has all buffers, such as {min(unused)}"
                raise ArgumentValueError(argument, "the names of model.params", received, hint)
        return {name: found[name] if name in found else defaults[name] for name in self._own}

    def arrays(self, argument: str, given: Params, defaults: Params) -> list[Any]:
        """Likewise, in the graph's order, and checked against what it declares."""
        weights, casts = self.complete(argument, given, defaults), self._graph.uncast is not None
        return [fitting(spec, weights[spec.name], casts) for spec in self._graph.weights]

    def with_digits(self, weights: Params) -> dict[str, Any]:
        """What has not changed since it was rounded to float32 gets its digits back."""
        restored = dict(weights)
        for name, original in self._unrounded.items():
            if name in weights and not isinstance(weights[name], Tracer):
                array = np.asarray(weights[name])
                restored[name] = np.where(array == original.astype(array.dtype), original, array)
        return restored

    def for_paddle(
        self, params: Params, buffers: Params, specs: Sequence[TensorSpec]
    ) -> Iterator[tuple[str, HostArray]]:
        """Those of `specs` that it has, checked at once. Master weights lose no digits."""
        given, casts = self.complete("params", params, buffers), self._graph.uncast is not None
        specs = [spec for spec in specs if spec.name in given]
        arrays = self.with_digits({x.name: fitting(x, given[x.name], casts) for x in specs})
        return ((x.name, np.asarray(arrays[x.name]).astype(x.dtype, copy=False)) for x in specs)


def check_is_dict(argument: str, given: object) -> None:
    if not isinstance(given, Mapping):
        raise ArgumentTypeError(argument, "a dict of arrays", type(given).__name__)
