import numpy as np

import phijax as px
from tests.records.record import Record, S, Sample, bad
from tests.support import FLOATS, widest

_IMAGE = {"NCHW": (2, 4, 5, 6), "NHWC": (2, 5, 6, 4)}
# The filter, strides, paddings, algorithm, groups, dilations and layout
_PLANAR = [
    ((6, 2, 3, 2), [2, 1], [1, 0, 2, 1], "EXPLICIT", 2, [1, 2], "NCHW"),
    ((3, 4, 2, 3), [1, 2], [1, 2], "EXPLICIT", 1, [2, 1], "NHWC"),
    ((2, 4, 3, 3), [2, 2], [0, 0], "SAME", 1, [2, 1], "NCHW"),
    ((2, 2, 2, 2), [1, 3], [5, 5], "VALID", 2, [1, 1], "NHWC"),
    ((3, 4, 1, 1), [2, 1], [0, 1], "EXPLICIT", 1, [1, 1], "NCHW"),
]
_DEPTHWISE = [
    ((8, 1, 3, 3), [1, 1], [1, 1], "EXPLICIT", 4, [1, 1], "NCHW"),
    ((4, 1, 2, 3), [2, 2], [0, 1, 2, 0], "EXPLICIT", 4, [2, 1], "NHWC"),
    ((8, 1, 3, 2), [2, 3], [0, 0], "SAME", 4, [1, 1], "NHWC"),
]
_VOLUME_WINDOW = [1, 2, 1], [1, 0, 1], "EXPLICIT", 2, [1, 1, 1]
_BAD = [
    bad("expected 2 channels for the filter", S(1, 3, 2, 2), S(2, 2, 1, 1)),
    bad("expected rank 4", S(1, 2, 2), S(2, 2, 1, 1)),
    bad("strides: expected 1 or more", S(1, 2, 2, 2), S(2, 2, 1, 1), 0),
    bad("paddings: expected 1 or 2 integers", S(1, 2, 2, 2), S(2, 2, 1, 1), 1, [1, 1, 1]),
]


def _forward(rows, swap=False):
    samples = []
    for filter, strides, paddings, algorithm, groups, dilations, layout in rows:
        middle = (dilations, groups) if swap else (groups, dilations)
        samples.append(
            Sample(S(*_IMAGE[layout]), S(*filter), strides, paddings, algorithm, *middle, layout)
        )
    return samples


def _then_bias(name):
    """Paddle has the fused op only for a GPU."""

    def call(paddle, x, filter, bias, *window):
        out = getattr(paddle._C_ops, name)(x, filter, *window)
        spatial = [1] * (x.ndim - 2) if window[-1][1] == "C" else []
        return out if bias is None else out + bias.reshape([-1, *spatial])

    return call


