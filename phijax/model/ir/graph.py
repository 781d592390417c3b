"""The one graph that both of Paddle's formats become."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from phijax.core.dtypes import INEXACT, NumpyDtype
from phijax.model.ir.nesting import Nesting


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """What a node makes.

    Attributes:
        name: For messages alone.
        dtype: As the file declares it, or None for what is no tensor or is not declared.
        shape: Likewise. A size of None may differ from call to call.
        is_relied_on: Whether a pass has taken that rank for true, so that a run must check it.
    """

    name: str = ""
    dtype: NumpyDtype | None = None
    shape: tuple[int | None, ...] | None = None
    is_relied_on: bool = False

    @property
    def ndim(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def may_be_inexact(self) -> bool:
        """A list may, as may whatever else has no declared dtype."""
        return self.dtype is None or self.dtype in INEXACT


_NESTS = list, tuple, dict

Argument = Any
"""A `Value`, a literal, or a list or dict of them. None is an absent or unset operand."""

Target = Value | tuple[Value, ...] | None
"""Where a result goes. A tuple takes a list apart."""


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """A call of an op by keyword.

    An `if` has a `condition` and two blocks. A `while` has a `state`, whose first item is its
    condition, and a block that maps one state to the next.

    Attributes:
        role: What `graph_breaks.py` has found, once the passes are done: that a shape is computed
            from its result, which follows from shapes itself, or that it needs values.
    """

    op: str
    arguments: dict[str, Argument]
    results: tuple[Target, ...] = ()
    blocks: tuple[Block, ...] = ()
    role: Literal["size", "break"] | None = None
    reads: tuple[Value, ...] = dataclasses.field(init=False, repr=False)
    writes: tuple[Value, ...] = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        read = values_in([*self.arguments.values(), *(block.captured for block in self.blocks)])
        vars(self).update(reads=tuple(dict.fromkeys(read)), writes=tuple(values_in(self.results)))

    @property
    def name(self) -> str:
        """Messages know a node by what it makes."""
        return next((value.name for value in self.writes if value.name), "")

    def with_arguments(self, **arguments: Argument) -> Node:
        return dataclasses.replace(self, arguments=self.arguments | arguments)

    def __str__(self) -> str:
        return next(_Printer().node(self))


@dataclasses.dataclass(frozen=True, eq=False)
class Block:
    nodes: tuple[Node, ...]
    parameters: tuple[Value, ...] = ()
    results: tuple[Argument, ...] = ()

    @functools.cached_property
    def last_reads(self) -> dict[Value, int]:
        """The position of the last node that reads each value. Results are read after them all."""
        positions = {value: i for i, node in enumerate(self.nodes) for value in node.reads}
        return positions | dict.fromkeys(values_in(self.results), len(self.nodes))

    @functools.cached_property
    def captured(self) -> tuple[Value, ...]:
        """The values that come from the blocks around this one."""
        own = {*self.parameters, *(value for node in self.nodes for value in node.writes)}
        return tuple(value for value in self.last_reads if value not in own)

    @functools.cached_property
    def ops(self) -> frozenset[str]:
        """Those that it calls, in the blocks within too."""
        return frozenset(node.op for node in self.walk())

    @functools.cached_property
    def breaks(self) -> tuple[int, ...]:
        """The positions of the nodes with that role."""
        return tuple(i for i, node in enumerate(self.nodes) if node.role == "break")

    def mapped(self, change: Callable[[Node], Node | None]) -> Block:
        """With each node changed, or dropped for None, in the blocks within too."""

        def within(node: Node) -> Node:
            return dataclasses.replace(node, blocks=tuple(x.mapped(change) for x in node.blocks))

        nodes = (change(within(node) if node.blocks else node) for node in self.nodes)
        return dataclasses.replace(self, nodes=tuple(filter(None, nodes)))

    def walk(self) -> Iterator[Node]:
        """Its nodes, and those of the blocks within."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


class TensorSpec(NamedTuple):
    """A tensor as a file declares it. A size of None may differ from call to call."""

    name: str
    shape: tuple[int | None, ...]
    dtype: NumpyDtype

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{shape_text(self.shape)}"

    def as_value(self) -> Value:
        return Value(self.name, self.dtype, self.shape)


