"""Questions about nodes and values that several passes ask."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from phijax.core.parameters import read_ints
from phijax.model.dialect.operations import record_for
from phijax.model.ir.graph import Argument, Node, Value, values_in
from phijax.model.passes.rewriter import Replacement, Rewriter

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
"""The transpositions from NCHW to NHWC, and back."""

CONVOLUTIONS = ("conv2d", "depthwise_conv2d")
TRANSPOSED_CONVOLUTIONS = ("conv2d_transpose", "depthwise_conv2d_transpose")
MATRIX_PRODUCTS = ("legacy_matmul", "linear_v2", "matmul", "matmul_with_flatten")


def result_of(node: Node) -> Value:
    """The first result, or a value without a type if that is no single tensor."""
    first = node.results[0] if node.results else None
    return first if isinstance(first, Value) else Value()


def first_parameter(node: Node) -> str:
    return next(iter(record_for(node).parameters))


def second_parameter(node: Node) -> str:
    """That of the weights of a product."""
    return list(record_for(node).parameters)[1]


def argument_of(node: Node, name: str) -> Argument:
    """The argument, or the op's default where the file has none."""
    if name in node.arguments:
        return node.arguments[name]
    return record_for(node).parameters[name].default


def takes_batch_statistics(node: Node) -> bool:
    """Whether a batch norm is in training, and does not go by the stored statistics."""
    is_training = argument_of(node, "trainable_statistics") or not argument_of(node, "is_test")
    return bool(is_training) and not argument_of(node, "use_global_stats")


def is_float32(x: Argument, lowest_rank: int = 0) -> bool:
    """Whether it is declared so. Fused kernels are for this dtype."""
    return isinstance(x, Value) and x.dtype == "float32" and (x.ndim or 0) >= lowest_rank


def is_by_channel(rewriter: Rewriter, x: Argument) -> bool:
    """Whether it is a constant that varies along its last axis alone."""
    return is_float32(x, 1) and rewriter.is_constant(x) and set(x.shape[:-1]) <= {1}


def pads(convolution: Node) -> bool:
    paddings = integers_in(argument_of(convolution, "paddings"))
    is_same = argument_of(convolution, "padding_algorithm") == "SAME"
    return paddings is None or any(paddings) or is_same


def number_in(argument: Argument) -> float | None:
    """The value of a literal that is one real number."""
    if isinstance(argument, np.ndarray) and argument.size == 1:
        argument = argument.item()
    return argument if type(argument) in (int, float) else None


def integers_in(argument: Argument) -> tuple[int, ...] | None:
    """The values of a literal that is integers."""
    if argument is None or any(values_in([argument])):
        return None
    return read_ints("attribute", argument)


def permutation_in(node: Node) -> tuple[int, ...] | None:
    """That of a `transpose`, with axes counted from the front."""
    given = integers_in(node.arguments["perm"]) or ()
    perm = tuple(axis + len(given) * (axis < 0) for axis in given)
    return perm if perm and sorted(perm) == list(range(len(perm))) else None


def permuted(value: Value, perm: Sequence[int]) -> Value:
    """The type of a transposition of `value`."""
    sizes: Any = value.shape if value.ndim == len(perm) else (None,) * len(perm)
    return dataclasses.replace(value, shape=tuple(sizes[axis] for axis in perm))


def transpose(rewriter: Rewriter, x: Value, perm: Sequence[int]) -> Argument:
    """Adds a transposition, which merges with one before it and may then vanish."""
    like, before = permuted(x, perm), rewriter.producer(x, "transpose")
    if before and len(first := permutation_in(before) or ()) == len(perm):
        x, perm = before.arguments["x"], [first[axis] for axis in perm]
    if list(perm) == sorted(perm):
        return x
    return rewriter.emit("transpose", like, x=x, perm=list(perm))


def merge_transposes(rewriter: Rewriter, node: Node) -> Replacement:
    """The rule for a `transpose`, in each pass that adds some."""
    x, perm = node.arguments["x"], permutation_in(node)
    return [transpose(rewriter, x, perm)] if perm and rewriter.producer(x, "transpose") else None
