"""How a product is split into tasks: by rows, and by panels where the weights are the larger."""

from collections.abc import Iterator
from typing import Generic, NamedTuple

from phijax.lowering.cpu.native.language import (
    Int,
    Task,
    ceil_div,
    count_tasks,
    loop,
    maximum,
    minimum,
)
from phijax.lowering.cpu.native.products.panels import N
from phijax.lowering.cpu.native.target import threads


class Split(NamedTuple, Generic[N]):
    """Each of `images` has `rows`, which are shared out in multiples of `grain`."""

    images: N
    rows: N
    grain: N
    block: N
    """The most rows that are worked on at once."""
    column_parts: N


def split_product(
    images: int, rows: int, grain: int, block: int, panels: int, columns: int, cycles: float
) -> tuple[Split[int], int]:
    """The split and its tasks. A task reads all weights of its panels, and all inputs of its rows.

    So it gets at least as many rows as columns, where that leaves enough tasks for the threads.
    """
    grains = images * ceil_div(rows, grain)
    wanted = count_tasks(grains * panels, cycles)
    block = max(grain, block - block % grain)
    row_parts = min(wanted, grains, images * ceil_div(rows, block))
    if images * rows >= columns:
        row_parts = min(wanted, grains, max(row_parts, threads()))
    if row_parts > threads():
        row_parts -= row_parts % threads()
    column_parts = 1 if row_parts >= threads() and images * rows >= columns else wanted // row_parts
    # Each part prepares its rows anew, so there are no more than the threads need.
    column_parts = min(column_parts, panels, threads())
    return Split(images, rows, grain, block, column_parts), row_parts * column_parts


def own_panels(task: Task, split: Split[Int], panels: Int) -> tuple[Int, Int]:
    part = task.number // (task.total // split.column_parts)
    return part * panels // split.column_parts, (part + 1) * panels // split.column_parts


def own_blocks(task: Task, split: Split[Int]) -> Iterator[tuple[Int, Int, Int]]:
    """The image, first row and count of rows of each of a task's blocks."""
    parts, grains = task.total // split.column_parts, ceil_div(split.rows, split.grain)
    start, stop = Task(task.number % parts, parts, task.scratch).share(split.images * grains)
    for image in loop(start // grains, ceil_div(stop, grains)):
        first = maximum(start - image * grains, 0)
        count = minimum(stop - image * grains, grains) - first
        end = minimum((first + count) * split.grain, split.rows)
        size = ceil_div(count, maximum(ceil_div(count * split.grain, split.block), 1)) * split.grain
        for row in loop(first * split.grain, end, size):
            yield image, row, minimum(size, end - row)
