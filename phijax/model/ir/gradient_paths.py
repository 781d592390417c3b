"""Counts the paths that a gradient takes through a graph. A cut that is added or lost shows so."""

import collections
from collections.abc import Sequence

from phijax.core.dtypes import INEXACT
from phijax.model.ir.graph import Block, Value, values_in

_CUTS = ("share_data", "shape", "shape64")


def count_paths(block: Block, of_results: Sequence[int]) -> collections.Counter[Value]:
    """For each value, those that lead to it from the results, each of which starts so many.

    Of two branches, the one with more paths counts. A loop counts as one op.
    """
    counts = collections.Counter[Value]()

    def add(values: Sequence[Value], count: int) -> None:
        for x in values:
            counts[x] += count * (x.dtype is None or x.dtype in INEXACT)

    for result, count in zip(block.results, of_results, strict=True):
        add(values_in([result]), count)
    for node in reversed(block.nodes):
        given = [sum(counts[x] for x in values_in([target])) for target in node.results]
        if node.op == "if":
            first, second = (count_paths(branch, given) for branch in node.blocks)
            counts.update(first | second)
        elif node.op not in _CUTS:
            add(node.reads if node.blocks else values_in(node.arguments.values()), sum(given))
    return counts
