"""Runs a native kernel on each device's part of the arrays, in a program for several devices.

Only XLA knows how an array is sharded, once it has propagated the shardings. So the program gets
both the definition and a call that XLA asks us to partition. That call's last result is a
constant, which says whether the kernel took it, and XLA then drops the other of the two.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from phijax.core.compat import SdyShardingRule, custom_partitioning
from phijax.core.dtypes import widen_half, widened
from phijax.core.errors import Declined
from phijax.core.sharding import on_one_device
from phijax.core.splits import SplitAxes
from phijax.core.tuned_call import Call, Kernel
from phijax.core.variants import require

MeshAxes = tuple[str, ...]


class _Part(NamedTuple):
    """An array's share of one device. A result is a term of a sum over the `summed` axes."""

    sharding: NamedSharding
    type: ShapeDtypeStruct
    summed: MeshAxes


def mesh_for(program: Any) -> Mesh:
    """For a program's axis context. JAX often knows only the count of its devices by now.

    So this mesh has an axis for each prime factor, and any coarser mesh's shardings fit it.
    """
    require(jax.config.values["jax_use_shardy_partitioner"], "it needs the Shardy partitioner")
    # With that, a program from JAX's cache would call kernels that this process never loaded.
    is_cached = jax.config.values["jax_remove_custom_partitioning_ptr_from_cache_key"]
    require(not is_cached, "JAX's cache would skip its partitioning")
    devices = program.device_assignment or jax.devices("cpu")[: program.num_devices]
    require(len(devices) == program.num_devices, "the devices are not present")
    sizes = program.abstract_mesh.axis_sizes if program.abstract_mesh else [len(devices)]
    shape = [factor for size in sizes for factor in _prime_factors(size)]
    return Mesh(np.reshape(list(devices), shape), tuple(f"axis{i}" for i in range(len(shape))))


def _prime_factors(n: int) -> list[int]:
    first = next((i for i in range(2, n + 1) if n % i == 0), None)
    return [first, *_prime_factors(n // first)] if first else []


def partitioned(
    call: Call, kernel: Callable[..., list[Array]], splits: Sequence[SplitAxes], mesh: Mesh
) -> Kernel:
    """Gives the results of `kernel(call, *arrays)`, and then whether they are real."""
    whole = NamedSharding(mesh, PartitionSpec())

    def unused(*_: Array) -> list[Array]:
        return [*(jnp.zeros(x.shape, x.dtype) for x in call.results), jnp.array(False)]

    def partition(_: Any, operands: Sequence[Any], results: Sequence[Any]) -> Any:
        try:
            parts = _parts([*operands, *results[:-1]], splits, mesh)
            ins, outs = parts[: len(operands)], parts[len(operands) :]
            run = _on_parts(call, kernel, ins, outs)
        except Declined:
            return mesh, unused, [whole] * len(results), tuple(x.sharding for x in operands)
        return mesh, run, [*(x.sharding for x in outs), whole], tuple(x.sharding for x in ins)

    function = custom_partitioning(unused)
    function.def_partition(partition, decode_shardings=False, sharding_rule=_rule(call, splits))
    return lambda *arrays: function(*arrays)


def _rule(call: Call, splits: Sequence[SplitAxes]) -> Any:
    """For XLA's propagation: a name for each axis, which only those of one split share."""
    arrays = [*call.operands, *call.results]
    names = [[f"array{i}_{axis}" for axis in range(x.ndim)] for i, x in enumerate(arrays)]
    for number, axes in enumerate(splits):
        for own, axis in zip(names, axes, strict=True):
            if axis is not None:
                own[axis] = f"split{number}"
    rows: Any = (*map(tuple, names), ())  # The last result is one flag.
    return SdyShardingRule(rows[: len(call.operands)], rows[len(call.operands) :])


def _parts(arrays: Sequence[Any], splits: Sequence[SplitAxes], mesh: Mesh) -> list[_Part]:
    """It declines where XLA would share out more of the work, as along a model's channels."""
    specs = [_spec_of(x, mesh) for x in arrays]
    chosen: list[MeshAxes] = []
    for axes in splits:
        given = (spec[i] for spec, i in zip(specs, axes, strict=True) if i is not None)
        free = (x for x in given if x and all({*x}.isdisjoint(other) for other in chosen))
        chosen.append(next(free, ()))
    require({*jax.tree.leaves(specs)} == {*jax.tree.leaves(chosen)}, "another axis is sharded")

    def part_of(position: int, x: Any) -> _Part:
        spec: list[MeshAxes | None] = [None] * x.ndim
        shape, summed = list(x.shape), list[str]()
        for axes, names in zip(splits, chosen, strict=True):
            if (axis := axes[position]) is None:
                summed += names
            elif names:
                shape[axis], rest = divmod(shape[axis], math.prod(mesh.shape[n] for n in names))
                require(not rest, "the parts are uneven")
                spec[axis] = names
        sharding = NamedSharding(mesh, PartitionSpec(*spec))
        return _Part(sharding, ShapeDtypeStruct(shape, x.dtype), tuple(summed))

    return [part_of(*pair) for pair in enumerate(arrays)]


def _spec_of(x: Any, mesh: Mesh) -> list[MeshAxes]:
    """The mesh axes of each axis. JAX's own decoding would raise for a part of a mesh axis."""
    slices = x.sharding.devices_indices_map((mesh.size,) * x.ndim)

    def starts(position: Iterable[int]) -> list[int]:
        return [own.start or 0 for own in slices[mesh.devices[tuple(position)]]]

    steps = dict(zip(mesh.axis_names, map(starts, np.eye(len(mesh.shape), dtype=int)), strict=True))
    spec = [
        tuple(sorted((n for n in steps if steps[n][i]), key=lambda n: -steps[n][i]))
        for i in range(x.ndim)
    ]
    require(len(names := jax.tree.leaves(spec)) == len({*names}), "a mesh axis is divided")
    own = NamedSharding(mesh, PartitionSpec(*spec))
    require(own.devices_indices_map((mesh.size,) * x.ndim) == slices, "a mesh axis is divided")
    return spec


def _on_parts(
    call: Call, kernel: Callable[..., list[Array]], ins: Sequence[_Part], outs: Sequence[_Part]
) -> Kernel:
    # A sum in half precision is rounded once, after the devices have added their terms.
    widens = any(x.summed and widened(x.type.dtype) != x.type.dtype for x in outs)
    operands, results = (
        [x.type.update(dtype=widened(x.type.dtype)) if widens else x.type for x in parts]
        for parts in (ins, outs)
    )

    @jax.jit
    def compute(*arrays: Array) -> list[Array]:
        return kernel(
            call.with_types(operands, results), *(map(widen_half, arrays) if widens else arrays)
        )

    def run(*arrays: Array) -> list[Array]:
        with on_one_device():
            pairs = zip(compute(*arrays), outs, strict=True)
            return [
                *(lax.psum(x, p.summed).astype(p.type.dtype) for x, p in pairs),
                jnp.array(True),
            ]

    with on_one_device():
        compute.eval_shape(*(x.type for x in ins))  # The kernel's chance to decline.
    return run
