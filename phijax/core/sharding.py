"""Shardings that are part of an array's type: explicit mesh axes, and those of `shard_map`."""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec


def sharding_of(x: Array) -> NamedSharding:
    sharding: NamedSharding = jax.typeof(x).sharding
    return sharding


def is_sharded(x: Array) -> bool:
    return any(sharding_of(x).spec)


def varying_axes(x: Array) -> frozenset[Any]:
    """The `shard_map` axes along which `x` differs from device to device."""
    return frozenset(jax.typeof(x).manual_axis_type.varying)


def vary_together(arrays: Sequence[Array]) -> list[Array]:
    """Marks each array as varying along every `shard_map` axis that any of them varies along."""
    axes = frozenset().union(*map(varying_axes, arrays))
    missing = [tuple(axes - varying_axes(x)) for x in arrays]
    return [lax.pcast(x, m, to="varying") if m else x for x, m in zip(arrays, missing, strict=True)]


def on_one_device() -> AbstractContextManager[Any]:
    """A kernel sees one device's data, and nothing of the mesh."""
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))


def gather_axes(x: Array, axes: Collection[int]) -> Array:
    """Gives every device the whole of `axes`, for an op that moves data along them."""
    spec = sharding_of(x).spec
    return _reshard(x, [None if axis in axes else names for axis, names in enumerate(spec)], x)


def shard_like(x: Array, model: Array) -> Array:
    """Shards `x` as `model` is, along each axis that still divides evenly."""
    sharding = sharding_of(model)

    def parts(names: Any) -> int:
        return math.prod(sharding.mesh.shape[name] for name in jax.tree.leaves(names))

    pairs = zip(x.shape, sharding.spec, strict=False)
    return _reshard(
        x, [names if size % parts(names) == 0 else None for size, names in pairs], model
    )


def shard_further(x: Array, model: Array) -> Array:
    """Keeps the sharding of `x`, and adds that of `model` where it moves no data."""
    own = sharding_of(x).spec
    taken = set(jax.tree.leaves(tuple(own)))
    free = [n if taken.isdisjoint(jax.tree.leaves(n)) else None for n in sharding_of(model).spec]
    return _reshard(x, [a or b for a, b in itertools.zip_longest(own, free)], model)


def _reshard(x: Array, spec: Sequence[Any], model: Array) -> Array:
    is_automatic = jax.sharding.get_abstract_mesh().are_all_axes_auto
    if is_automatic or (not any(spec) and not is_sharded(x)):
        return x
    mesh = sharding_of(model if any(spec) else x).mesh
    resharded: Array = jax.sharding.reshard(x, NamedSharding(mesh, PartitionSpec(*spec)))
    return resharded


def with_any_sharding(body: Callable[[dict[str, Any]], Any], operands: dict[str, Any]) -> Any:
    """Calls `body`, for whose primitives or derivatives JAX may have no rule on explicit axes.

    So XLA partitions it. The results are sharded by JAX's rules where those exist, and otherwise
    along the leading axes that they share with an operand.
    """
    sharded = [x for x in jax.tree.leaves(operands) if is_sharded(x)]
    if not sharded:
        return body(operands)
    mesh = sharding_of(sharded[0]).mesh

    def automatic(specs: Any) -> Any:
        return jax.sharding.auto_axes(body, axes=mesh.explicit_axes, out_sharding=specs)

    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        try:
            specs = jax.tree.map(lambda x: x.sharding.spec, jax.eval_shape(body, operands))
        except Exception:  # JAX has no one type for it. Any other error comes again below.
            types = jax.eval_shape(automatic(PartitionSpec()), operands)
            specs = jax.tree.map(lambda x: _leading_spec(x.shape, sharded), types)
        return automatic(specs)(operands)


def _leading_spec(shape: tuple[int, ...], operands: Sequence[Array]) -> PartitionSpec:
    for x in operands:
        spec = [
            names
            for i, names in enumerate(sharding_of(x).spec)
            if x.shape[: i + 1] == shape[: i + 1]
        ]
        if any(spec):
            return PartitionSpec(*spec)
    return PartitionSpec()


def committed_device(arrays: Sequence[Any]) -> Any:
    """Where the first of these concrete arrays is that was put somewhere on purpose, or None."""
    return next((x.device for x in arrays if getattr(x, "committed", False)), None)
