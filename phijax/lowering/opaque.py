"""Runs a kernel that JAX cannot look into, and takes every transformation from its plain twin.

Reverse mode transposes a gradient kernel twice (see `core.autodiff`). So a transposed twin
remembers where it came from, and the second transposition gives the kernel back.
"""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from phijax.core.mode import mode_context
from phijax.lowering.call import Call
from phijax.lowering.choices import report_fallback

_opaque = Primitive("phijax_kernel")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Twins:
    call: Call
    plain: Callable[..., Array]
    kernel: Callable[..., Array] | None = None
    transpose_of: "tuple[int, _Twins] | None" = None

    def __repr__(self) -> str:
        return f"transpose({self.call.name})" if self.transpose_of else self.call.name

    def fall_back(self, reason: str) -> Callable[..., Array]:
        if self.kernel:
            report_fallback(self.call, reason)
        return self.plain


def call_opaque(call: Call, kernel: Callable[..., Array], *arrays: Array) -> Array:
    # The kernel is traced when the program is lowered, outside the caller's `with` block.
    mode = mode_context.value

    def in_mode(*arrays: Array) -> Array:
        with mode_context(mode):
            return kernel(*arrays)

    return _bind(_Twins(call, call.plain, in_mode), arrays)


def on_one_device() -> AbstractContextManager[Any]:
    """A kernel sees one device's data, and nothing of the mesh."""
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))


def _bind(twins: _Twins, arrays: Sequence[Array]) -> Array:
    result: Array = _opaque.bind(*arrays, twins=twins)
    return result


def _run(*arrays: Array, twins: _Twins) -> Array:
    with jax.disable_jit(False):
        result: Array = jax.jit(lambda: _bind(twins, arrays))()
    return result


def _result_type(*types: ShapedArray, twins: _Twins) -> Any:
    return jax.make_jaxpr(twins.plain)(*types).out_avals[0]


def _lower(context: Any, *values: Any, twins: _Twins) -> Any:
    if twins.kernel is None or _is_partitioned(context.module_context.axis_context):
        plain = twins.fall_back("the variant is for one device; under shard_map it runs per shard")
        return mlir.lower_fun(plain, multiple_results=False)(context, *values)
    with on_one_device():
        local = [ShapedArray(x.shape, x.dtype) for x in (*context.avals_in, *context.avals_out)]
        context = context.replace(avals_in=local[:-1], avals_out=local[-1:])
        return mlir.lower_fun(twins.kernel, multiple_results=False)(context, *values)


def _is_partitioned(axes: Any) -> bool:
    if isinstance(axes, mlir.ShardingContext):
        return axes.num_devices > 1
    return any(size > 1 and name not in axes.manual_axes for name, size in axes.mesh.shape.items())


def _push_forward(primals: Sequence[Array], tangents: Sequence[Any], *, twins: _Twins) -> Any:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    _, tangent = jax.jvp(
        _of_some(twins.plain, primals, moving),
        [primals[i] for i in moving],
        [tangents[i] for i in moving],
    )
    return _bind(twins, primals), tangent


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], *, twins: _Twins) -> Any:
    return jax.vmap(twins.fall_back("vmap batches the definition"), tuple(axes))(*arrays), 0


def _transpose(cotangent: Any, *operands: Any, twins: _Twins) -> list[Array | None]:
    linear = [i for i, x in enumerate(operands) if ad.is_undefined_primal(x)]
    types = [operands[i].aval for i in linear]
    cotangent = ad.instantiate_zeros(cotangent)
    if len(linear) > 1:
        results = jax.linear_transpose(_of_some(twins.plain, operands, linear), *types)(cotangent)
    else:
        arrays = [cotangent if i in linear else x for i, x in enumerate(operands)]
        results = [_bind(_transposed(twins, linear[0], types[0]), arrays)]
    by_position = dict(zip(linear, results, strict=True))
    return [by_position.get(i) for i in range(len(operands))]


def _transposed(twins: _Twins, position: int, operand: ShapedArray) -> _Twins:
    """The function that takes a cotangent at `position`, and the other operands as they were."""
    if twins.transpose_of and twins.transpose_of[0] == position:
        return twins.transpose_of[1]

    def plain(*arrays: Array) -> Array:
        linear_map = _of_some(twins.plain, arrays, [position])
        result: Array = jax.linear_transpose(linear_map, operand)(arrays[position])[0]
        return result

    return _Twins(twins.call, plain, transpose_of=(position, twins))


def _of_some(
    function: Callable[..., Array], arguments: Sequence[Any], positions: Sequence[int]
) -> Callable[..., Array]:
    """`function` of the arguments at `positions`, with the others held fixed."""

    def partial(*some: Array) -> Array:
        given = dict(zip(positions, some, strict=True))
        return function(*(given.get(i, fixed) for i, fixed in enumerate(arguments)))

    return partial


_opaque.def_impl(_run)
_opaque.def_abstract_eval(_result_type)
mlir.register_lowering(_opaque, _lower)
ad.primitive_jvps[_opaque] = _push_forward
ad.primitive_transposes[_opaque] = _transpose
batching.primitive_batchers[_opaque] = _batch
