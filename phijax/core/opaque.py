"""Runs a kernel that JAX cannot look into, and takes every transformation from its definition.

Reverse mode transposes a gradient kernel twice (see `core.autodiff`). So a transposed definition
remembers where it came from, and the second transposition gives the kernel back. A product
needs no definition for that: its transposes and tangents are products too.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
from jax import Array, lax

from phijax.core.choices import log_context, report, report_fallback
from phijax.core.compat import ShapedArray, mlir
from phijax.core.debugging import run_kernel
from phijax.core.errors import Declined
from phijax.core.mode import in_this_mode
from phijax.core.partitioning import mesh_for, partitioned
from phijax.core.primitives import (
    define_primitive,
    jvp_of_some,
    lower_as,
    replaced,
    transpose_of_some,
)
from phijax.core.sharding import on_one_device, vary_together
from phijax.core.splits import SplitAxes
from phijax.core.strict_modes import without_strict_modes
from phijax.core.tuned_call import Call, Kernel
from phijax.core.variants import UNWRITTEN, is_preferred, require, variant_for

KERNEL_PRIMITIVE = "phijax_kernel"
_ON_PARTS = "on each device's part, unless XLA shards an axis that the kernel needs whole"
_Fold = Callable[[Sequence[Array], Sequence[int | None]], list[Array] | None]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Pair:
    """A kernel and its definition.

    Attributes:
        fold: A native kernel's own rule for vmap.
        transpose: A product's rule, from a position, a cotangent and the operands.
        on_parts: A native kernel, from the call for one device's parts and its arrays.
        splits: Gives the axes along which those parts may be taken.
        origin: What this is the transpose of, in the operands at the positions `linear`.
    """

    call: Call
    results: Sequence[Any]
    plain: Kernel
    kernel: Kernel | None = None
    fold: _Fold | None = None
    transpose: Callable[..., Array] | None = None
    on_parts: Callable[..., list[Array]] | None = None
    splits: Callable[[], list[SplitAxes]] = list
    origin: "_Pair | None" = None
    linear: tuple[int, ...] = ()

    def __repr__(self) -> str:
        return f"transpose({self.call.name})" if self.origin else self.call.name

    def fall_back(self, reason: str) -> Kernel:
        if self.kernel:
            report_fallback(self.call, reason, is_native=bool(self.fold))
        return self.plain


def call_opaque(call: Call, kernel: Kernel, *arrays: Array) -> list[Array]:
    return _bind(
        _Pair(call, call.results, without_strict_modes(call.plain), in_this_mode(kernel)), arrays
    )


def call_native(
    call: Call,
    otherwise: Kernel,
    fold: _Fold,
    transpose: Callable[..., Array] | None,
    splits: Callable[[], list[SplitAxes]],
    arrays: Sequence[Array],
    is_native: bool,
) -> list[Array]:
    """Traces nothing yet: the variant gets its chance if the program is lowered for a CPU."""

    def on_parts(own: Call, *arrays: Array) -> list[Array]:
        require(is_native, UNWRITTEN)
        return own.through(variant_for(call.definition, "native").function)(*arrays)

    def kernel(*arrays: Array) -> list[Array]:
        results = on_parts(call, *arrays)
        report(call, {"default": ("native", "measured faster on CPU")})
        return results

    def cotangent_of(position: int, cotangent: Array, operands: Sequence[Any]) -> Any:
        assert transpose
        given = replaced(operands, {position: call.operands[position]})
        return call.apply(functools.partial(transpose, cotangent), given)

    functions: list[Callable[..., Any]] = [otherwise, kernel, fold, cotangent_of, on_parts]
    plain, native, batch, back, parts = map(in_this_mode, functions)
    pair = _Pair(
        call, call.results, plain, native, batch, back if transpose else None, parts, splits
    )
    return _bind(pair, vary_together(arrays) if transpose else arrays)


def _bind(pair: _Pair, arrays: Sequence[Array]) -> list[Array]:
    results: list[Array] = _opaque.bind(*arrays, pair=pair)
    return results


def _run(*arrays: Array, pair: _Pair) -> list[Array]:
    return run_kernel(repr(pair), lambda *arrays: _bind(pair, arrays), arrays)


def _result_types(*types: ShapedArray, pair: _Pair) -> Any:
    if (pair.fold or pair.origin) and all(x.sharding.mesh.empty for x in types):
        return [ShapedArray(x.shape, x.dtype) for x in pair.results]
    with log_context(None):  # The definition is traced, but may not be what runs.
        return jax.make_jaxpr(pair.plain)(*types).out_avals


def _lower(context: Any, *values: Any, pair: _Pair) -> Any:
    module = context.module_context
    if pair.kernel is None:
        return lower_as(pair.plain)(context, *values)
    try:
        if pair.fold:
            require(tuple(context.platforms or module.platforms) == ("cpu",), "it is for CPUs")
        if module.lowering_parameters.for_export:  # JAX does not promise cuDNN's calls to last.
            is_foreign = pair.fold or is_preferred(pair.call, "cuda")
            require(not is_foreign, "an export cannot hold it")
        if _is_partitioned(module.axis_context):
            return _lower_partitioned(context, values, pair)
        own = module if pair.fold else _with_devices(module, jax.devices()[:1])
        return _lower_off_mesh(pair.kernel, context.replace(module_context=own), values)
    except Declined as refusal:
        plain = pair.fall_back(str(refusal))
        return lower_as(plain)(context, *values)


def _lower_off_mesh(function: Kernel, context: Any, values: Sequence[Any]) -> Any:
    with on_one_device():
        ins, outs = (
            [ShapedArray(x.shape, x.dtype) for x in types]
            for types in (context.avals_in, context.avals_out)
        )
        return lower_as(function)(context.replace(avals_in=ins, avals_out=outs), *values)


def _lower_partitioned(context: Any, values: Sequence[Any], pair: _Pair) -> Any:
    module, count = context.module_context, len(values)
    axes = module.axis_context
    if not (pair.on_parts and isinstance(axes, mlir.ShardingContext)):
        raise Declined("the variant is for one device; under shard_map it runs per shard")
    mesh = mesh_for(axes)
    with on_one_device():
        jax.eval_shape(functools.partial(pair.on_parts, pair.call), *pair.call.operands)
    native = partitioned(pair.call, pair.on_parts, pair.splits(), mesh)
    report(pair.call, {"default": ("native", _ON_PARTS)})

    def either(*arrays: Array) -> list[Array]:
        *results, is_taken = native(*arrays[:count])
        return [lax.select(is_taken, *both) for both in zip(results, arrays[count:], strict=True)]

    with log_context(None):
        plain = lower_as(pair.plain)(context.replace(), *values)
    both = context.replace(
        avals_in=[*context.avals_in, *context.avals_out],
        module_context=_with_devices(module, list(mesh.devices.flat)),
    )
    return _lower_off_mesh(either, both, [*values, *plain])


def _with_devices(module: Any, devices: Sequence[Any]) -> Any:
    """Some primitives need the devices, which JAX lists only if it has seen one of them."""
    if not isinstance(axes := module.axis_context, mlir.ShardingContext) or axes.device_assignment:
        return module
    return module.replace(axis_context=dataclasses.replace(axes, device_assignment=tuple(devices)))


def _is_partitioned(axes: Any) -> bool:
    if isinstance(axes, mlir.ShardingContext):
        return axes.num_devices > 1
    return any(size > 1 and name not in axes.manual_axes for name, size in axes.mesh.shape.items())


def _push_forward(primals: Sequence[Array], tangents: dict[int, Array], *, pair: _Pair) -> Any:
    if pair.transpose:
        terms = [_bind(pair, replaced(primals, {i: x}))[0] for i, x in tangents.items()]
        return _bind(pair, primals), {0: functools.reduce(operator.add, terms)}
    plain = pair.fall_back("JAX differentiates the definition") if pair.fold else pair.plain
    results, pushed = jvp_of_some(plain, primals, tangents)
    # A native kernel fuses steps whose results the tangents need, so it would only repeat them.
    return results if pair.fold else _bind(pair, primals), dict(enumerate(pushed))


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, pair: _Pair) -> Any:
    results = pair.fold(arrays, axes) if pair.fold else None
    return results or jax.vmap(pair.fall_back("vmap batches the definition"), axes)(*arrays)


def _transpose(cotangents: Any, known: Any, linear: Any, *, pair: _Pair) -> dict[int, Array]:
    if pair.transpose:
        return {i: pair.transpose(i, cotangents[0], known) for i in linear}
    fixed, given = [x for x in known if x is not None], [*cotangents.values()]
    if pair.origin and min(linear) >= (start := len(known) - len(pair.origin.results)):
        arrays = _merged(known[:start], given, pair.linear)
        return dict(enumerate(_bind(pair.origin, arrays), start))
    return dict(zip(linear, _bind(_transposed(pair, linear), [*fixed, *given]), strict=True))


def _transposed(pair: _Pair, linear: dict[int, ShapedArray]) -> _Pair:
    """The function of the operands that are not `linear`, and then of the cotangents."""

    def plain(*arrays: Array) -> list[Array]:
        fixed, cotangents = arrays[: -len(pair.results)], arrays[-len(pair.results) :]
        known = _merged(fixed, [None] * len(linear), linear)
        return [*transpose_of_some(pair.plain, known, linear, dict(enumerate(cotangents))).values()]

    return _Pair(pair.call, list(linear.values()), plain, origin=pair, linear=tuple(linear))


def _merged(others: Sequence[Any], some: Sequence[Any], positions: Collection[int]) -> list[Any]:
    """One list, with `some` at these positions."""
    first, second = iter(some), iter(others)
    return [next(first if i in positions else second) for i in range(len(some) + len(others))]


_opaque = define_primitive(
    KERNEL_PRIMITIVE,
    _run,
    _result_types,
    lower=_lower,
    push_forward=_push_forward,
    transpose=_transpose,
    batch=_batch,
    fills_zeros=True,
)
