"""Finds the activations that can be quantized, with the products that read each."""

import collections
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from phijax.core.dtypes import HostArray
from phijax.model.ir.graph import Graph, Node, Value
from phijax.model.passes.patterns import (
    CONVOLUTIONS,
    MATRIX_PRODUCTS,
    TRANSPOSED_CONVOLUTIONS,
    argument_of,
    first_parameter,
    integers_in,
    is_float32,
    pads,
    result_of,
    second_parameter,
)
from phijax.model.passes.pruning import behind
from phijax.model.passes.rewriter import count_uses


class Layer(NamedTuple):
    """A convolution or a linear layer.

    Attributes:
        axis: That of the weights along which the outputs lie.
        trailing: How many axes of its input and its result follow the channels.
    """

    node: Node
    x: Value
    weights: Value
    axis: int
    trailing: int = 0
    groups: int = 1
    pads: bool = False
    dilations: tuple[int, ...] = (1, 1)

    @property
    def kernel(self) -> tuple[int, ...]:
        """What it reads at once. A transposed convolution reads one pixel, and writes a patch."""
        return () if self.axis else tuple(size or 0 for size in self.weights.shape or ())[2:]

    @property
    def patch(self) -> int:
        """The pixels of that, each of which counts as an output."""
        return math.prod(size or 0 for size in (self.weights.shape or ())[2:]) if self.axis else 1

    @property
    def grouped_shape(self) -> tuple[int, int, int, int]:
        """Groups, and of each the outputs, inputs and taps."""
        sizes = [size or 0 for size in self.weights.shape or ()]
        outputs, inputs = sizes[self.axis], sizes[1 - self.axis]
        return self.groups, outputs * self.patch // self.groups, inputs, math.prod(self.kernel)

    def as_groups(self, weights: HostArray) -> HostArray:
        return (np.moveaxis(weights, 0, -1) if self.axis else weights).reshape(self.grouped_shape)

    def as_stored(self, grouped: HostArray) -> HostArray:
        return (grouped[0, :, :, 0].T if self.axis else grouped).reshape(self.weights.shape)


class Site(NamedTuple):
    """An activation and its `layers`.

    Attributes:
        sums: The residual connections that take it rounded too, so that it need not be kept in
            float32. Each has the position of that operand.
        by_row: Whether each call divides each row by its largest magnitude, and multiplies the
            results by that. All that is known of the activation then refers to those quotients.
    """

    x: Value
    layers: list[Layer]
    sums: list[tuple[Node, int]]
    by_row: bool = False

    @property
    def name(self) -> str:
        return ", ".join(layer.weights.name for layer in self.layers)

    @property
    def trailing(self) -> int:
        return self.layers[0].trailing

    @property
    def can_scale_rows(self) -> bool:
        """Not so if a layer adds its own bias."""
        is_bare = (x.node.op in MATRIX_PRODUCTS and x.node.op != "linear_v2" for x in self.layers)
        return all(is_bare) and not self.sums


def find_sites(graph: Graph, can_edit: Callable[[Node], bool]) -> list[Site]:
    """Outside branches and loops, in order."""
    uses, stored = count_uses(graph.body), set(graph.weight_values)
    found: dict[tuple[Value, int], list[Layer]] = collections.defaultdict(list)
    for node in graph.body.nodes:
        layer = _as_layer(node)
        is_own = layer and layer.weights in stored and uses[layer.weights] == 1
        if layer and is_own and layer.x not in stored and can_edit(node):
            found[layer.x, layer.trailing].append(layer)
    sums = collections.defaultdict(list)
    for node in graph.body.nodes:
        if node.op == "add" and result_of(node).ndim == 4 and can_edit(node):
            for i, x in enumerate(node.arguments[name] for name in "xy"):
                if isinstance(x, Value):
                    sums[x].append((node, i))
    return [Site(x, layers, sums.pop(x, [])) for (x, _), layers in found.items()]


def _as_layer(node: Node) -> Layer | None:
    if node.op not in (*CONVOLUTIONS, "conv2d_transpose", *MATRIX_PRODUCTS):
        return None
    x, weights = node.arguments[first_parameter(node)], node.arguments[second_parameter(node)]
    if not (is_float32(x, 2) and is_float32(weights, 2) and all(weights.shape)):
        return None
    if node.op in MATRIX_PRODUCTS:
        given = node.arguments
        is_plain = (
            given.get("x_num_col_dims", x.ndim - 1) == x.ndim - 1 and given.get("alpha", 1) == 1
        )
        if weights.ndim != 2 or given.get("transpose_x") or not is_plain:
            return None
        return Layer(
            node, x, weights, int(not (given.get("transpose_y") or given.get("transpose_weight")))
        )
    groups = integers_in(argument_of(node, "groups"))
    trailing = 0 if argument_of(node, "data_format") == "NHWC" else 2
    if node.op == "conv2d_transpose":  # With groups, its outputs lie along no axis of the weights.
        return Layer(node, x, weights, 1, trailing, pads=True) if groups == (1,) else None
    if not groups:
        return None
    dilations = integers_in(argument_of(node, "dilations")) or (1,)
    return Layer(node, x, weights, 0, trailing, groups[0], pads(node), (dilations * 2)[:2])


def last_products(graph: Graph) -> list[Value]:
    """The results of those that no other follows: logits, before any threshold or suppression."""
    kinds = *CONVOLUTIONS, *TRANSPOSED_CONVOLUTIONS, *MATRIX_PRODUCTS
    products = [node for node in graph.body.nodes if node.op in kinds]
    earlier = behind([node.reads for node in products], graph.body)
    return [x for x in map(result_of, products) if x not in earlier]
