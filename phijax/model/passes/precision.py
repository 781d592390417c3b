"""Gives a graph another floating dtype, for its weights and its activations.

An activation is what the values of floating inputs and weights flow into. The other floats keep
their dtype: those made of shapes, integers and literals, such as a size or a position, and in half
precision the running statistics. An op that reads both kinds promotes, and its result is cast.
"""

import collections
import dataclasses
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np

from phijax.core.dtypes import COMPLEX, FLOATING, INEXACT, NumpyDtype, widened
from phijax.model.ir import (
    Argument,
    Block,
    Graph,
    Node,
    Target,
    TensorSpec,
    Value,
    substitute,
    values_in,
)
from phijax.model.passes.normal_form import statistics_in
from phijax.model.passes.pruning import needed_for, sources_in

# The operands that go into lists or loops, whose items must agree, and so are cast before the op.
_HANDED_ON = {"array_write": "x", "rnn": "pre_state", "select_input": "x", "while": "state"}


def with_dtype(graph: Graph, dtype: NumpyDtype) -> Graph:
    modes = [mode for mode in (graph, graph.training) if mode]
    statistics = {x.name for mode in modes for x in statistics_in(mode.body)}
    running = {name for mode in modes for name in mode.updated} - statistics
    graph, *training = (_converted(mode, dtype, statistics, running) for mode in modes)
    return dataclasses.replace(graph, training=training[0] if training else None)


def _converted(graph: Graph, dtype: NumpyDtype, statistics: set[str], running: set[str]) -> Graph:
    """`statistics` are weights that an op keeps accurate. The graph updates the `running` ones."""
    sources, readers = sources_in(graph.body), collections.defaultdict(list)
    for value, arguments in sources.items():
        for source in values_in(arguments):
            readers[source].append(value)

    def reached_from(values: Iterable[Value]) -> set[Value]:
        return needed_for(
            filter(_may_be_float, values), lambda x: filter(_may_be_float, readers[x])
        )

    first = len(graph.outputs) - len(graph.updated)
    updates = dict(zip(graph.updated, graph.body.results[first:], strict=True))
    accurate = {x for x in graph.weight_values if x.name in statistics | running}
    accurate |= set(values_in(updates.values()))
    for weight in graph.weight_values:
        if weight.name in running & updates.keys():
            behind = needed_for([updates[weight.name]], lambda x: sources.get(x, ()))
            accurate |= behind & reached_from([weight])
    dtypes = {x: _like(x.dtype, dtype) for x in reached_from(graph.body.parameters[:-1])}
    dtypes |= {x: widened(dtype) for x in accurate if _is_float(x)}
    converter = _Converter(dtype, dtypes)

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


def _may_be_float(value: Value) -> bool:
    return value.dtype is None or value.dtype in INEXACT


def _is_float(x: Argument) -> bool:
    return isinstance(x, Value | np.ndarray) and x.dtype is not None and x.dtype in FLOATING


class _Converter:
    """Rebuilds blocks, so that the values in `dtypes` have those."""

    def __init__(self, dtype: NumpyDtype, dtypes: dict[Value, NumpyDtype | None]) -> None:
        self._dtype = dtype
        self._new = {x: dataclasses.replace(x, dtype=new) for x, new in dtypes.items()}

    def value(self, old: Value) -> Value:
        return self._new.get(old, old)

    def block(self, block: Block, result_dtypes: Sequence[NumpyDtype | None]) -> Block:
        nodes: list[Node] = []
        for node in block.nodes:
            self._add(node, nodes)
        results = substitute(list(block.results), self.value)
        results = [_cast(x, new, nodes) for x, new in zip(results, result_dtypes, strict=True)]
        return Block(tuple(nodes), tuple(map(self.value, block.parameters)), tuple(results))

    def _add(self, node: Node, nodes: list[Node]) -> None:
        given = {name: substitute(x, self.value) for name, x in node.arguments.items()}
        made = [self._new[x] for x in node.writes if x in self._new]
        dtypes = [self.value(x).dtype for x in node.writes]
        if made and (name := _HANDED_ON.get(node.op)):
            given[name] = self._handed_on(node, given[name], dtypes, nodes)
        for name in ("dtype", "out_dtype"):
            if made and made[0].dtype is not None and given.get(name) is not None:
                given[name] = made[0].dtype
        # Where an op reads or gives floats of several dtypes, its results may have any of them.
        floats = {x.dtype for x in (*_tensors(given.values()), *made) if _is_float(x)}
        reads_list = any(x.dtype is None and x in self._new for x in node.reads)
        is_mixed = (len(floats) > 1 or reads_list) and not node.blocks
        raw = {x: Value() for x in made if is_mixed and _is_float(x)}

        def target(old: Target) -> Target:
            if isinstance(old, tuple):
                return tuple(raw.get(x, x) for x in map(self.value, old))
            return old and raw.get(self.value(old), self.value(old))

        blocks = tuple(self.block(block, dtypes) for block in node.blocks)
        nodes.append(Node(node.op, given, tuple(map(target, node.results)), blocks))
        nodes += [Node("cast", {"x": x, "dtype": new.dtype}, (new,)) for new, x in raw.items()]

    def _handed_on(
        self, node: Node, x: Argument, dtypes: Sequence[NumpyDtype | None], nodes: list[Node]
    ) -> Argument:
        if node.op == "while":
            return [_cast(item, new, nodes) for item, new in zip(x, dtypes, strict=True)]
        if isinstance(x, list):
            return [_cast(item, self._dtype, nodes) for item in x]
        return _cast(x, self._dtype, nodes)


def _tensors(arguments: Iterable[Argument]) -> list[Argument]:
    return [item for x in arguments for item in (x if isinstance(x, list) else [x])]


def _cast(x: Argument, dtype: NumpyDtype | None, nodes: list[Node]) -> Argument:
    if dtype is None or dtype not in FLOATING or not _is_float(x) or x.dtype == dtype:
        return x
    if isinstance(x, np.ndarray):
        limit = float(jnp.finfo(dtype).max)  # A mask of -1e9 must stay finite in float16.
        return np.where(np.isinf(x), x, x.astype("float64").clip(-limit, limit)).astype(dtype)
    result = Value("", dtype, x.shape)
    nodes.append(Node("cast", {"x": x, "dtype": dtype}, (result,)))
    return result
