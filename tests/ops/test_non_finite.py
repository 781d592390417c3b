"""An infinity or a NaN reaches only the results that depend on it, forward and backward.

What depends on an element is what changes when it takes other finite values, for which the records
hold each op to Paddle.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from tests.support import HAS_INTERPRETER, assert_close, random_array

pytestmark = pytest.mark.usefixtures("x32")

_POISONED = 24  # elements of each array, at most

# On whole pixels, across an edge, outside the image, and one that no image counts.
_BOXES = np.float32(
    [[1, 1, 5, 3], [-1.5, 2.25, 2.5, 7], [0.5, 0, 3, 2.5], [9, 9, 12, 12], [0, 0, 4, 4]]
)
_COUNTS = np.int32([2, 2])
_ROWS, _COLUMNS = np.meshgrid(np.linspace(-1, 1.5, 6), np.linspace(-1, 1, 5), indexing="ij")
_GRID = np.float32(
    [np.stack([_COLUMNS, _ROWS], -1)]
)  # on the pixels of a 5 x 5 image, and below it
_IMAGES, _IMAGE, _LAST = (2, 2, 5, 6), (1, 1, 5, 5), (1, 5, 6, 4)


def _conv(op, filter, **attributes):
    return functools.partial(op, filter=random_array(filter, "float32", 7), **attributes)


def _with(op, *args, **kwargs):
    return lambda x: op(x, *args, **kwargs)


# Each is linear in an array of that shape.
_LINEAR = {
    "roi_align": (_with(px.roi_align, _BOXES, _COUNTS, 2, 2), _IMAGES),
    "roi_align on pixels": (_with(px.roi_align, _BOXES, _COUNTS, 1, 2, 1.0, 1, False), _IMAGES),
    "psroi_pool": (_with(px.psroi_pool, _BOXES, _COUNTS, 2, 1), _IMAGES),
    "grid_sample": (_with(px.grid_sample, _GRID), _IMAGE),
    "grid_sample at the border": (_with(px.grid_sample, _GRID, "bilinear", "border"), _IMAGE),
    "affine_grid": (_with(px.affine_grid, [1, 1, 3, 5]), (1, 2, 3)),
    "deformable_conv": (
        _conv(px.deformable_conv, (2, 1, 2, 2), offset=np.zeros((1, 8, 4, 4), "float32")),
        _IMAGE,
    ),
    "bilinear_interp": (_with(px.bilinear_interp, [9, 3], align_corners=True), _IMAGE),
    "bilinear_interp, channels last": (
        _with(px.bilinear_interp, [9, 11], data_format="NHWC", align_corners=True),
        _LAST,
    ),
    "bicubic_interp": (_with(px.bicubic_interp, [9, 3], align_corners=True), _IMAGE),
    "interp_antialias": (_with(px.interp_antialias, [2, 3]), (1, 1, 5, 17)),
    "nearest_interp": (_with(px.nearest_interp, [2, 7]), _IMAGE),
    "adaptive pool2d": (_with(px.pool2d, [3, 4], pooling_type="avg", adaptive=True), _IMAGES),
    "pool2d, channels last": (
        _with(px.pool2d, 2, 3, 1, data_format="NHWC", pooling_type="avg"),
        _LAST,
    ),
    "strided conv2d": (_conv(px.conv2d, (3, 2, 2, 2), strides=3, paddings=1), _IMAGES),
    "dilated conv2d": (_conv(px.conv2d, (3, 2, 3, 2), strides=2, dilations=2), _IMAGES),
    "conv2d, channels last": (
        _conv(px.conv2d, (3, 4, 3, 3), paddings=1, data_format="NHWC"),
        _LAST,
    ),
    "grouped conv2d": (_conv(px.conv2d, (4, 15, 3, 3), strides=2, groups=2), (1, 30, 5, 5)),
    "depthwise_conv2d": (
        _conv(px.depthwise_conv2d, (4, 1, 3, 3), strides=2, paddings=1, data_format="NHWC"),
        _LAST,
    ),
    "conv2d_transpose": (_conv(px.conv2d_transpose, (2, 3, 3, 2), strides=[2, 3]), _IMAGES),
    "conv2d_transpose by tiles": (
        _conv(px.conv2d_transpose, (4, 3, 2, 2), strides=2, data_format="NHWC"),
        _LAST,
    ),
    "depthwise_conv2d_transpose": (
        _conv(px.depthwise_conv2d_transpose, (2, 1, 2, 3), strides=2, dilations=2),
        _IMAGES,
    ),
    "unfold": (_with(px.unfold, [2, 2], [3, 1], [1, 0, 1, 0], [1, 2]), _IMAGES),
    "fold": (_with(px.fold, [5, 4], [2, 2], [3, 1], [0, 0, 0, 0], [1, 2]), (1, 4, 4)),
    "overlap_add": (_with(px.overlap_add, 2), (3, 4)),
    "cumsum by blocks": (_with(px.cumsum, 1), (130, 130)),
    "cumsum by rows": (_with(px.cumsum, 0, reverse=True, exclusive=True), (64, 256)),
    "sum of long rows": (_with(px.sum, 0), (128, 2048)),
    "mean": (_with(px.mean, 1), (3, 4)),
    "trace": (px.trace, (3, 4)),
    "diag_embed": (px.diag_embed, (2, 3)),
    "tril": (px.tril, (3, 4)),
    "embedding": (functools.partial(px.embedding, np.int32([2, 0, 2, 1]), padding_idx=1), (4, 2)),
    "nll_loss": (lambda x: px.nll_loss(x, [2, -100, 0], None, -100, "none").out, (3, 4)),
    "pad3d": (_with(px.pad3d, [2, 1, 0, 1, 0, 0], "reflect"), (1, 1, 2, 3, 4)),
}
_PALLAS = ("pad3d",)  # The others have no kernel that the interpreter would run.


@pytest.mark.broad
@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, mode) for name in _LINEAR for mode in ("auto", "xla")]
    + [(name, "interpret") for name in _PALLAS * HAS_INTERPRETER],
)
def test_a_linear_op_and_its_gradient(name, mode):
    op, shape = _LINEAR[name]

    @jax.jit
    def program(x, cotangent):
        out, pullback = jax.vjp(op, x)
        return op(x), out, *pullback(cotangent)

    def run(arrays, which, at, value):
        changed = [x.copy() for x in arrays]
        changed[which].flat[at] = value
        return np.concatenate([np.ravel(y) for y in jax.device_get(program(*changed))])

    with px.lowering.use(mode):
        shapes = shape, jax.eval_shape(op, np.zeros(shape, "float32")).shape
        arrays = [random_array(shape, "float32", seed) for seed, shape in enumerate(shapes)]
        for which, x in enumerate(arrays):
            count = _POISONED if x.size < 10_000 and mode != "interpret" else 3
            for at in np.random.default_rng(0).permutation(x.size)[:count]:
                clean = run(arrays, which, at, 0)
                depends = run(arrays, which, at, 1e30) != clean
                for poison in (np.nan, np.inf):
                    out = run(arrays, which, at, poison)
                    context = f"{poison} at {at} of the {('input', 'cotangent')[which]}"
                    np.testing.assert_array_equal(~np.isfinite(out), depends, context)
                    assert_close(out[~depends], clean[~depends], context)


def test_the_gradient_by_a_grid_takes_only_the_neighbours_along_each_axis():
    x = np.float32([[[[1, 3], [7, np.nan]]]])
    corner = np.float32([[[[-1, -1]]]])
    value, gradient = jax.value_and_grad(lambda grid: px.grid_sample(x, grid).sum())(corner)
    assert (value, gradient.ravel().tolist()) == (1, [1, 3])


def test_a_nan_far_from_a_box_spares_the_gradient_by_the_box():
    x = random_array(_IMAGES, "float32")
    gradient = jax.jit(jax.grad(lambda b, x: px.roi_align(x, b, [1, 0], 2, 2).sum()))
    expected = gradient(_BOXES[2:3], x)
    x[0, :, -1, -1] = x[1] = np.nan
    assert_close(gradient(_BOXES[2:3], x), expected)


@pytest.mark.parametrize("ratio", [-1, 2])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_box_that_is_not_finite_spoils_only_its_own_result(ratio, poison):
    x, boxes = random_array(_IMAGES, "float32"), _BOXES.copy()
    expected = np.asarray(px.roi_align(x, boxes, _COUNTS, 2, 2, 1.0, ratio))
    boxes[0, 2] = poison
    out = np.asarray(px.roi_align(x, boxes, _COUNTS, 2, 2, 1.0, ratio))
    assert np.isnan(out[0]).any()
    assert_close(out[1:], expected[1:])


def test_the_gradient_of_a_quotient_does_not_depend_on_the_dividend():
    gradient = jax.grad(lambda x: px.divide(x, 4.0).sum())(np.float32([np.nan, np.inf, 1]))
    assert_close(gradient, np.float32([0.25] * 3))


def test_an_ignored_row_has_no_gradient_whatever_its_cotangent():
    """A mean over no valid labels divides by 0."""

    def loss(x):
        return px.cross_entropy_with_softmax(x, [[-100], [-100]]).loss.sum() / jnp.zeros(())

    assert not jax.grad(loss)(np.float32([[1, 2], [np.nan, 0]])).any()
