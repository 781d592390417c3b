"""Finds the values of a graph that stay float32 when the rest goes to half precision.

Paddle drops `x.astype("float32")` from a float32 graph, so most of a layer's own float32 parts
must be known by their arithmetic. As under autocast, float32 begins where half precision lacks the
range or the digits, and spreads up to the next product, or the next op with a bounded result.
"""

import collections
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from phijax.core.dtypes import FLOATING, INTEGER
from phijax.model.ir.graph import Argument, Graph, Node, Value, needed_for, values_in
from phijax.model.passes.pruning import sources_in

_ATTENTION = {
    *("flash_attn", "flash_attn_qkvpacked", "flash_attn_unpadded", "flash_attn_varlen_qkvpacked"),
    *("flash_attn_v3", "flash_attn_v3_varlen", "flashmask_attention", "flashmask_attention_v2"),
    *("masked_multihead_attention", "memory_efficient_attention", "sparse_attention"),
    *("block_multihead_attention", "fused_attention", "fused_multi_transformer"),
    "variable_length_memory_efficient_attention",
}
_PRODUCTS = {
    *("addmm", "baddbmm", "bilinear", "bmm", "einsum", "matmul", "multi_dot", "mv"),
    *("fc", "fused_gemm_epilogue", "gemm_epilogue", "legacy_matmul", "matmul_with_flatten"),
    *("linear", "linear_v2", "llm_int8_linear", "weight_only_linear", "gru_unit", "rnn"),
    *("conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "deformable_conv"),
    *("depthwise_conv2d", "depthwise_conv2d_transpose", "batched_gemm", "fused_feedforward"),
    *("depthwise_conv2d_bias", "depthwise_conv3d_bias"),
    *("embedding", "embedding_with_scaled_gradient", "lookup_table", *_ATTENTION),
}
_BOUNDED = {
    *("batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm", "sync_batch_norm"),
    *("fused_softmax_mask", "fused_softmax_mask_upper_triangle", "gumbel_softmax", "softmax"),
    *("fast_ln", "fast_rms_norm", "fused_bias_dropout_residual_layer_norm", "fused_rms_norm_ext"),
    *("cos", "erf", "sigmoid", "sin", "tanh"),
}
_GROWING = {
    *("elementwise_pow", "exp", "expm1", "pow", "reciprocal", "square"),
    *("cumprod", "cumsum", "nansum", "prod", "sum", "var", "variance"),
    *("frobenius_norm", "l1_norm", "p_norm", "squared_l2_norm"),
    *("arange", "linspace", "logspace"),
}
_VIEWS = {"cast", "concat", "flatten", "reshape", "share_data", "slice", "transpose", "unsqueeze"}

# The operands that take positions, and those that take masks or masked scores.
_POSITIONS = {
    **dict.fromkeys(("cos", "sin", "tan"), ("x",)),
    **dict.fromkeys(("psroi_pool", "roi_align", "roi_pool"), ("boxes",)),
    "grid_sample": ("grid",),
}
_MASKS = {
    **dict.fromkeys(("gumbel_softmax", "log_softmax", "logsumexp", "softmax"), ("x",)),
    **dict.fromkeys(_ATTENTION, ("attn_mask", "key_padding_mask", "mask", "src_mask", "tgt_mask")),
    "cross_entropy_with_softmax": ("logits",),
    "fused_softmax_mask": ("mask",),
    "memory_efficient_attention": ("bias",),
}

# BERT masks with -1e4, beside which float16 has steps of 8.
_HUGE, _TINY = 1e4, float(np.finfo("float16").smallest_normal)


class Float32Parts(NamedTuple):
    """The `values` that stay float32, and those among them that may hold a mask's huge numbers."""

    values: set[Value]
    masked: set[Value]


class Dataflow:
    """How floats flow through a graph, within its branches and loops too."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.sources = graph, sources_in(graph.body)
        self.nodes = [node for node in graph.body.walk() if not node.blocks]
        self._readers = collections.defaultdict(list)
        for value, arguments in self.sources.items():
            for source in values_in(arguments):
                self._readers[source].append(value)

    def after(self, values: Iterable[Value], stops: Collection[Value] = ()) -> set[Value]:
        """These and what is made of them, short of `stops`."""
        return needed_for(
            _floats(values), lambda x: (y for y in _floats(self._readers[x]) if y not in stops)
        )

    def before(self, values: Iterable[Value], stops: Collection[Value]) -> set[Value]:
        """These and what they are made of, short of `stops`."""

        def open_ones(found: Iterable[Argument]) -> Iterator[Value]:
            return (x for x in _floats(found) if x not in stops)

        return needed_for(open_ones(values), lambda x: open_ones(self.sources.get(x, ())))

    def results_of(self, ops: Collection[str]) -> set[Value]:
        return _results(node for node in self.nodes if node.op in ops)

    def operands(self, names: Mapping[str, tuple[str, ...]]) -> Iterator[Value]:
        return _floats(
            node.arguments.get(name) for node in self.nodes for name in names.get(node.op, ())
        )

    @functools.cached_property
    def trainable(self) -> set[Value]:
        return {x for x in self.graph.weight_values if x.name in self.graph.trainable}


def product_operands(node: Node) -> list[str]:
    """The arguments that a product takes in half precision: all but a mask."""
    masks = _MASKS.get(node.op, ())
    return [name for name in node.arguments if name not in masks and node.op in _PRODUCTS]


def float32_parts(modes: Sequence[Dataflow]) -> list[Float32Parts]:
    """For each mode of a model. A weight has one dtype in all of them."""
    positions, masks = list(map(_positions, modes)), list(map(_masks, modes))
    weights = {x.name for flow in modes for x in flow.graph.weight_values}
    kept = weights - {x.name for flow in modes for x in flow.trainable | _matrices(flow)}
    for flow, found in zip(modes, positions, strict=True):
        kept |= {x.name for x in flow.graph.weight_values if x in found}
    return [
        _parts(flow, {x for x in flow.graph.weight_values if x.name in kept}, *found)
        for flow, *found in zip(modes, positions, masks, strict=True)
    ]


def _parts(
    flow: Dataflow, weights: set[Value], positions: set[Value], masks: set[Value]
) -> Float32Parts:
    products = flow.results_of(_PRODUCTS)
    logged = set(flow.operands(dict.fromkeys(("log", "log2", "log10"), ("x",))))
    stops = products | (flow.results_of(_BOUNDED) - logged)
    # `clip` has float32's limits for its defaults.
    others = (x for x in flow.nodes if x.op not in ("clip", "legacy_clip"))
    huge = _results(x for x in others if _has_constant(x, _HUGE, np.inf))
    masked = flow.after((huge - stops) | weights | masks, stops)
    averaged = set(flow.operands(dict.fromkeys(("mean", "sum"), ("x",))))
    starts = _results(node for node in flow.nodes if _needs_float32(node, averaged))
    starts |= logged & flow.results_of(_BOUNDED)
    values = masked | flow.after((starts - stops) | positions, stops) | _cast_up(flow, products)
    return Float32Parts(values, masked)


def _needs_float32(node: Node, averaged: set[Value]) -> bool:
    x, y = node.arguments.get("x"), node.arguments.get("y")
    if node.op == "cast":
        return isinstance(x, Value) and x.dtype is not None and x.dtype in INTEGER
    if node.op == "multiply" and (x is y or not averaged.isdisjoint(node.writes)):
        return True
    return node.op in _GROWING or _has_constant(node, 0, _TINY)


def _has_constant(node: Node, low: float, high: float) -> bool:
    """Whether it has a float other than 0 with a magnitude from `low` up to `high`."""
    for name, given in node.arguments.items():
        for x in jax.tree.leaves(given):
            is_number = isinstance(x, float) or (name == "value" and isinstance(x, int))
            if is_number or (isinstance(x, np.ndarray) and x.dtype in FLOATING):
                sizes = np.abs(np.asarray(x, "float64"))
                if ((sizes > 0) & (low <= sizes) & (sizes < high)).any():
                    return True
    return False


def _cast_up(flow: Dataflow, products: set[Value]) -> set[Value]:
    """What follows a cast to float32 that the graph does show, with the products of such alone."""
    casts = [x for x in flow.nodes if x.op == "cast" and is_float(x.arguments["x"])]
    down = {x for x in _results(casts) if x.dtype is None or x.dtype.itemsize < 4}
    found: set[Value] = set()
    new = _results(casts) - down
    while new:
        found |= flow.after(new, products | down | found)
        inside = (x for x in flow.nodes if x.op in _PRODUCTS and found >= set(_floats(x.reads)))
        new = _results(inside) - found
    return found


def _positions(flow: Dataflow) -> set[Value]:
    """Angles and coordinates, with the inputs and the frequencies that they are made of.

    They reach back to the last layer, but through an outer product of positions and frequencies.
    """
    products = [node for node in flow.nodes if node.op in _PRODUCTS]
    features = flow.after(_results(products))
    learned = features | flow.trainable
    layers = _results(node for node in products if not learned.isdisjoint(node.reads))
    of_layers = {
        x for node in flow.nodes if not features.isdisjoint(node.reads) for x in node.reads
    }
    stops = (
        layers | flow.results_of(_BOUNDED) | ((flow.after(flow.trainable) & of_layers) - features)
    )
    return flow.before(flow.operands(_POSITIONS), stops)


def _masks(flow: Dataflow) -> set[Value]:
    """The inputs that reach a softmax by way of no layer."""
    found = flow.before(flow.operands(_MASKS), flow.results_of(_PRODUCTS | _BOUNDED))
    return found.intersection(flow.graph.body.parameters[: len(flow.graph.inputs)])


def _matrices(flow: Dataflow) -> set[Value]:
    """What products read, as it is or reshaped. Frozen layers have such among their buffers."""
    read = (node.arguments[name] for node in flow.nodes for name in product_operands(node))
    computed = _results(node for node in flow.nodes if node.op not in _VIEWS)
    return flow.before(values_in(read), computed).intersection(flow.graph.weight_values)


def _results(nodes: Iterable[Node]) -> set[Value]:
    return {x for node in nodes for x in node.writes}


def _floats(arguments: Iterable[Argument]) -> Iterator[Value]:
    return (x for x in values_in(arguments) if x.may_be_inexact)


def is_float(x: Argument) -> bool:
    return isinstance(x, Value | np.ndarray) and x.dtype is not None and x.dtype in FLOATING
