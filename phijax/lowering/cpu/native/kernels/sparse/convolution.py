"""Sparse convolution: for each tap, GEMM tiles that read and write the rows that it joins.

A task takes a block of outputs through all taps, so that they stay in the cache.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from jax import ShapeDtypeStruct

from phijax.core.variants import require
from phijax.definitions.sparse_conv import (
    convolve_sites,
    find_neighbors,
    invert_rulebook,
    sites_filter_grad,
)
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.microkernel import Tile
from phijax.lowering.cpu.native.kernels.gemm.panels import tile_height
from phijax.lowering.cpu.native.kernels.reduce.sums import add_parts
from phijax.lowering.cpu.native.kernels.sparse.products import Strip

_BLOCK = 512  # outputs
_SLOTS_PER_SITE = 8  # of the hash table, so that a search for an empty site mostly ends at once


def _slot_of(site: nl.Int, slots: nl.Int) -> nl.Int:
    """Multiplicative hashing, in steps that do not overflow."""
    mixed = site % 2**31 * 2654435761 + site // 2**31 * 1540483477
    return mixed % 2**32 * slots // 2**32


def _search(table: nl.Pointer, sites: nl.Pointer, site: nl.Int, count: nl.Int) -> nl.Int:
    """The slot that has this site's row, or the free one where it belongs."""
    slots = count * _SLOTS_PER_SITE
    slot = nl.Var(_slot_of(site, slots))

    def is_taken_by_another() -> nl.Bool:
        row = table.read(slot.value)
        return (row < count) & sites.read(nl.minimum(row, count - 1)).differs(site)

    for _ in nl.loop_while(is_taken_by_another):
        slot.value = nl.select(slot.value + 1 < slots, slot.value + 1, 0)
    return slot.value


@nl.kernel
def _hash_sites(task: nl.Task, sites: nl.Pointer, table: nl.Pointer, *, count: nl.Int) -> None:
    nl.fill(table, count * _SLOTS_PER_SITE, count.to_vector("int32"))
    for row in nl.loop(count):
        with nl.when((site := sites.read(row)) >= 0):
            table.write(_search(table, sites, site, count), row)


@nl.kernel
def _look_up(
    task: nl.Task,
    table: nl.Pointer,
    sites: nl.Buffer,
    corners: nl.Buffer,
    taps: nl.Buffer,
    rulebook: nl.Pointer,
) -> None:
    for i, tap, output in nl.each_pair(*task.share(taps.size * corners.size), corners.size):
        for is_site in nl.branch((corner := corners.read(output)) >= 0):
            site = corner + taps.read(tap)
            row = table.read(_search(table, sites, site, sites.size)) if is_site else sites.size
            rulebook.write(i, row)


@nl.planner(find_neighbors, "any")
def _find_neighbors(
    result: ShapeDtypeStruct, sites: nl.Tensor, corners: nl.Tensor, taps: nl.Tensor
) -> nl.Tensor:
    require(len(sites) * _SLOTS_PER_SITE < 2**31, "the hash table would be too large")
    slots = ShapeDtypeStruct((len(sites) * _SLOTS_PER_SITE,), "int32")
    table = _hash_sites(sites, out=slots, tasks=1, count=len(sites))
    tasks = nl.count_tasks(result.size, 10 * result.size)
    return _look_up(table, sites, corners, taps, out=result, tasks=tasks)


@nl.kernel
def _invert(task: nl.Task, rulebook: nl.Buffer, inverse: nl.Buffer) -> None:
    (taps, outputs), inputs, spare = rulebook.shape, inverse.shape[1], nl.local(1, "int32")
    for tap in nl.loop(*task.share(taps)):
        nl.fill(own := inverse + tap * inputs, inputs, outputs.to_vector("int32"))
        for output in nl.loop(outputs):
            row = rulebook.read(tap * outputs + output)
            (own + row).where(row.is_index_of(inputs), spare).write(0, output)


@nl.planner(invert_rulebook, "any")
def _invert_rulebook(result: ShapeDtypeStruct, rulebook: nl.Tensor, inputs: int) -> nl.Tensor:
    return _invert(rulebook, out=result, tasks=nl.count_tasks(len(rulebook), 2 * rulebook.size))


class _Sizes(NamedTuple):
    taps: nl.Int
    inputs: nl.Int
    outputs: nl.Int
    channels: nl.Int
    out_channels: nl.Int


class _Pairs(NamedTuple):
    """The inputs and outputs that one tap joins, as tables of where their rows start."""

    tap: nl.Int
    total: nl.Int
    inputs: nl.Pointer
    outputs: nl.Pointer


_Lanes = list[tuple[nl.Int, nl.Int | None]]
"""The offset and count of each vector of a strip."""


