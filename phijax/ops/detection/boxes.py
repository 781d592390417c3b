"""Anchors, and the geometry and coding of boxes."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.dtypes import FLOATING, INTEGER, check_dtype
from phijax.core.errors import ArgumentValueError, ErrorTemplate
from phijax.core.op import op
from phijax.core.parameters import Flag, Float, Floats, Int, Operand, Shaped, Tensor
from phijax.core.shapes import check_rank, check_shape
from phijax.core.symbols import is_symbol
from phijax.core.value_checks import check_values, outside
from phijax.definitions.boxes import extent

__all__ = ["box_clip", "box_coder", "prior_box"]

CodeType = Literal["encode_center_size", "decode_center_size"]


class Priors(NamedTuple):
    out: Array
    var: Array


def check_boxes(ranks: int | tuple[int, ...], **arrays: Array) -> None:
    check_rank(ranks, **arrays)
    for name, boxes in arrays.items():
        check_shape((*boxes.shape[:-1], 4), **{name: boxes})


def from_centres(centres: Array, sizes: Array, pixel: float = 0) -> Array:
    return jnp.concatenate([centres - sizes / 2, centres + sizes / 2 - pixel], -1)


def decode(anchors: Array, offsets: Array, pixel: float) -> Array:
    sizes = extent(anchors, pixel)
    centres = anchors[..., :2] + sizes / 2 + offsets[..., :2] * sizes
    return from_centres(centres, jnp.exp(offsets[..., 2:]) * sizes, pixel)


def clip_to_image(boxes: Array, height_and_width: Array, pixel: float) -> Array:
    return jnp.maximum(jnp.minimum(boxes, jnp.tile(height_and_width[..., ::-1], 2) - pixel), 0)


def image_of_each(name: str, counts: Array | None, total: int) -> Array:
    """The image that each of `total` boxes belongs to, given how many each image has.

    Boxes past the counts, such as spare slots, get the number of images.
    """

    if counts is None:
        return jnp.zeros(total, int)
    check_dtype(INTEGER, **{name: counts})
    check_rank(1, **{name: counts})
    error = ErrorTemplate(ArgumentValueError, name, f"counts of the {total} boxes")
    check_values(lambda counts: (outside(counts, 0, total), counts), error)
    error = ErrorTemplate(ArgumentValueError, name, f"counts of the {total} boxes in total")
    check_values(lambda counts: (counts.sum() > total, counts.sum()), error)
    if is_symbol(counts.size):  # Bisection needs the number of images.
        return (jnp.cumsum(counts) <= jnp.arange(total)[:, None]).sum(1)
    return jnp.searchsorted(jnp.cumsum(counts), jnp.arange(total), side="right")


@op(takes=FLOATING)
def box_coder(
    prior_box: Operand,
    prior_box_var: Operand | None,
    target_box: Operand,
    code_type: CodeType = "encode_center_size",
    box_normalized: Flag = True,
    axis: Int = 0,
    variance: Floats = (),
) -> Array:
    """Encodes boxes as offsets from prior boxes, or decodes such offsets.

    An offset is the shift of the centre in units of the prior's size, and the log of the ratio of
    the sizes, divided by the variances.

    Args:
        prior_box: `[m, 4]`, each `[x1, y1, x2, y2]`.
        prior_box_var: The variances, `[m, 4]`. With None they are the four of `variance`, or ones.
        target_box: Boxes `[n, 4]` to encode, or offsets `[n, m, 4]` to decode.
        box_normalized: If not, a box includes the pixel at its far corner.
        axis: With 1, the offsets to decode are `[m, n, 4]`: the priors run along their first axis.

    Returns:
        The offsets of each box from each prior, `[n, m, 4]`, or boxes in the shape of the offsets.

    Example:
        >>> px.box_coder([[0.0, 0.0, 2.0, 2.0]], None, [[1.0, 0.0, 3.0, 2.0]])
        Array([[[0.5, 0. , 0. , 0. ]]], dtype=float32)
    """
    check_boxes(2, prior_box=prior_box)
    if prior_box_var is not None:
        check_shape(prior_box.shape, prior_box_var=prior_box_var)
    if len(variance) not in (0, 4) or axis not in (0, 1):
        raise ArgumentValueError(
            "variance and axis", "0 or 4 numbers, and 0 or 1", [list(variance), axis]
        )
    constant = jnp.asarray(variance or (1,) * 4, prior_box.dtype)[None]
    units = constant if prior_box_var is None else prior_box_var
    pixel = float(not box_normalized)
    if code_type == "decode_center_size":
        check_boxes(3, target_box=target_box)
        check_shape((target_box.shape[1 - axis], 4), prior_box=prior_box)
        return decode(
            jnp.expand_dims(prior_box, axis), target_box * jnp.expand_dims(units, axis), pixel
        )
    check_boxes(2, target_box=target_box)
    targets, sizes = target_box[:, None], extent(prior_box, pixel)
    shifts = (targets[..., :2] + targets[..., 2:]) / 2 - (prior_box[:, :2] + sizes / 2)
    growth = jnp.log(jnp.abs(extent(targets, pixel) / sizes))
    return jnp.concatenate([shifts / sizes, growth], -1) / units


@op(takes=FLOATING)
def box_clip(input: Operand, im_info: Operand) -> Array:
    """Clips boxes to the pixels of their image, as it was before resizing.

    Args:
        input: `[images, n, 4]`, or `[n, 4]` of one image, each `[x1, y1, x2, y2]`.
        im_info: `[images, 3]`: the height and width after resizing, and the factor it was resized
            by.

    Returns:
        An array of the shape of `input`.

    Example:
        >>> px.box_clip([[-1.0, 2.0, 30.0, 40.0]], [[10.0, 20.0, 2.0]])
        Array([[0., 2., 9., 4.]], dtype=float32)
    """
    check_boxes((2, 3), input=input)
    check_shape((input.shape[0] if input.ndim == 3 else 1, 3), im_info=im_info)
    sizes = lax.round(im_info[:, :2] / im_info[:, 2:])
    return clip_to_image(input, sizes[:, None] if input.ndim == 3 else sizes, 1)


@op
def prior_box(
    input: Tensor,
    image: Shaped,
    min_sizes: Floats,
    max_sizes: Floats | None = None,
    aspect_ratios: Floats = (1.0,),
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
    flip: Flag = False,
    clip: Flag = False,
    step_w: Float = 0.0,
    step_h: Float = 0.0,
    offset: Float = 0.5,
    min_max_aspect_ratios_order: Flag = False,
) -> Priors:
    """Makes SSD's anchor boxes for each cell of a feature map.

    For each of `min_sizes` come a square, the other aspect ratios, with their inverses if `flip`,
    and a square of side `sqrt(min * max)`, which `min_max_aspect_ratios_order` puts second.

    Args:
        input: The feature map, `[batch, channels, height, width]`. Its values are not read.
        image: The images, also NCHW, whose shape alone is read.
        min_sizes: Sides in pixels. `max_sizes` has one for each, or none.
        clip: Clips the boxes to the image.
        step_w: The pixels between cells, with `step_h`. If either is 0, the cells divide the image.
        offset: Where in its cell a box is centred, as a share of the step.

    Returns:
        The boxes `out`, `[height, width, count, 4]`, as `[x1, y1, x2, y2]` in shares of the image's
        size, and `var`, the `variances` repeated to that shape.

    Example:
        >>> px.prior_box(jnp.zeros([1, 1, 1, 1]), jnp.zeros([1, 3, 8, 8]), [4]).out
        Array([[[[0.25, 0.25, 0.75, 0.75]]]], dtype=float32)
    """
    check_dtype(FLOATING, input=input)
    check_rank(4, input=input, image=image)
    if len(variances) != 4 or not min_sizes or len(max_sizes or min_sizes) != len(min_sizes):
        expected = "4 variances, and a largest size for each smallest or none"
        lists = (variances, min_sizes, max_sizes)
        raise ArgumentValueError("variances, min_sizes and max_sizes", expected, lists)
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    shapes = []
    for i, size in enumerate(min_sizes):
        own = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        larger = [(math.sqrt(size * max_sizes[i]),) * 2] if max_sizes else []
        shapes += own[:1] + larger + own[1:] if min_max_aspect_ratios_order else own + larger
    cells, pixels = np.array(input.shape[:1:-1]), np.array(image.shape[:1:-1])
    steps = np.array([step_w, step_h]) if step_w and step_h else pixels / cells
    centres = (np.stack(np.meshgrid(*map(np.arange, cells)), -1)[:, :, None] + offset) * steps
    reach = np.array(shapes) / 2
    boxes = np.concatenate([centres - reach, centres + reach], -1) / np.tile(pixels, 2)
    out = jnp.asarray(boxes.clip(0, 1) if clip else boxes, input.dtype)
    return Priors(out, jnp.broadcast_to(jnp.asarray(variances, input.dtype), out.shape))
