"""1 x 1 convolutions of NCHW: the weights times each image, whose pixels are the columns."""

from jax import ShapeDtypeStruct

from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.gemm.epilogue import IDENTITY
from phijax.lowering.cpu.native.kernels.gemm.matmul import product_cycles
from phijax.lowering.cpu.native.kernels.gemm.microkernel import Output, Rows, multiply, partial_size
from phijax.lowering.cpu.native.kernels.gemm.narrow import pair_rows
from phijax.lowering.cpu.native.kernels.gemm.packing import move_rows, panel_at
from phijax.lowering.cpu.native.kernels.gemm.panels import Columns, Panels, split_columns


def multiply_planes(result: ShapeDtypeStruct, weights: nl.Tensor, x: nl.Tensor) -> nl.Tensor:
    """`[outputs, inputs]` times each `[inputs, pixels]`. Both may be bfloat16, in pairs."""
    if x.dtype == "bfloat16":
        weights = weights.reshape(-1).view("uint32")
        x = pair_rows(x.reshape(len(x) * x.shape[1], -1)).reshape(len(x), x.shape[1] // 2, -1)
    (images, outputs), inputs = result.shape[:2], x.shape[1]
    columns, panels = split_columns(x.size // (images * inputs))
    cycles = images * product_cycles(outputs, inputs, columns.size, IDENTITY)
    return _multiply_planes(
        *(weights, x),
        out=result,
        tasks=nl.count_tasks(images * columns.panels, cycles),
        scratch=partial_size(outputs) + inputs * panels.vectors * nl.width(),
        shape=(images, outputs, inputs),
        start=partial_size(outputs),
        columns=columns,
        panels=panels,
    )


@nl.kernel
def _multiply_planes(
    task: nl.Task,
    weights: nl.Pointer,
    x: nl.Pointer,
    y: nl.Pointer,
    *,
    shape: tuple[nl.Int, nl.Int, nl.Int],
    start: nl.Int,
    columns: Columns[nl.Int],
    panels: Panels,
) -> None:
    (images, outputs, inputs), pixels, panel = (
        shape,
        columns.size,
        (task.scratch + start).view(x.dtype),
    )
    first, stop = task.share(images * columns.panels)
    for _, image, number in nl.each_pair(first, stop, columns.panels):
        (column, breadth), source = panel_at(columns, number), x + image * inputs * pixels
        move_rows(source, pixels, panel, inputs, column, breadth, pixels, packs=True)
        # The processor follows only a few streams by itself.
        for row in nl.loop(inputs):
            source.prefetch(row * pixels + column + breadth, panels.vectors * nl.width())
        output = Output(y + image * outputs * pixels, pixels, pixels, IDENTITY)
        left, packed = Rows(weights, inputs, inputs), panel + -column * inputs
        multiply(left, outputs, packed, output, columns, panels, (number, number + 1), task.scratch)
