"""Max pooling of bytes, of which a register holds four times as many as of floats."""

from collections.abc import Sequence

import numpy as np
from jax import ShapeDtypeStruct

from phijax.definitions.fused_layers import max_pool_levels
from phijax.definitions.spans import Spans
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.target import use_target


@nl.planner(max_pool_levels, "any")
def _plan(
    result: ShapeDtypeStruct, x: nl.Tensor, flips: nl.Tensor, spans: Sequence[Spans]
) -> nl.Tensor:
    limits = [np.stack([own.starts, own.ends], 1).clip(0, own.size) for own in spans]
    lanes, taps = 4 * nl.width(), spans[0].longest * spans[1].longest
    tasks = nl.count_tasks(len(x) * result.shape[1], result.size / lanes * (2 * taps + 8))
    with use_target(width=lanes, checked=nl.current_target().checked):
        return _max_pool(
            x, flips, *(own.astype("int32") for own in limits), out=result, tasks=tasks
        )


@nl.kernel
def _max_pool(
    task: nl.Task,
    x: nl.Buffer,
    flips: nl.Pointer,
    down: nl.Pointer,
    across: nl.Pointer,
    y: nl.Buffer,
) -> None:
    """The tables have the start and the stop of each window."""
    (images, height, pixels, channels), (_, rows, columns, _) = x.shape, y.shape
    for number, image, row in nl.each_pair(*task.share(images * rows), rows):
        top, bottom = (image * height + down.read(2 * row + i) for i in (0, 1))
        for channel, count in nl.covering_vectors(channels):
            flip = flips.load(channel, count)
            for column in nl.loop(columns):
                left, right = (across.read(2 * column + i) * channels for i in (0, 1))
                peak = nl.Var(nl.as_vector(np.iinfo(x.dtype).min, x.dtype))
                for line in nl.loop(top, bottom):
                    source = x + (line * pixels * channels + channel)
                    for offset in nl.loop(left, right, channels):
                        peak.value = nl.greater(peak.value, source.load(offset, count) ^ flip)
                y.store((number * columns + column) * channels + channel, peak.value ^ flip, count)