def shapes_agree(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Whether they are equal wherever neither has None."""
    pairs = zip(first, second, strict=True)
    return len(first) == len(second) and all(a is None or b is None or a == b for a, b in pairs)


def shape_text(sizes: Iterable[int | None]) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in sizes)}]"


@dataclasses.dataclass(frozen=True)
class Graph:
    """A model without its weights.

    Attributes:
        body: Its parameters are the inputs, the weights, and last a random key.
        weights: In the order of the weights file.
        trainable: The names of the weights that are no statistics or other buffers.
        unsupported: What stands in the way of running it, and how often each occurs.
        has_nominal_sizes: Whether the height and width of an input image are only a suggestion.
            Paddle 2 never checked them, and published models are run at other sizes.
        source: The graph file as it is to be saved.
        weights_info: Likewise Paddle 2's `.pdiparams.info`, which says what is frozen, or None.
        stored: The weights that belong with `source`, where they are not simply `weights`.
        is_cut: Whether its outputs are others than those of `source`.
        uncast: Its weights before `astype`, or None. A graph that has them casts what it is given.
        updated: The weights that a call changes. Their new values are its last outputs.
        training: The graph of the training mode, with the same weights, if one was captured.
        labels: Further names for values: the sublayers of a live layer that gave them.
        state_names: The weight for each key of a live layer's `state_dict`.
        nesting: How a live layer's inputs and outputs are nested.
        failure: Why this mode of a live layer could not be captured. It then has no nodes.
        why_fixed: What went wrong with the first sizes of a live layer's examples left free.
    """

    body: Block
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...] = ()
    weights: tuple[TensorSpec, ...] = ()
    trainable: frozenset[str] = frozenset()
    unsupported: dict[str, int] = dataclasses.field(default_factory=dict)
    has_nominal_sizes: bool = False
    format: str = "PIR"
    source: bytes = b""
    weights_info: bytes | None = None
    stored: tuple[TensorSpec, ...] | None = None
    is_cut: bool = False
    uncast: tuple[TensorSpec, ...] | None = None
    updated: tuple[str, ...] = ()
    training: Graph | None = None
    labels: dict[str, Value] = dataclasses.field(default_factory=dict)
    state_names: dict[str, str] | None = None
    nesting: Nesting | None = None
    failure: str = ""
    why_fixed: str = ""

    @property
    def weight_values(self) -> tuple[Value, ...]:
        return self.body.parameters[len(self.inputs) : -1]

    @property
    def key(self) -> Value:
        return self.body.parameters[-1]

    @property
    def is_pir(self) -> bool:
        return self.format.startswith("PIR")

    @property
    def is_random(self) -> bool:
        return self.key in self.body.last_reads

    def with_body(self, body: Block) -> Graph:
        return dataclasses.replace(self, body=body)

    def with_results(self, results: Iterable[Argument], outputs: Iterable[TensorSpec]) -> Graph:
        body = dataclasses.replace(self.body, results=tuple(results))
        return dataclasses.replace(self, body=body, outputs=tuple(outputs))

    def probing(self, values: Sequence[Value]) -> Graph:
        """It gives these values, as outputs that are numbered and have no true types."""
        specs = (TensorSpec(str(i), (), np.dtype(float)) for i in range(len(values)))
        return self.with_results(values, specs)

    def with_weights(self, weights: Iterable[TensorSpec]) -> Graph:
        """It takes these, among which are all that it reads."""
        own = {spec.name: x for spec, x in zip(self.weights, self.weight_values, strict=True)}
        specs, inputs = tuple(weights), self.body.parameters[: len(self.inputs)]
        values = (own.get(spec.name) or spec.as_value() for spec in specs)
        return dataclasses.replace(
            self,
            body=dataclasses.replace(self.body, parameters=(*inputs, *values, self.key)),
            weights=specs,
            trainable=self.trainable.intersection(spec.name for spec in specs),
            stored=self.weights if self.stored is None else self.stored,
        )

    def __str__(self) -> str:
        return "\n".join(_Printer().block(self.body, "graph"))

    def __repr__(self) -> str:
        return f"<Graph of {sum(1 for _ in self.body.walk())} nodes>"


def values_in(arguments: Iterable[Argument]) -> list[Value]:
    found = []
    for argument in arguments:
        if type(argument) is Value:
            found.append(argument)
        elif isinstance(argument, _NESTS):
            found += values_in(argument.values() if isinstance(argument, dict) else argument)
    return found


def substitute(argument: Argument, lookup: Callable[[Value], Any]) -> Any:
    """`argument` with each value replaced."""
    if type(argument) is Value:
        return lookup(argument)
    if isinstance(argument, list):
        return [substitute(item, lookup) for item in argument]
    if isinstance(argument, dict):
        return {key: substitute(item, lookup) for key, item in argument.items()}
    return argument


def retarget(targets: Iterable[Any], lookup: Callable[[Value], Value]) -> tuple[Any, ...]:
    """A node's results with each value replaced."""
    return tuple(retarget(x, lookup) if isinstance(x, tuple) else x and lookup(x) for x in targets)


def frozen(x: Argument, lookup: Callable[[Value], Hashable]) -> Any:
    """Equal for arguments that mean the same. `repr` tells 1 from 1.0, and 0.0 from -0.0."""
    if isinstance(x, Value):
        return Value, lookup(x)
    if isinstance(x, dict):
        return dict, frozen([*x.items()], lookup)
    if isinstance(x, list | tuple):
        return type(x), *(frozen(item, lookup) for item in x)
    if isinstance(x, np.ndarray | np.generic):
        return type(x), x.dtype, x.shape, x.tobytes()
    if isinstance(x, int | float | complex):
        return repr(x)
    return (type(x), x) if isinstance(x, Hashable) else (id, id(x))


def copy(target: Target, source: Argument) -> Node:
    """An assignment. It leaves no node, so constants and lists reach the ops that use them."""
    return Node("copy", {"x": source}, (target,))


class _Printer:
    """Gives lines of text, in which values that share a name are told apart by a number."""

    def __init__(self) -> None:
        self._labels: dict[Value, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def block(self, block: Block, title: str) -> Iterator[str]:
        yield f"{title}:"
        used = (value for value in block.parameters if value in block.last_reads or block.captured)
        lines = [f"takes {self._declared(value)}" for value in used]
        lines += [line for node in block.nodes for line in self.node(node)]
        lines.append(f"gives {', '.join(map(self._text, block.results))}")
        yield from (f"  {line}" for line in lines)

    def node(self, node: Node) -> Iterator[str]:
        arguments = ", ".join(f"{name}={self._text(x)}" for name, x in node.arguments.items())
        yield f"{', '.join(map(self._declared, node.writes))} = {node.op}({arguments})"
        titles = ("then", "else") if node.op == "if" else ("do",)
        for block, title in zip(node.blocks, titles, strict=False):
            yield from (f"  {line}" for line in self.block(block, title))

    def _declared(self, value: Value) -> str:
        if value.dtype is None:
            return self._text(value)
        shape = "" if value.shape is None else shape_text(value.shape)
        return f"{self._text(value)}: {value.dtype}{shape}"

    def _text(self, argument: Argument) -> str:
        if isinstance(argument, list | tuple):
            return f"[{', '.join(map(self._text, argument))}]"
        if isinstance(argument, dict):
            return f"{{{', '.join(f'{k}: {self._text(x)}' for k, x in argument.items())}}}"
        if isinstance(argument, np.ndarray):
            return " ".join(np.array2string(argument, threshold=8, separator=", ").split())
        if isinstance(argument, float):
            return f"{argument:.7g}"
        if not isinstance(argument, Value):
            return repr(argument) if isinstance(argument, str) else str(argument)
        if argument not in self._labels:
            name = argument.name if argument.name.isprintable() else ascii(argument.name)
            count = self._counts[name]
            self._counts[name] += 1
            self._labels[argument] = f"{name or '%'}'{count}" if count or not name else name
        return self._labels[argument]


def needed_for(
    wanted: Iterable[Argument], sources: Callable[[Value], Iterable[Argument]]
) -> set[Value]:
    """The values in `wanted`, their sources, and so on."""
    needed: set[Value] = set()
    waiting = list(values_in(wanted))
    while waiting:
        if (value := waiting.pop()) not in needed:
            needed.add(value)
            waiting.extend(values_in(sources(value)))
    return needed
