"""Convolution and pooling of point clouds: COO tensors of `[batch, *grid, channels]`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax import ops
from phijax.core.conversion import to_array
from phijax.core.dtypes import INEXACT, REAL_NUMBER
from phijax.core.errors import ArgumentValueError
from phijax.core.op import host_op, op
from phijax.core.parameters import Index, Int, Ints, Operand, read_flag, read_int, read_ints
from phijax.core.shapes import check_at_least, check_rank
from phijax.core.value_checks import already_checked
from phijax.core.wide_call import call_wide
from phijax.definitions.sparse_conv import convolve_sites, find_neighbors
from phijax.definitions.windows import padding_for, per_axis
from phijax.sparse.coordinates import group, namespace, padded_where, picked
from phijax.sparse.entries import coordinates_of, distinct, make_coo, sparse_sizes
from phijax.sparse.reduction import check_channels_last
from phijax.sparse.tensors import SparseCooTensor

__all__ = ["conv3d", "conv3d_implicit_gemm", "maxpool"]

_Sizes = int | Sequence[int]


class _Window(NamedTuple):
    """Along one axis. The batch is an axis whose window is one site."""

    length: int
    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def outputs(self) -> int:
        return max((self.padded - (self.size - 1) * self.dilation - 1) // self.stride + 1, 0)

    def centred(self) -> _Window:
        before, after = (taps // 2 * self.dilation for taps in (self.size, self.size - 1))
        return self._replace(stride=1, before=before, after=after)

    def reached_from(self, index: Any) -> Any:
        """`[taps, count]`: the outputs whose windows have these sites, or else their number."""
        xp, taps = namespace(index), np.arange(self.size, dtype="int32")[:, None]
        output, rest = divmod(index + self.before - taps * self.dilation, self.stride)
        is_reached = (rest == 0) & (output >= 0) & (output < self.outputs) & (index < self.length)
        output = xp.where(is_reached, output, self.outputs)
        most = -(-self.size * math.gcd(self.stride, self.dilation) // self.stride)
        return output if most == self.size else xp.sort(output, 0)[:most]


def _windows(x: SparseCooTensor, paddings: _Sizes, **named: _Sizes) -> list[_Window]:
    """`named` has the sizes, strides and dilations, under the op's names for them."""
    grid = x.shape[1:-1]
    columns = [per_axis(name, read_ints(name, given), len(grid)) for name, given in named.items()]
    padding = padding_for(read_ints("paddings", paddings), "EXPLICIT", grid, *columns[:2])
    return [_Window(x.shape[0]), *map(_Window, grid, *columns, *zip(*padding, strict=True))]


def _checked(x: SparseCooTensor) -> SparseCooTensor:
    check_channels_last(x)
    check_rank((3, 4, 5), x=x)  # type: ignore[arg-type]
    return distinct(x)


def _output_sites(x: SparseCooTensor, windows: list[_Window], size: int | None) -> SparseCooTensor:
    """The sorted sites whose windows have an entry, with no channels yet."""
    coordinates, sizes = coordinates_of(x), tuple(window.outputs for window in windows)
    if any(w.length and not w.outputs for w in windows):
        raise ArgumentValueError(
            "x", "a padded grid that holds the window", f"shape {list(x.shape)}"
        )
    xp = namespace(coordinates)
    reached = [
        window.reached_from(index) for window, index in zip(windows, coordinates, strict=True)
    ]
    taps = np.indices([len(own) for own in reached]).reshape(len(sizes), -1)
    sites = xp.stack([own[tap].ravel() for own, tap in zip(reached, taps, strict=True)])
    is_outside = (sites == np.array(sizes)[:, None]).any(0)
    sites = sites[:, ~is_outside] if xp is np else padded_where(is_outside, sites, sizes)
    sites = picked(sites, group(sites, sizes, size).firsts, sizes)
    nothing: Any = np.zeros((sites.shape[1], 0), x.dtype)
    return make_coo(sites, nothing, (*sizes, 0), x, is_coalesced=True)


def _rulebook(x: SparseCooTensor, out: SparseCooTensor, windows: list[_Window]) -> Array:
    if math.prod(window.padded for window in windows) >= 2**62:
        raise ArgumentValueError("x", "a grid of fewer than 2**62 sites", list(sparse_sizes(x)))
    return _find_neighbors(x.indices, out.indices, [*itertools.chain(*windows)])


@op
def _find_neighbors(inputs: Index, outputs: Index, geometry: Ints) -> Array:
    windows = [_Window(*own) for own in np.reshape(geometry, (len(inputs), -1)).tolist()]
    grid = [window.padded for window in windows]
    dtype = "int32" if math.prod(grid) < 2**31 else "int64"
    steps = [math.prod(grid[axis + 1 :]) for axis in range(len(grid))]
    offsets = np.indices([w.size for w in windows]).reshape(len(grid), -1)
    taps = (np.multiply(steps, [w.dilation for w in windows]) @ offsets).astype(dtype)

    def find(inputs: Array, outputs: Array) -> Array:
        axes = [*zip(windows, steps, inputs.astype(dtype), outputs.astype(dtype), strict=True)]
        sites = sum((index + w.before) * step for w, step, index, _ in axes)
        corners = sum(index * w.stride * step for w, step, _, index in axes)
        sites = jnp.where(inputs[0] < grid[0], sites, -1)
        return find_neighbors(
            sites, jnp.where(outputs[0] < grid[0], corners, -1), jnp.asarray(taps)
        )

    rulebook: Array = (
        find(inputs, outputs) if dtype == "int32" else call_wide(find, inputs, outputs)
    )
    return rulebook


