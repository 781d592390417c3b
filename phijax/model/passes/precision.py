"""Gives a graph another floating dtype, for its weights and its activations.

An activation is what the values of floating inputs and weights flow into. The other floats keep
their dtype: those made of shapes, integers and literals, such as a size or a position. In half
precision, statistics and what `mixed_precision` finds are float32. An op that reads both kinds
promotes, and its result is cast.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from phijax.core.dtypes import COMPLEX, FLOATING, NumpyDtype, widened
from phijax.model.ir.graph import (
    Argument,
    Block,
    Graph,
    Node,
    TensorSpec,
    Value,
    needed_for,
    retarget,
    substitute,
    values_in,
)
from phijax.model.passes.mixed_precision import (
    Dataflow,
    Float32Parts,
    float32_parts,
    is_float,
    product_operands,
)
from phijax.model.passes.normal_form import statistics_in

# The operands that go into lists, whose items must agree, and so are cast before the op.
_HANDED_ON = {"array_write": "x", "rnn": "pre_state", "select_input": "x"}


def with_dtype(graph: Graph, dtype: NumpyDtype) -> Graph:
    modes = [mode for mode in (graph, graph.training) if mode]
    statistics = {x.name for mode in modes for x in statistics_in(mode.body)}
    running = {name for mode in modes for name in mode.updated} - statistics
    flows = list(map(Dataflow, modes))
    is_half = widened(dtype) != dtype
    parts = float32_parts(flows) if is_half else [Float32Parts(set(), set())] * len(flows)
    graph, *training = (
        _converted(flow, dtype, kept, statistics, running)
        for flow, kept in zip(flows, parts, strict=True)
    )
    return dataclasses.replace(graph, training=training[0] if training else None)


def _converted(
    flow: Dataflow, dtype: NumpyDtype, kept: Float32Parts, statistics: set[str], running: set[str]
) -> Graph:
    """`statistics` are weights that an op keeps accurate. The graph updates the `running` ones."""
    graph = flow.graph
    first = len(graph.outputs) - len(graph.updated)
    updates = dict(zip(graph.updated, graph.body.results[first:], strict=True))
    accurate = {x for x in graph.weight_values if x.name in statistics | running}
    accurate |= set(values_in(updates.values()))
    for weight in graph.weight_values:
        if weight.name in running & updates.keys():
            accurate |= needed_for(
                [updates[weight.name]], lambda x: flow.sources.get(x, ())
            ) & flow.after([weight])
    dtypes = {x: _like(x.dtype, dtype) for x in flow.after(graph.body.parameters[:-1])}
    dtypes |= {x: widened(dtype) for x in accurate if is_float(x)}
    dtypes |= {x: widened(dtype) for x in kept.values if x in dtypes and is_float(x)}
    converter = _Converter(dtype, dtypes, kept._replace(values=kept.values - accurate))

    def converted(spec: TensorSpec, is_accurate: bool = False) -> TensorSpec:
        new = widened(dtype) if is_accurate else dtype
        return spec._replace(dtype=new) if spec.dtype in FLOATING else spec

    def declared(specs: Sequence[TensorSpec], values: Sequence[Value]) -> tuple[TensorSpec, ...]:
        return tuple(
            x._replace(dtype=np.dtype(dtypes.get(v, x.dtype)))
            for x, v in zip(specs, values, strict=False)
        )

    outputs = tuple(converted(spec, i >= first) for i, spec in enumerate(graph.outputs))
    return dataclasses.replace(
        graph,
        body=converter.block(graph.body, [spec.dtype for spec in outputs]),
        inputs=declared(graph.inputs, graph.body.parameters),
        outputs=outputs,
        weights=declared(graph.weights, graph.weight_values),
        stored=graph.weights if graph.stored is None else graph.stored,
        uncast=graph.weights if graph.uncast is None else graph.uncast,
        labels={label: converter.value(x) for label, x in graph.labels.items()},
    )


def _like(old: NumpyDtype | None, dtype: NumpyDtype) -> NumpyDtype | None:
    if old is None:
        return None
    return np.result_type(widened(dtype), np.complex64) if old in COMPLEX else dtype


class _Converter:
    """Rebuilds blocks, so that the values in `dtypes` have those."""

    def __init__(
        self, dtype: NumpyDtype, dtypes: dict[Value, NumpyDtype | None], kept: Float32Parts
    ) -> None:
        self._dtype, self._kept = dtype, kept.values
        self._nodes: list[Node] = []
        self._new = {x: dataclasses.replace(x, dtype=new) for x, new in dtypes.items()}
        self._masked = set(map(self.value, kept.masked))
        self._widened = {self._new[x] for x in kept.values if x in self._new}

    def value(self, old: Value) -> Value:
        return self._new.get(old, old)

    def block(self, block: Block, result_dtypes: Sequence[NumpyDtype | None]) -> Block:
        outer, self._nodes = self._nodes, []
        for node in block.nodes:
            self._add(node)
        results = substitute(list(block.results), self.value)
        results = [self._cast(x, new) for x, new in zip(results, result_dtypes, strict=True)]
        nodes, self._nodes = self._nodes, outer
        return Block(tuple(nodes), retarget(block.parameters, self.value), tuple(results))

    def _add(self, node: Node) -> None:
        given = substitute(node.arguments, self.value)
        made = [self._new[x] for x in node.writes if x in self._new]
        dtypes = [self.value(x).dtype for x in node.writes]
        is_kept = not self._kept.isdisjoint(node.writes)
        if made and node.op == "while":
            given["state"] = [*map(self._cast, given["state"], dtypes)]
        elif made and (name := _HANDED_ON.get(node.op)):
            dtype = widened(self._dtype) if is_kept else self._dtype
            given[name] = jax.tree.map(lambda x: self._cast(x, dtype), given[name])
        if made and not node.blocks and is_kept:
            given = substitute(given, self._widen)
        elif made:
            given |= {x: substitute(given[x], self._narrow) for x in product_operands(node)}
        for name in ("dtype", "out_dtype"):
            if made and made[0].dtype is not None and given.get(name) is not None:
                given[name] = made[0].dtype
        # Where an op reads or gives floats of several dtypes, its results may have any of them.
        floats = {x.dtype for x in (*jax.tree.leaves(given), *made) if is_float(x)}
        reads_list = any(x.dtype is None and x in self._new for x in node.reads)
        is_mixed = (len(floats) > 1 or reads_list) and not node.blocks
        raw = {x: Value() for x in made if is_mixed and is_float(x)}

        results = retarget(node.results, lambda x: raw.get(self.value(x), self.value(x)))
        blocks = tuple(self.block(block, dtypes) for block in node.blocks)
        self._nodes.append(Node(node.op, given, results, blocks))
        self._nodes += [
            Node("cast", {"x": x, "dtype": new.dtype}, (new,)) for new, x in raw.items()
        ]

    def _widen(self, x: Value) -> Argument:
        return self._cast(x, widened(self._dtype)) if x.dtype == self._dtype else x

    def _narrow(self, x: Value) -> Argument:
        return self._cast(x, self._dtype) if x in self._widened else x

    def _cast(self, x: Argument, dtype: NumpyDtype | None) -> Argument:
        """A mask of -1e9 stays finite, whereas an activation that overflows must show."""
        if dtype is None or dtype not in FLOATING or not is_float(x) or x.dtype == dtype:
            return x
        limit = float(jnp.finfo(dtype).max)
        if isinstance(x, np.ndarray):
            return np.where(np.isinf(x), x, x.astype("float64").clip(-limit, limit)).astype(dtype)

        def emit(op: str, result_dtype: NumpyDtype, /, **arguments: Argument) -> Value:
            self._nodes.append(Node(op, arguments, (result := Value("", result_dtype, x.shape),)))
            return result

        if x in self._masked and dtype.itemsize < x.dtype.itemsize:
            clipped = emit("clip", x.dtype, x=x, min=-limit, max=limit)
            is_finite = emit("isfinite", np.dtype(bool), x=x)
            x = emit("where", x.dtype, condition=is_finite, x=clipped, y=x)
        return emit("cast", dtype, x=x, dtype=dtype)
