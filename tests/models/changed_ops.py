"""The ops whose values or gradients have changed between releases of Paddle, as one network.

The files in `releases/` come from `python tests/models/changed_ops.py tests/models/releases`
under each release, with what it computed from its own file, and the gradients of the live layer.
"""

import json
import sys
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.base.proto import framework_pb2
from paddle.static import InputSpec

INPUTS = {
    "x": np.float32([[-2.5, -0.5, 0.125, 1], [0, 1, 1, 0.5], [25, 0, -0.125, 0]]),
    "y": np.float32([1, 1, 0.125, 0]),
    "volume": np.arange(60, dtype="float32").reshape(1, 1, 3, 4, 5),
    "grid": np.float32([[[[-1, 0], [-0.5, 0], [0, 0], [0.5, 0], [1, 0]]]]),
    "counts": np.int32([-3, 3, -4]),
    "places": np.int64([0, 1, 1]),
}
HAS_DECIMALS = paddle.__version__ >= "3"


def differentiated(x, y, volume, grid, counts, places):
    image = x.reshape([1, 1, 3, 4])
    return {
        "clip": paddle.clip(x, 0, 1),
        "grid_sample": F.grid_sample(image, grid, "nearest", align_corners=False),
        "hardshrink": F.hardshrink(x),
        "linear_interp": F.interpolate(image[0], [1], mode="linear", data_format="NCW"),
        "max": paddle.max(x, 1),
        "maximum": paddle.maximum(x, y),
        "min": paddle.min(x, 0, keepdim=True) + paddle.min(y * (1 - y)),
        "minimum": paddle.minimum(y, x),
        "strided_slice": paddle.strided_slice(x, [0, 1], [2, 3], [-9, -4], [-1, -1]),
        "trace": paddle.trace(x, 1, -1, 0),
        "trilinear_interp": F.interpolate(volume, [2, 1, 5], mode="trilinear", data_format="NCDHW"),
        "trilinear_interp_by_scale": F.interpolate(
            volume, scale_factor=0.45, mode="trilinear", data_format="NCDHW"
        ),
    }


def others(x, y, volume, grid, counts, places):
    return {
        "bce_with_logits": F.binary_cross_entropy_with_logits(
            x[0], y, pos_weight=y + 2, reduction="none"
        ),
        "floor": paddle.floor(counts) if HAS_DECIMALS else counts + 0,
        "lu": paddle.linalg.lu(x[:, :3], get_infos=True)[2],
        "matrix_rank": paddle.linalg.matrix_rank(x),
        "put_along_axis": paddle.put_along_axis(counts * 0, places, counts, 0, "mean"),
        "round": paddle.round(x),
        "round_to_hundredths": paddle.round(x, 2) if HAS_DECIMALS else x + 0,
        "round_to_tens": paddle.round(x, -1) if HAS_DECIMALS else x + 0,
    }


class Changed(paddle.nn.Layer):
    def forward(self, x, y, volume, grid, counts, places):
        inputs = x, y, volume, grid, counts, places
        return list((differentiated(*inputs) | others(*inputs)).values())


def tensors():
    return [
        paddle.to_tensor(x, stop_gradient=name not in ("x", "y", "volume"))
        for name, x in INPUTS.items()
    ]


def recorded(prefix):
    """The gradients are those of the sum of each result."""
    names = [*differentiated(*tensors()), *others(*tensors())]
    results = paddle.jit.load(prefix)(*map(paddle.to_tensor, INPUTS.values()))
    arrays = {f"input.{name}": x for name, x in INPUTS.items()}
    arrays |= {f"output.{name}": y.numpy() for name, y in zip(names, results, strict=True)}
    for name in differentiated(*tensors()):
        inputs = tensors()
        gradients = paddle.grad(differentiated(*inputs)[name].sum(), inputs[:3], allow_unused=True)
        arrays[f"gradient.{name}"] = np.concatenate(
            [
                np.zeros(int(np.prod(x.shape)), "float32") if g is None else g.numpy().ravel()
                for x, g in zip(inputs, gradients, strict=False)
            ]
        )
    return arrays


def drop_call_stacks(path):
    """They are most of the file, and hold the paths of whoever made it."""
    if path.suffix == ".json":
        document = json.loads(path.read_bytes())
        for op in document["program"]["regions"][0]["blocks"][0]["ops"]:
            op["A"] = [x for x in op["A"] if op["#"] == "p" or x["N"] != "op_callstack"]
        path.write_text(json.dumps(document, separators=(",", ":")))
        return
    program = framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for op in program.blocks[0].ops:
        for attribute in [x for x in op.attrs if x.name == "op_callstack"]:
            op.attrs.remove(attribute)
    path.write_bytes(program.SerializeToString())


if __name__ == "__main__":
    folder = Path(sys.argv[1], paddle.__version__)
    specs = [InputSpec(x.shape, x.dtype, name) for name, x in INPUTS.items()]
    paddle.jit.save(Changed(), str(folder / "model"), specs)
    np.savez_compressed(folder / "results", **recorded(str(folder / "model")))
    drop_call_stacks(next(x for x in folder.iterdir() if x.suffix in (".json", ".pdmodel")))
