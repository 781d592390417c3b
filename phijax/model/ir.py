"""The one graph that both of Paddle's formats become."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from phijax.core.dtypes import NumpyDtype


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """What a node makes. Its name is for messages alone."""

    name: str = ""


Argument = Any
"""A `Value`, a literal, or a list of arguments. None is an absent operand or an unset variable."""

Target = Value | tuple[Value, ...] | None
"""Where a result goes. A tuple takes a list apart."""


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """A call of an op by keyword.

    An `if` has a `condition` and two blocks. A `while` has a `state`, whose first item is its
    condition, and a block that maps one state to the next.
    """

    op: str
    arguments: dict[str, Argument]
    results: tuple[Target, ...] = ()
    blocks: tuple[Block, ...] = ()

    @functools.cached_property
    def reads(self) -> tuple[Value, ...]:
        captured = (value for block in self.blocks for value in block.captured)
        return tuple(dict.fromkeys((*values_in(self.arguments.values()), *captured)))

    @property
    def writes(self) -> Iterator[Value]:
        return values_in(self.results)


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
    """

    body: Block
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    weights: tuple[TensorSpec, ...]
    trainable: frozenset[str]
    unsupported: dict[str, int]
    has_nominal_sizes: bool
    format: str
    source: bytes


def values_in(arguments: Iterable[Argument]) -> Iterator[Value]:
    for argument in arguments:
        if isinstance(argument, Value):
            yield argument
        elif isinstance(argument, list | tuple):
            yield from values_in(argument)


def substitute(argument: Argument, lookup: Callable[[Value], Any]) -> Any:
    """`argument` with each value replaced."""
    if isinstance(argument, list):
        return [substitute(item, lookup) for item in argument]
    return lookup(argument) if isinstance(argument, Value) else argument


def copy(target: Target, source: Argument) -> Node:
    """An assignment. It leaves no node, so constants and lists reach the ops that use them."""
    return Node("copy", {"x": source}, (target,))
