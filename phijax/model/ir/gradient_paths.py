"""Counts the paths that a gradient takes through a graph. A cut that is added or lost shows so."""

import collections
from collections.abc import Mapping, Sequence

from phijax.model.ir.graph import Block, Value, values_in

_CUTS = ("share_data", "shape", "shape64")


def count_paths(
    block: Block, of_results: Sequence[int], conditions: Mapping[Value, bool]
) -> collections.Counter[Value]:
    """For each value, those that lead to it from the results, each of which starts so many.

    Where `conditions` do not say which branch runs, that with more paths counts. A loop is one op.
    """
    counts = collections.Counter[Value]()

    def add(values: Sequence[Value], count: int) -> None:
        for x in values:
            counts[x] += count * x.may_be_inexact

    for result, count in zip(block.results, of_results, strict=True):
        add(values_in([result]), count)
    for node in reversed(block.nodes):
        given = [sum(counts[x] for x in values_in([target])) for target in node.results]
        if node.op == "if":
            first, second = (count_paths(branch, given, conditions) for branch in node.blocks)
            holds = next(map(conditions.get, values_in(node.arguments.values())), None)
            counts.update(first | second if holds is None else first if holds else second)
        elif node.op not in _CUTS:
            add(node.reads if node.blocks else values_in(node.arguments.values()), sum(given))
    return counts
