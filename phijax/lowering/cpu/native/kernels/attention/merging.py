"""Joins the results of threads that each attended to a share of the keys."""

from phijax.definitions.attention import Attended
from phijax.lowering.cpu.native import language as nl


def merge(result: Attended, shares: Attended, empty: float) -> Attended:
    """The shares follow each other along the batch."""
    tasks = nl.count_tasks(result.peak.size, shares.out.size / 4)
    return _merge(*shares, out=result, tasks=tasks, empty=empty)


@nl.kernel
def _merge(
    task: nl.Task,
    outs: nl.Pointer,
    peaks: nl.Buffer,
    totals: nl.Pointer,
    y: nl.Buffer,
    peak: nl.Buffer,
    total: nl.Pointer,
    *,
    empty: nl.Vector,
) -> None:
    (_, queries, heads, size), count = y.shape, peak.size
    for number, unit, query in nl.each_pair(*task.share(count), queries):
        start = ((unit // heads * queries + query) * heads + unit % heads) * size
        top, weight = nl.Var(peaks.broadcast(number)), nl.Var(0.0)
        for at in nl.loop(number + count, peaks.size, count):
            top.value = nl.greater(top.value, peaks.broadcast(at))
        for at in nl.loop(number, peaks.size, count):
            weight.value += totals.broadcast(at) * nl.exp(peaks.broadcast(at) - top.value)
        for i, lanes in nl.vectors(size):
            mixed = nl.Var(0.0)
            for part in nl.loop(peaks.size // count):
                at = part * count + number
                own = totals.broadcast(at) * nl.exp(peaks.broadcast(at) - top.value) / weight.value
                term = own * outs.load(part * y.size + start + i, lanes)
                mixed.value += nl.select(own.equals(0.0), 0.0, term)
            y.store(start + i, nl.select(weight.value.equals(0.0), empty, mixed.value), lanes)
        peak.store_first(number, top.value)
        total.store_first(number, weight.value)