@host_op(data_dependent=True)
def conv3d(
    x: SparseCooTensor,
    kernel: Any,
    paddings: _Sizes = 0,
    dilations: _Sizes = 1,
    strides: _Sizes = 1,
    groups: int = 1,
    subm: bool = False,
    key: str = "",
    *,
    size: int | None = None,
) -> SparseCooTensor:
    """Convolves a point cloud in one, two or three dimensions.

    The result has an entry wherever the window holds one. A submanifold convolution has just the
    entries of `x`, in their order, so that the cloud does not grow from layer to layer.

    Args:
        x: `[batch, *grid, channels]`, whose only dense axis is the channels.
        kernel: `[*window, channels / groups, out_channels]`.
        paddings: One number, one for each axis of the grid, or for each the two of its ends.
        subm: Whether it is submanifold. The window is then centred on each entry, and `paddings`
            and `strides` have no effect.
        key: With one, a submanifold result keeps its rulebook, the table of neighbors. Later
            layers with that key and window use it, for as long as the entries stay the same.
        size: The number of entries of the result, which traced indices need unless `subm`.

    Returns:
        `[batch, *out_grid, out_channels]`.

    Example:
        >>> x = px.sparse.to_sparse_coo([[[1.0], [2.0], [0.0], [0.0]]], 2)
        >>> px.sparse.conv3d(x, jnp.ones([3, 1, 1]), subm=True).to_dense().ravel()
        Array([3., 3., 0., 0.], dtype=float32)
    """
    x, kernel, groups = _checked(x), to_array("kernel", kernel), read_int("groups", groups)
    check_rank(x.ndim, kernel=kernel)
    check_at_least(1, groups=groups)
    if kernel.shape[-2] * groups != x.shape[-1] or kernel.shape[-1] % groups:
        expected = f"{x.shape[-1]} / {groups} channels, and out_channels that {groups} divides"
        raise ArgumentValueError("kernel", expected, f"shape {list(kernel.shape)}")
    windows = _windows(x, paddings, kernel=kernel.shape[:-2], strides=strides, dilations=dilations)
    if read_flag("subm", subm):
        windows = [window.centred() for window in windows]
        name = f"{key} {[(window.size, window.dilation) for window in windows[1:]]}"
        rulebook = x.rulebooks[name] if name in x.rulebooks else _rulebook(x, x, windows)
        out = x.replace(rulebooks=x.rulebooks | {name: rulebook}) if key else x
    else:
        out = _output_sites(x, windows, size)
        rulebook = _rulebook(x, out, windows)
    return out.with_values(_convolve(x.values, kernel, rulebook, groups))


@host_op(data_dependent=True)
def conv3d_implicit_gemm(
    x: SparseCooTensor,
    kernel: Any,
    paddings: _Sizes = 0,
    dilations: _Sizes = 1,
    strides: _Sizes = 1,
    groups: int = 1,
    subm: bool = False,
    key: str = "",
    *,
    size: int | None = None,
) -> SparseCooTensor:
    """`conv3d`. Phi has another algorithm under this name, with the same results."""
    return conv3d(x, kernel, paddings, dilations, strides, groups, subm, key, size=size)


@op(takes=INEXACT)
def _convolve(x: Operand, kernel: Operand, rulebook: Index, groups: Int) -> Array:
    filter = kernel.reshape(len(rulebook), *kernel.shape[-2:])
    pairs = zip(jnp.split(x, groups, 1), jnp.split(filter, groups, 2), strict=True)
    return jnp.concatenate([convolve_sites(*pair, rulebook) for pair in pairs], 1)


@host_op(data_dependent=True)
def maxpool(
    x: SparseCooTensor,
    kernel_sizes: _Sizes,
    paddings: _Sizes = 0,
    dilations: _Sizes = 1,
    strides: _Sizes | None = None,
    *,
    size: int | None = None,
) -> SparseCooTensor:
    """The largest of the stored values in each window that has any. Empty sites do not count as 0.

    As in Paddle, each entry that attains a maximum gets its whole gradient.

    Args:
        x: `[batch, *grid, channels]`, whose only dense axis is the channels.
        strides: By default `kernel_sizes`.
        size: The number of entries of the result, which traced indices need.

    Example:
        >>> x = px.sparse.to_sparse_coo([[[-1.0], [0.0], [2.0], [3.0]]], 2)
        >>> px.sparse.maxpool(x, 2).values.ravel()
        Array([-1.,  3.], dtype=float32)
    """
    x, strides = _checked(x), kernel_sizes if strides is None else strides
    windows = _windows(x, paddings, kernel_sizes=kernel_sizes, strides=strides, dilations=dilations)
    out = _output_sites(x, windows, size)
    return out.with_values(_largest(x.values, _rulebook(x, out, windows)))


@op(takes=REAL_NUMBER)
def _largest(x: Operand, rulebook: Index) -> Array:
    count = rulebook.shape[1]
    if not (count and x.size):
        return jnp.zeros((count, x.shape[1]), x.dtype)
    targets = jnp.where(rulebook < len(x), jnp.arange(count), count)
    with already_checked():  # An empty site sends its message nowhere.
        return ops.send_u_recv(x, rulebook.ravel(), targets.ravel(), "MAX", count)
