import itertools

import numpy as np

import phijax as px
from tests.records.record import (
    REAL_NUMBERS,
    REALS,
    WRONG,
    Fixed,
    Record,
    S,
    Sample,
    V,
    bad,
    in_numpy,
)
from tests.support import FLOATS


def _boxes(*shape, reach=6.0):
    """Corners up to `reach`, and sides from a third to two thirds of that."""

    def adapt(x):
        return np.concatenate([x[..., :2], x[..., :2] + (1 + x[..., 2:]) / 3], -1).astype(
            x.dtype
        ) * x.dtype.type(reach)

    return S(*shape, 4, within=(0, 1), adapt=adapt)


def _scores(*shape):
    return S(*shape, within=(0, 1))


def _box_clip(boxes, info):
    limits = np.tile(np.floor(info[:, 1::-1] / info[:, 2:] + 0.5), 2) - 1
    return np.clip(boxes, 0, limits[:, None] if boxes.ndim == 3 else limits)


def _correlation(a, b, pad, kernel, reach, stride1, stride2):
    radius = kernel // 2
    counts = [-(-(size + 2 * pad - 2 * (radius + reach)) // stride1) for size in a.shape[2:]]
    a, b = (np.pad(x, [(0, 0)] * 2 + [(pad + radius, pad)] * 2) for x in (a, b))
    shifts = range(-(reach // stride2) * stride2, reach + 1, stride2)
    out = np.zeros((len(a), len(shifts) ** 2, *counts))
    for (c, (dy, dx)), (i, j) in itertools.product(
        enumerate(itertools.product(shifts, shifts)), np.ndindex(*counts)
    ):
        y, x = reach + i * stride1, reach + j * stride1
        patches = (
            a[..., y : y + kernel, x : x + kernel]
            * b[..., y + dy : y + dy + kernel, x + dx : x + dx + kernel]
        )
        out[:, c, i, j] = patches.mean((1, 2, 3))
    return out


def _proposals(before, after, threshold, smallest, eta, pixel):
    deltas, variances = S(2, 8, 2, 3, within=(-1, 1)), S(2, 3, 2, 4, within=(0.2, 0.6))
    return Sample(
        _scores(2, 2, 2, 3),
        deltas,
        S(2, 2, within=(7, 9)),
        _boxes(2, 3, 2),
        variances,
        before,
        after,
        threshold,
        smallest,
        eta,
        pixel,
    )


def _regions(op, channels, *calls, **options):
    arrays = S(2, channels, 5, 6), _boxes(3), Fixed([2, 1], "int32")
    # Paddle's gradient widens an aligned box that is smaller than a pixel.
    samples = [
        Sample(*arrays, *call, own_gradient=WRONG * (call[2:] == (0.125, -1, True)))
        for call in calls
    ]
    errors = [
        bad("boxes_num: expected counts of the 1 boxes", S(1, 1, 2, 2), _boxes(1), [2]),
        bad("a count for each of 2 images", S(2, 1, 2, 2), _boxes(1)),
    ]
    return Record(op, FLOATS, samples, errors=errors, **options)


_ANCHORS = [6, 9, 14, 11, 20, 24]
_TRUE_BOXES = S(
    2, 4, 4, within=(0.15, 0.85), adapt=lambda x: x * (np.arange(4) != 2)[:, None].astype(x.dtype)
)
_ROIS_NUM = Fixed([3, 2], "int32")

RECORDS = [
    Record(
        px.box_coder,
        FLOATS,
        [
            Sample(
                _boxes(3), S(3, 4, within=(0.1, 0.5)), _boxes(2), "encode_center_size", True, 0, []
            ),
            Sample(
                _boxes(3), None, _boxes(2), "encode_center_size", False, 0, [0.125, 0.25, 0.5, 0.25]
            ),
            Sample(
                _boxes(3),
                S(3, 4, within=(0.1, 0.5)),
                S(2, 3, 4),
                "decode_center_size",
                False,
                0,
                [],
            ),
            Sample(_boxes(2), None, S(2, 3, 4), "decode_center_size", True, 1, []),
        ],
        errors=[bad("prior_box: expected shape [2, 4]", S(2, 3), None, S(2, 4))],
    ),
    Record(
        px.box_clip,
        FLOATS,
        [
            Sample(S(2, 3, 4, within=(-3, 9)), S(2, 3, within=(1, 8))),
            Sample(_boxes(3), V([[9, 13, 2]])),
        ],
        in_numpy(_box_clip),
        [bad("im_info: expected shape [1, 3]", S(2, 4), S(2, 3))],
    ),
    Record(
        px.prior_box,
        FLOATS,
        [
            Sample(
                S(1, 1, 2, 3),
                S(1, 1, 16, 32),
                [4.0, 6.0],
                [9.0, 24.0],
                [4.0, 1.0, 0.25],
                [0.125, 0.25, 0.5, 1.0],
                True,
                True,
                0.0,
                0.0,
                0.5,
                False,
            ),
            Sample(
                S(1, 1, 2, 1),
                S(1, 1, 8, 8),
                [4.0],
                [9.0],
                [4.0],
                [1.0] * 4,
                False,
                False,
                3.0,
                2.0,
                0.25,
                True,
            ),
        ],
        errors=[bad("expected 4 variances", S(1, 1, 1, 1), S(1, 1, 2, 2), [1], [2, 3])],
    ),
    Record(
        px.nms,
        REALS,
        [
            Sample(_boxes(12), 0.25),
            Sample(V([[0, 0, 2, 2], [0, 0, 2, 4], [0, 0, 2, 3]]), 0.5),
            Sample(S(0, 4), 0.5),
        ],
        errors=[bad("x: expected shape [2, 4]", S(2, 3))],
        sized=True,
    ),
    Record(
        px.multiclass_nms3,
        FLOATS,
        [
            Sample(_boxes(2, 9), _scores(2, 3, 9), None, 0.25, 6, 5, 0.25, True, 1.0, 0),
            Sample(_boxes(1, 12), _scores(1, 2, 12), None, 0.125, -1, -1, 0.75, False, 0.5, -1),
            Sample(_boxes(5, 3), _scores(5, 3), _ROIS_NUM, 0.125, -1, 3, 0.25, True, 1.0, 1),
            Sample(_boxes(1, 2), _scores(1, 2, 2), None, 2.0, -1, -1, 0.5, True, 1.0, 0),
        ],
        errors=[bad("bboxes: expected shape [1, 2, 4]", S(1, 2, 8), S(1, 1, 2))],
        sized=True,
    ),
    Record(
        px.matrix_nms,
        FLOATS,
        [
            Sample(_boxes(2, 7), _scores(2, 3, 7), 0.125, 5, 6, 0.25, False, 2.0, 0, True),
            Sample(_boxes(1, 6), _scores(1, 2, 6), 0.25, -1, -1, 0.125, True, 1.5, -1, False),
        ],
        sized=True,
    ),
    Record(
        px.generate_proposals,
        FLOATS,
        [
            _proposals(9, 4, 0.375, 1.5, 1.0, False),
            _proposals(0, 0, 0.75, 0.125, 0.5, True),
            _proposals(9, 4, 0.5, 99.0, 1.0, False),
        ],
        sized=True,
    ),
    Record(
        px.distribute_fpn_proposals,
        REAL_NUMBERS,
        [
            Sample(
                V([[0, 0, side, side] for side in (120, 9, 55, 20, 100, 60)]),
                Fixed([4, 2], "int32"),
                2,
                4,
                4,
                96,
                True,
            )
        ],
        sized=lambda results: len(results.multi_fpn_rois[0]),
    ),
    Record(
        px.collect_fpn_proposals,
        FLOATS,
        [
            Sample(
                [_boxes(5), _boxes(2)],
                [_scores(5, 1), _scores(2, 1)],
                [_ROIS_NUM, Fixed([1, 1], "int32")],
                count,
            )
            for count in (4, 9)
        ],
        errors=[bad("expected [2] scores", [_boxes(2)], [S(3)], None, 1)],
    ),
    Record(
        px.bipartite_match,
        FLOATS,
        [
            Sample(_scores(3, 5), "bipartite", 0.5),
            Sample(_scores(2, 6), "per_prediction", 0.5),
            Sample(V([[0, 0.5], [0, 0.75], [0, 0]]), "bipartite", 0.5),
        ],
    ),
    _regions(
        px.roi_align,
        2,
        (2, 3, 0.75, 2, True),
        (2, 2, 1.25, -1, False),
        (3, 1, 0.125, -1, True),
        (1, 2, 0.125, 3, False),
    ),
    _regions(px.roi_pool, 2, (2, 3, 0.75), (2, 2, 1.25)),
    _regions(px.psroi_pool, 8, (2, 2, 2, 0.75), (1, 4, 2, 1.25)),
    Record(
        px.deformable_conv,
        FLOATS,
        [
            Sample(
                S(2, 4, 4, 4),
                S(2, 16, 2, 4),
                S(2, 2, 2, 2),
                _scores(2, 8, 2, 4),
                [2, 1],
                [0, 1],
                [1, 2],
                2,
                2,
                1,
            ),
            Sample(
                S(1, 2, 3, 3), S(1, 8, 2, 2), S(3, 2, 2, 2), None, [1, 1], [0, 0], [1, 1], 1, 1, 1
            ),
        ],
        errors=[
            bad("offset: expected shape [1, 2, 2, 2]", S(1, 1, 2, 2), S(1, 1, 2, 2), S(1, 1, 1, 1))
        ],
    ),
    Record(
        px.correlation,
        FLOATS,
        [
            Sample(S(2, 3, 4, 5), S(2, 3, 4, 5), *call)
            for call in [(2, 1, 2, 1, 2), (2, 3, 1, 2, 1)]
        ],
        in_numpy(_correlation),
        [bad("expected an odd number", S(1, 1, 4, 4), S(1, 1, 4, 4), 1, 2, 1, 1, 1)],
    ),
    Record(
        px.yolo_box,
        FLOATS,
        [
            Sample(
                S(2, 14, 2, 3),
                Fixed([[40, 60], [32, 32]], "int32"),
                _ANCHORS[:4],
                2,
                0.375,
                8,
                True,
                1.25,
                False,
                0.5,
            ),
            Sample(
                S(1, 14, 2, 2),
                Fixed([[20, 30]], "int32"),
                _ANCHORS[:4],
                1,
                0.25,
                16,
                False,
                1.0,
                True,
                0.25,
            ),
        ],
        errors=[bad("x: expected shape [1, 6, 1, 1]", S(1, 7, 1, 1), [[8, 8]], [2, 2], 1)],
    ),
    Record(
        px.yolo_loss,
        FLOATS,
        [
            Sample(
                S(2, 14, 3, 3, within=(-1, 1)),
                _TRUE_BOXES,
                Fixed([[0, 1, 0, 1]] * 2, "int32"),
                weights,
                _ANCHORS,
                [2, 1],
                2,
                0.375,
                8,
                smooth,
                scale,
            )
            for weights, smooth, scale in ((_scores(2, 4), True, 1.25), (None, False, 1.0))
        ],
        errors=[
            bad(
                "anchor_mask: expected indices in [0, 1)",
                S(1, 6, 1, 1),
                S(1, 1, 4),
                [[0]],
                None,
                [2, 2],
                [1],
                1,
            )
        ],
    ),
]
