"""Everything that a kernel is written with. See docs/cpu_kernels.md."""

from phijax.lowering.cpu.native.control import Var, branch, cases, loop, loop_while, vectors, when
from phijax.lowering.cpu.native.elementwise import Elementwise, trace_elementwise
from phijax.lowering.cpu.native.launch import Task, count_tasks, kernel, routine
from phijax.lowering.cpu.native.memory import Buffer, Pointer, local
from phijax.lowering.cpu.native.target import width
from phijax.lowering.cpu.native.values import (
    Bool,
    Int,
    IntLike,
    Mask,
    Vector,
    as_int,
    as_vector,
    ceil_div,
    clamp,
    first_lanes,
    fma,
    lane_numbers,
    maximum,
    minimum,
    round_up,
    select,
    shuffle,
    transpose,
)

__all__ = [
    "Bool", "Buffer", "Elementwise", "Int", "IntLike", "Mask", "Pointer", "Task", "Var", "Vector",
    "as_int", "as_vector", "branch", "cases", "ceil_div", "clamp", "count_tasks", "first_lanes",
    "fma", "kernel", "lane_numbers", "local", "loop", "loop_while", "maximum", "minimum",
    "round_up", "routine", "select", "shuffle", "trace_elementwise", "transpose", "vectors",
    "when", "width",
]  # fmt: skip
