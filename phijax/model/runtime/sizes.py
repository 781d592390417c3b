"""Sizes: the small values of a run that follow from shapes and literals alone.

They stay known from one part of a run to the next, which is planned or compiled for their values.
"""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

from phijax.core.compat import Tracer
from phijax.core.shapes import LONGEST_SHAPE
from phijax.model.ir.graph import Value
from phijax.model.runtime.calling import Values
from phijax.sparse.tensors import SparseTensor


class Sizes:
    def __init__(self) -> None:
        self._values: set[Value] = set()

    def among(self, made: Values) -> Values:
        """Of what was made while every other array was abstract: what came out concrete."""
        found = {value: np.asarray(x) for value, x in made.items() if _is_small_and_concrete(x)}
        self._values.update(found)
        return found

    def holds(self, value: Value, x: Any) -> bool:
        return value in self._values and type(x) is np.ndarray and x.size <= LONGEST_SHAPE

    def key_of(self, value: Value, x: Any) -> Hashable:
        """All that a plan may depend on."""
        if self.holds(value, x):
            return x.shape, x.dtype, x.tobytes()
        if isinstance(x, SparseTensor):
            leaves, structure = jax.tree.flatten(x)
            return structure, self.key_of(Value(), leaves)
        if hasattr(x, "dtype"):
            return x.shape, x.dtype
        if isinstance(x, list | tuple):
            return tuple([self.key_of(Value(), item) for item in x])
        return id(type(x))


def _is_small_and_concrete(x: Any) -> bool:
    is_concrete = isinstance(x, np.ndarray | jax.Array) and not isinstance(x, Tracer)
    is_numeric = is_concrete and isinstance(x.dtype, np.dtype) and x.dtype != object
    return is_numeric and x.size <= LONGEST_SHAPE
