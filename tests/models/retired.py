"""One program with the ops that only Paddle 1 and 2 had.

The files `paddle2/quirks/Retired.*` come from `python -m tests.models.retired FOLDER` with
`paddlepaddle==2.6.2`, with the results that this version computed.
"""

import sys

import numpy as np
import paddle

from tests.models.derivatives import record
from tests.models.zoo import normal

PROBABILITIES = np.float32([[0.5, 0.5, 0], [0.1, 0.2, 0.7], [1, 0, 0], [0.3, 0.3, 0.4]])
INPUTS = {
    "x": 3 * normal(1, 6, 2, 3),
    "image": np.zeros((1, 1, 21, 31), "float32"),
    "p": PROBABILITIES,
    "soft": PROBABILITIES[::-1].copy(),
    "label": np.array([[2], [1], [-100], [0]]),
    "mask": np.int32([1]),
}
VARIANCES = [0.1, 0.1, 0.2, 0.2]
DENSE = {"densities": [2, 1], "fixed_sizes": [8.0, 20.0], "fixed_ratios": [1.0, 2.0]}


def op(kind, inputs, results, unused=(), **attributes):
    block = paddle.static.default_main_program().current_block()
    outputs = {name: block.create_var(dtype="float32") for name in (*results, *unused)}
    block.append_op(type=kind, inputs=inputs, outputs=outputs, attrs=attributes)
    return [outputs[name] for name in results]


def outputs_of(x, image, p, soft, label, mask):
    yield from op("lrn", {"X": x}, ["Out"], ["MidOut"], alpha=0.3)
    yield from op("lrn", {"X": x}, ["Out"], ["MidOut"], n=3, k=1.0, alpha=0.1, data_format="NHWC")
    anchors = {
        "anchor_sizes": [32.0, 64.0],
        "aspect_ratios": [0.5, 1.0, 2.0],
        "stride": [16.0, 9.0],
    }
    yield from op(
        "anchor_generator", {"Input": x}, ["Anchors", "Variances"], variances=VARIANCES, **anchors
    )
    inputs, names = {"Input": x, "Image": image}, ["Boxes", "Variances"]
    yield from op("density_prior_box", inputs, names, variances=VARIANCES, **DENSE)
    others = {"clip": False, "flatten_to_2d": True, "step_w": 19.0, "step_h": 8.0, "offset": 0.25}
    yield from op("density_prior_box", inputs, names, variances=VARIANCES, **DENSE, **others)
    yield from op("cross_entropy", {"X": p, "Label": label}, ["Y"])
    yield from op("cross_entropy", {"X": p, "Label": soft}, ["Y"], soft_label=True)
    yield from op("cross_entropy2", {"X": p, "Label": label}, ["Y"], ["XShape", "MatchX"])
    branches = [p * 2, p * 3]
    p.block.append_op(
        type="select_output", inputs={"X": soft, "Mask": mask}, outputs={"Out": branches}
    )
    yield from branches


if __name__ == "__main__":
    paddle.enable_static()
    feeds = [paddle.static.data(name, x.shape, x.dtype) for name, x in INPUTS.items()]
    outputs, executor = list(outputs_of(*feeds)), paddle.static.Executor()
    prefix = f"{sys.argv[1]}/Retired"
    paddle.static.save_inference_model(prefix, feeds, outputs, executor, clip_extra=False)
    record(prefix, INPUTS.values(), executor.run(feed=INPUTS, fetch_list=outputs))
