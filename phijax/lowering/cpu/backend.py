"""What the native kernels offer a model."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from phijax.core.dtypes import HostArray, widened
from phijax.core.shapes import Shape
from phijax.lowering.backends import Backend
from phijax.lowering.cpu.native.kernels.conv import weights as filters
from phijax.lowering.cpu.native.kernels.gemm.narrow import NotLevels, multiplies_pairs, pack_narrow
from phijax.lowering.cpu.native.kernels.gemm.planner import pack_matrix
from phijax.lowering.cpu.native.kernels.jaxprs.eager import plan_eager
from phijax.lowering.cpu.native.kernels.jaxprs.planner import plan_jaxpr
from phijax.lowering.cpu.native.kernels.jaxprs.pointwise import plan_pointwise
from phijax.lowering.cpu.native.language import can_emit, current_target
from phijax.lowering.cpu.native.runtime.executor import SHARED, Arenas, Schedule, execute
from phijax.lowering.cpu.native.runtime.launches import Launch, Tensor, as_tensor, planning, repeat
from phijax.lowering.cpu.native.runtime.loading import can_run


class NativeLauncher:
    variable, constant = staticmethod(Tensor), staticmethod(as_tensor)
    planning, plan_jaxpr = staticmethod(planning), staticmethod(plan_jaxpr)
    plan_pointwise, plan_eager = staticmethod(plan_pointwise), staticmethod(plan_eager)
    repeat = staticmethod(repeat)

    def __init__(self, is_shared: bool = False) -> None:
        self._arenas = SHARED if is_shared else Arenas()

    def are_distinct(self, operands: Sequence[Tensor]) -> bool:
        return len({x.storage for x in operands}) == len(operands)

    def can_run(self, steps: Sequence[Any]) -> bool:
        return all(isinstance(x, Launch) and x.code.task and not x.aliases for x in steps)

    def schedule(
        self,
        steps: Sequence[Any],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        in_jax: bool = False,
    ) -> Callable[[Sequence[Any]], list[HostArray]]:
        schedule = Schedule(steps, inputs, outputs)
        return functools.partial(schedule.in_jax if in_jax else schedule, arenas=self._arenas)


class NativeBackend(Backend):
    fused_ops = Backend.fused_ops | {
        *("differentiable_elementwise", "fused_elementwise", "fused_conv", "fused_conv_sequence"),
        *("fused_copy", "fused_image_mean", "fused_max_pool"),
    }

    def launcher(self, is_shared: bool = False) -> Any:
        return NativeLauncher(is_shared) if can_run() else None

    def can_fuse(self, function: Callable[..., Any], count: int) -> bool:
        return can_emit(function, count)

    def multiplies(self, dtype: Any) -> bool:
        return bool(dtype == current_target().byte) or multiplies_pairs(Tensor((), dtype))

    def pack_matrix(self, weights: HostArray, levels: HostArray | None = None) -> Any:
        narrow = _narrow(lambda x: x[None, None], 2, weights, levels)
        return _in_floats(pack_matrix, 2, weights, levels) if narrow is None else narrow

    def pack_filter(
        self,
        weights: HostArray,
        strides: Shape,
        dilations: Shape,
        groups: int,
        levels: HostArray | None = None,
    ) -> Any:
        is_depthwise = filters.is_depthwise(weights, groups)
        as_runs = functools.partial(filters.as_runs, dilations=dilations, groups=groups)
        narrow = _narrow(as_runs, 4, weights, levels, is_depthwise)
        if narrow is None:
            return _in_floats(filters.pack_filter, 4, weights, levels, strides, dilations, groups)
        if levels is None and filters.Filter.of(as_tensor(weights), groups).suits_winograd(
            strides, dilations
        ):
            return self.pack_filter(weights.astype("float32"), strides, dilations, groups)._replace(
                narrow=narrow
            )
        return filters.PackedFilter(None, narrow=narrow)

    def pack_transposed_filter(
        self, weights: HostArray, groups: int, levels: HostArray | None = None
    ) -> Any:
        if groups > 1 and len(weights) % (4 * groups):  # A word would reach beyond its group.
            return _in_floats(filters.pack_patches, 4, weights, None, groups)
        narrow = _narrow(lambda x: filters.as_patches(x, groups), 4, weights, levels)
        if narrow is None:
            return _in_floats(filters.pack_patches, 4, weights, levels, groups)
        return narrow


def _narrow(
    as_runs: Callable[[HostArray], HostArray],
    rank: int,
    weights: HostArray,
    levels: HostArray | None,
    is_depthwise: bool = False,
) -> Any:
    is_narrow = levels is not None or (multiplies_pairs(weights) and not is_depthwise)
    if not (is_narrow and weights.ndim == rank and weights.size and can_run()):
        return None
    return pack_narrow(as_runs(weights), None if levels is None else as_runs(levels), is_depthwise)


def _in_floats(
    planner: Callable[..., Any], rank: int, weights: HostArray, levels: Any, *static: Any
) -> Any:
    floats, packed = weights.astype(widened(weights.dtype), copy=False), None
    if floats.dtype == "float32" and floats.ndim == rank and floats.size and can_run():
        packed = execute(lambda x: planner(x, *static), floats)
    return packed if levels is None else NotLevels(packed)


BACKEND = NativeBackend()
