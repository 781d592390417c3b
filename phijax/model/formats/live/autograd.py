"""Reads what an eager call has recorded for its backward pass."""

import collections
import ctypes
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from paddle import grad

from phijax.core.dtypes import HostArray
from phijax.model.formats.live.state import array_of, dtype_of, tensor_of


def cotangent_for(name: str, shape: Sequence[int], dtype: Any) -> HostArray:
    """What the layer and the model both pull back from the output of this name."""
    return np.asarray(np.random.default_rng([*name.encode()]).uniform(0.5, 1.5, shape), dtype)


def paths_of(outputs: Mapping[str, Any], leaves: Mapping[str, Any]) -> dict[str, int]:
    """For each leaf, the number of paths on which a gradient comes to it from the outputs."""
    roots = [*filter(None, map(_node_of, outputs.values()))]
    following, waiting = dict[int, list[int]](), list(roots)
    while waiting:
        if (node := waiting.pop()).node_ptr() not in following:
            waiting += (nodes := [x for x in node.next_functions if x])
            following[node.node_ptr()] = [x.node_ptr() for x in nodes]
    unseen = collections.Counter(x for nodes in following.values() for x in nodes)
    counts = collections.Counter(x.node_ptr() for x in roots)
    ready = [x for x in counts if not unseen[x]]
    for own in ready:
        for x in following[own]:
            counts[x] += counts[own]
            unseen[x] -= 1
            ready += [] if unseen[x] else [x]
    ends = {name: _node_of(x) for name, x in leaves.items()}
    return {name: counts[node.node_ptr()] if node else 0 for name, node in ends.items()}


def _node_of(tensor: Any) -> Any:
    """Paddle leaks a reference in each read of `grad_fn`, which would keep all activations alive.

    A second read shows whether this release does, and then both are given back.
    """
    if (node := tensor.grad_fn) is not None:
        count = sys.getrefcount(node)
        is_leaked = tensor.grad_fn is node and sys.getrefcount(node) == count + 1
        for _ in range(2 * is_leaked):
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(node))
    return node


def gradients_of(outputs: Mapping[str, Any], leaves: Mapping[str, Any]) -> dict[str, HostArray]:
    """By each leaf, whose `grad` stays as it is."""
    found = [None] * len(leaves)
    if outputs:
        given = [tensor_of(cotangent_for(k, y.shape, dtype_of(y))) for k, y in outputs.items()]
        found = grad([*outputs.values()], [*leaves.values()], given, allow_unused=True)
    return {
        name: np.zeros(x.shape, dtype_of(x)) if gradient is None else array_of(gradient)
        for (name, x), gradient in zip(leaves.items(), found, strict=True)
    }
