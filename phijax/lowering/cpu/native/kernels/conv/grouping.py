"""Which of some consecutive convolutions share a pipeline, for the sizes of one call."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, cast

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.conv.window import Window

_MOST_LAYERS = 4
_MOST_REPEATED = 0.06  # of the work, where tasks meet
_CACHED_FLOATS = 2**17  # of buffers and weights, which stay in L2
_FEW_WEIGHTS = 2**15
_FEWEST_PIXELS = 96  # that pay for fetching more weights than those


class Layer(NamedTuple):
    kind: Literal["pointwise", "depthwise", "dense"]
    window: Window[int]
    outputs: int
    per_word: int = 1
    """How many of its weights a lane holds."""

    @property
    def depth(self) -> int:
        rows, across, channels = self.window
        run = across.kernel * (1 if self.kind == "depthwise" else channels)
        return rows.kernel * nl.ceil_div(run, self.per_word)

    @property
    def line(self) -> int:
        """The floats of one row of results."""
        return self.window.columns.out * self.outputs

    @property
    def weights(self) -> int:
        return self.depth * self.outputs

    @property
    def row_cycles(self) -> float:
        return (
            self.window.columns.out * nl.ceil_div(self.outputs, nl.width()) * (self.depth / 2 + 6)
        )


class Group(NamedTuple):
    layers: Sequence[Layer]
    band: int
    """The rows of the last layer that each step adds."""
    tasks: int

    @property
    def capacities(self) -> list[int]:
        """The most rows of each layer that a step needs."""
        return _rows_for(self.layers, self.band)


def _rows_for(layers: Sequence[Layer], last: int) -> list[int]:
    counts = [last]
    for layer in reversed(layers[1:]):
        counts.insert(0, min(layer.window.rows.reach(counts[0]), layer.window.rows.size))
    return counts


def group_layers(layers: Sequence[Layer | None], images: int) -> Iterator[Group | None]:
    """In order: a group, or None for one layer that runs by itself, as those given as None do."""
    start = 0
    while start < len(layers):
        run = cast(list[Layer], [*itertools.takewhile(bool, layers[start : start + _MOST_LAYERS])])
        groups = filter(None, (_group(run[:count], images) for count in range(len(run), 1, -1)))
        best = next(groups, None)
        if best and start + len(best.layers) < len(layers):
            # Its last result goes to memory, so it ends where that costs least for what it saves.
            best = max(reversed([best, *groups]), key=_saving)
        yield best
        start += len(best.layers) if best else 1


def _saving(group: Group) -> float:
    *inner, last = (layer.line * layer.window.rows.out for layer in group.layers)
    return sum(inner) / last


def _group(layers: Sequence[Layer], images: int) -> Group | None:
    height = layers[-1].window.rows.out
    steps, cycles, overlap = _steps(layers), 0.0, 0.0
    for layer, needed, step in zip(layers, _rows_for(layers, 1), steps, strict=True):
        row = layer.row_cycles
        cycles += images * row * layer.window.rows.out
        overlap += row * max(needed - step, 0)
    most = nl.count_tasks(images * height, cycles)
    fewest = min(most, nl.threads())
    fitting = [
        tasks
        for tasks in range(fewest, most + 1, fewest)
        if _cuts(images, tasks) * overlap <= cycles * _MOST_REPEATED / (1 if tasks == fewest else 4)
    ]
    if not fitting or most == 1:
        return None

    weights = sum(layer.weights for layer in layers)
    heavy = [
        nl.ceil_div(_FEWEST_PIXELS, step * layer.window.columns.out)
        for layer, step in zip(layers, steps, strict=True)
        if layer.weights > _FEW_WEIGHTS
        or (weights > _CACHED_FLOATS / 2 and layer.kind != "depthwise")
    ]
    least = max(heavy, default=1)
    fitting = [tasks for tasks in fitting if min(images * height // tasks, height) >= least]
    if not fitting:
        return None

    per_row = carried = 0  # the floats of the buffers, for each row of a band and besides
    for layer, step, reader in zip(layers, steps, layers[1:], strict=False):
        rows, line = reader.window.rows, layer.line
        per_row += step * line
        carried += max(rows.reach(1) - rows.stride, 0) * line
    if carried + least * per_row > 2 * _CACHED_FLOATS:
        return None
    room = _CACHED_FLOATS - min(weights, _CACHED_FLOATS // 2) - carried
    return Group(layers, min(max(room // per_row, least), height), fitting[-1])


def _steps(layers: Sequence[Layer]) -> list[int]:
    """How many rows each layer advances for one of the last."""
    steps = [1]
    for layer in reversed(layers[1:]):
        steps.insert(0, steps[0] * layer.window.rows.stride)
    return steps


def _cuts(images: int, tasks: int) -> int:
    """How often even shares of the rows end within an image."""
    return tasks - math.gcd(images, tasks)