def _each_strip(
    rulebook: nl.Pointer, first: nl.Int, last: nl.Int, n: _Sizes, strip: Strip
) -> Iterator[tuple[_Pairs, _Lanes]]:
    """For a block of outputs: the pairs of each tap, with each strip of the output channels."""
    inputs, outputs = nl.local(_BLOCK, "int64"), nl.local(_BLOCK, "int64")
    for tap in nl.loop(n.taps):
        found = nl.Var(0)
        for output in nl.loop(first, last):
            row = rulebook.read(tap * n.outputs + output)
            inputs.write(found.value, row * n.channels)  # A branch here would be mispredicted.
            outputs.write(found.value, output * n.out_channels)
            found.value += nl.select(row.is_index_of(n.inputs), 1, 0)
        with nl.when(found.value > 0):
            for at in nl.loop(0, n.out_channels, strip.size):
                lanes = [(at + j, count) for j, count in strip.lanes(n.out_channels - at)]
                yield _Pairs(tap, found.value, inputs, outputs), lanes


def _add_tile(tile: Tile, rows: list[nl.Pointer], count: nl.Int, lanes: _Lanes) -> None:
    """Adds its first `count` rows."""
    for i, (row, sums) in enumerate(zip(rows, tile.sums, strict=True)):
        with nl.when(count > i):
            for total, (j, own) in zip(sums, lanes, strict=True):
                row.store(j, row.load(j, own) + total.value, own)


@nl.kernel
def _convolve(
    task: nl.Task,
    x: nl.Pointer,
    filter: nl.Pointer,
    rulebook: nl.Pointer,
    out: nl.Pointer,
    *,
    n: _Sizes,
    strip: Strip,
) -> None:
    (start, stop), height = task.share(n.outputs), tile_height(strip.vectors)
    for first in nl.loop(start, stop, _BLOCK):
        last = nl.minimum(first + _BLOCK, stop)
        nl.fill(out + first * n.out_channels, (last - first) * n.out_channels)
        for (tap, total, inputs, outputs), lanes in _each_strip(rulebook, first, last, n, strip):
            for pair in nl.loop(0, total, height):
                # The last pair stands in for those past the end.
                chosen = [nl.minimum(pair + i, total - 1) for i in range(height)]
                rows, tile = [x + inputs.read(i) for i in chosen], Tile(height, strip.vectors)
                for k in nl.loop(n.channels):
                    weights = filter + (tap * n.channels + k) * n.out_channels
                    tile.add_outer_product(rows, k, [weights.load(*lane) for lane in lanes])
                _add_tile(tile, [out + outputs.read(i) for i in chosen], total - pair, lanes)


@nl.kernel
def _filter_grad(
    task: nl.Task,
    x: nl.Pointer,
    out_grad: nl.Pointer,
    rulebook: nl.Pointer,
    copies: nl.Pointer,
    *,
    n: _Sizes,
    strip: Strip,
) -> None:
    """Each task sums its outputs into a copy of its own."""
    size, height = n.taps * n.channels * n.out_channels, tile_height(strip.vectors)
    nl.fill(grad := copies + task.number * size, size)
    start, stop = task.share(n.outputs)
    for first in nl.loop(start, stop, _BLOCK):
        last = nl.minimum(first + _BLOCK, stop)
        for (tap, total, inputs, outputs), lanes in _each_strip(rulebook, first, last, n, strip):
            for channel in nl.loop(0, n.channels, height):
                chosen = [nl.minimum(channel + i, n.channels - 1) for i in range(height)]
                columns, tile = [x + i for i in chosen], Tile(height, strip.vectors)
                for pair in nl.loop(total):
                    row = out_grad + outputs.read(pair)
                    right = [row.load(*lane) for lane in lanes]
                    tile.add_outer_product(columns, inputs.read(pair), right)
                rows = [grad + (tap * n.channels + i) * n.out_channels for i in chosen]
                _add_tile(tile, rows, n.channels - channel, lanes)


def _launch(x: nl.Tensor, rulebook: nl.Tensor, out_channels: int, most_tasks: int) -> Any:
    (taps, outputs), (inputs, channels) = rulebook.shape, x.shape
    cycles = rulebook.size * (2 + channels * nl.ceil_div(out_channels, nl.width()) / 8)
    return {
        "tasks": nl.count_tasks(min(nl.ceil_div(outputs, _BLOCK // 2), most_tasks), cycles),
        "n": _Sizes._make([taps, inputs, outputs, channels, out_channels]),
        "strip": Strip.of(out_channels, nl.current_target().registers // 8),
    }


@nl.planner(convolve_sites)
def _convolve_sites(
    result: ShapeDtypeStruct, x: nl.Tensor, filter: nl.Tensor, rulebook: nl.Tensor
) -> nl.Tensor:
    launch = _launch(x, rulebook, result.shape[1], result.shape[0])
    out: nl.Tensor = _convolve(x, filter, rulebook, out=result, **launch)
    return out


@nl.planner(sites_filter_grad)
def _sites_filter_grad(
    result: ShapeDtypeStruct, x: nl.Tensor, out_grad: nl.Tensor, rulebook: nl.Tensor
) -> nl.Tensor:
    room = 2 + 2 * (x.size + out_grad.size) // result.size
    launch = _launch(x, rulebook, result.shape[2], min(room, 2 * nl.threads()))
    copies = ShapeDtypeStruct((launch["tasks"], *result.shape), result.dtype)
    return add_parts(_filter_grad(x, out_grad, rulebook, out=copies, **launch), result)
