"""Gradients of broadcasting."""

from __future__ import annotations

from jax import Array

from phijax.core.dtypes import SUMMABLE, check_dtype, widen_half
from phijax.core.op import op
from phijax.core.parameters import Ints, Shaped, Tensor
from phijax.core.shapes import Shape, check_shape, check_target_shape, expanded_shape
from phijax.lowering import tuned


@op
def expand_grad(x: Shaped, out_grad: Tensor, shape: Ints) -> Array:
    """Sums `out_grad` over the axes that `expand` broadcast, in at least float32.

    Example:
        >>> px.grad.expand_grad([[0.0], [0.0]], [[1.0, 2.0], [3.0, 4.0]], [-1, 2])
        Array([[3.],
               [7.]], dtype=float32)
    """
    check_shape(expanded_shape(x.shape, "shape", shape), out_grad=out_grad)
    return unbroadcast(out_grad, x.shape)


@op
def expand_as_grad(x: Shaped, out_grad: Tensor, target_shape: Ints = ()) -> Array:
    """Sums `out_grad` over the axes that `expand_as` broadcast, in at least float32.

    Example:
        >>> px.grad.expand_as_grad([0.0, 0.0], [[1.0, 2.0], [3.0, 4.0]], [2, 2])
        Array([4., 6.], dtype=float32)
    """
    check_target_shape(target_shape, "out_grad", out_grad.shape)
    expanded_shape(x.shape, "out_grad", out_grad.shape)
    return unbroadcast(out_grad, x.shape)


def unbroadcast(gradient: Array, shape: Shape) -> Array:
    """The gradient of broadcasting an array of `shape`."""
    check_dtype(SUMMABLE, out_grad=gradient)
    aligned = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(aligned) if size != gradient.shape[axis])
    return (sum_axes(gradient, axes) if axes else gradient).reshape(shape)


@tuned
def sum_axes(x: Array, axes: tuple[int, ...]) -> Array:
    terms = widen_half(x)
    return terms.sum(axes, dtype=terms.dtype).astype(x.dtype)