def _transposed(rows):
    """The first takes an output padding, and the others none."""
    return [
        Sample(
            S(*_IMAGE[layout]),
            S(4, filter[0] // groups, *filter[2:]),
            strides,
            paddings,
            [strides[0] - 1, 0] * (i == 0),
            [],
            algorithm,
            groups,
            dilations,
            layout,
        )
        for i, (filter, strides, paddings, algorithm, groups, dilations, layout) in enumerate(rows)
    ]


def _conv2d_grad(x, w, g, strides, paddings):
    padded = np.pad(widest(x), [(0, 0)] * 2 + [(paddings, paddings)] * 2)
    x_grad, w_grad = np.zeros_like(padded), np.zeros(w.shape)
    for i, j in np.ndindex(g.shape[2:]):
        window = np.s_[
            ..., i * strides : i * strides + w.shape[2], j * strides : j * strides + w.shape[3]
        ]
        x_grad[window] += np.einsum("no,ocuv->ncuv", widest(g[..., i, j]), widest(w))
        w_grad += np.einsum("no,ncuv->ocuv", widest(g[..., i, j]), padded[window])
    return x_grad[..., paddings:-paddings, paddings:-paddings].astype(x.dtype), w_grad.astype(
        x.dtype
    )


RECORDS = [
    Record(
        px.conv2d,
        FLOATS,
        [
            *_forward(_PLANAR, swap=True),
            Sample(S(0, 2, 2, 2), S(1, 2, 1, 1), [1, 1], [0, 0], "EXPLICIT", [1, 1], 1, "NCHW"),
            Sample(S(1, 2, 1, 4), S(3, 2, 2, 2), [2, 2], [0, 0], "EXPLICIT", [1, 1], 1, "NCHW"),
        ],
        errors=[
            *_BAD,
            bad("filter: expected a window within", S(1, 1, 2, 2), S(1, 1, 3, 3)),
            bad("groups: expected a divisor of 3", S(1, 2, 2, 2), S(3, 1, 1, 1), groups=2),
        ],
    ),
    Record(px.depthwise_conv2d, FLOATS, _forward(_DEPTHWISE)),
    Record(
        px.depthwise_conv2d_bias,
        FLOATS,
        [
            Sample(S(*_IMAGE[window[-1]]), S(*filter), S(filter[0]), *window)
            for filter, *window in _DEPTHWISE[:2]
        ],
        errors=[bad("bias: expected shape [2]", S(1, 2, 2, 2), S(2, 1, 1, 1), S(1))],
        in_paddle=_then_bias("depthwise_conv2d"),
    ),
    Record(
        px.depthwise_conv3d_bias,
        FLOATS,
        [
            Sample(S(1, 2, 3, 4, 2), S(4, 1, 2, 2, 1), bias, *_VOLUME_WINDOW, layout)
            for bias, layout in ((S(4), "NCDHW"), (None, "NDHWC"))
        ],
        errors=[bad("input: expected rank 5", S(1, 2, 2, 2), S(2, 1, 1, 1, 1))],
        in_paddle=_then_bias("conv3d"),
    ),
    Record(
        px.conv3d,
        FLOATS,
        [
            Sample(
                S(1, 4, 3, 4, 3),
                S(2, 2, 2, 2, 1),
                [1, 2, 1],
                [1, 0, 0, 1, 1, 1],
                "EXPLICIT",
                2,
                [2, 1, 1],
                "NCDHW",
            ),
            Sample(
                S(2, 3, 3, 4, 2),
                S(3, 2, 2, 2, 3),
                [2, 1, 2],
                [0, 0, 0],
                "SAME",
                1,
                [1, 1, 1],
                "NDHWC",
            ),
        ],
    ),
    Record(
        px.conv2d_transpose,
        FLOATS,
        [
            *_transposed(_PLANAR),
            Sample(
                S(1, 2, 2, 3),
                S(2, 1, 3, 3),
                [2, 3],
                [1, 0],
                [],
                [4, 11],
                "EXPLICIT",
                1,
                [1, 1],
                "NCHW",
            ),
        ],
        errors=[
            *_BAD,
            bad("output_size: expected result sizes", S(1, 1, 2, 2), S(1, 1, 1, 1), output_size=3),
        ],
    ),
    Record(px.depthwise_conv2d_transpose, FLOATS, _transposed(_DEPTHWISE)),
    Record(
        px.conv3d_transpose,
        FLOATS,
        [
            Sample(
                S(1, 4, 2, 3, 2),
                S(4, 1, 2, 2, 3),
                [1, 2, 2],
                [0, 1, 1, 0, 1, 1],
                [0, 1, 0],
                [],
                "EXPLICIT",
                2,
                [2, 1, 1],
                "NCDHW",
            ),
            Sample(
                S(1, 2, 2, 2, 2),
                S(2, 3, 2, 2, 2),
                [2, 1, 2],
                [0, 0, 0],
                [],
                [5, 3, 4],
                "VALID",
                1,
                [1, 1, 1],
                "NHWC",
            ),
        ],
    ),
    Record(
        px.grad.conv2d_grad,
        FLOATS,
        [Sample(S(2, 2, 4, 5), S(3, 2, 3, 2), S(2, 3, 2, 3), 2, 1)],
        _conv2d_grad,
        [bad("out_grad: expected shape [1, 1, 2, 2]", S(1, 1, 2, 2), S(1, 1, 1, 1), S(2))],
    ),
]
