"""Makes the models in `paddle2/quantized/` with the tools of Paddle 2.6.2, and records its outputs.

Run it from the root of the repository, in an environment that has that release:
`python -m tests.models.quantized`.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.quantization import ImperativeQuantAware
from paddle.static import InputSpec, quantization

FOLDER = Path(__file__).parent / "paddle2" / "quantized"
SPEC = InputSpec([None, 3, 4, 4], name="x")
BATCHES = np.random.default_rng(0).uniform(-1, 1, (4, 2, 3, 4, 4)).astype("float32")


class Network(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2D(3, 4, 3, padding=1, bias_attr=False), nn.BatchNorm2D(4), nn.ReLU()
        )
        self.block = nn.Sequential(
            nn.Conv2D(4, 4, 3, padding=1, groups=4), nn.Hardswish(), nn.Conv2D(4, 4, 1)
        )
        self.head = nn.Sequential(nn.AvgPool2D(2), nn.Flatten(), nn.Linear(16, 5))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.block(x))


class Fusible(nn.Layer):
    """Has what oneDNN's passes fuse: activations, residuals, scales and the heads of attention."""

    def __init__(self):
        super().__init__()
        self.activations = nn.LayerList(
            [nn.LeakyReLU(0.2), nn.ReLU6(), nn.Hardswish(), nn.Swish(), nn.Hardsigmoid(), nn.Mish()]
        )
        self.convolutions = nn.LayerList(
            nn.Sequential(
                nn.Conv2D(3, 3, 1, bias_attr=False),
                nn.BatchNorm2D(3, bias_attr=nn.initializer.Normal()),
            )
            for _ in range(7)
        )
        self.linear, self.out = nn.Linear(16, 4), nn.Linear(4, 4)

    def forward(self, x):
        for i, activation in enumerate(self.activations):
            x = x.sin() + activation(self.convolutions[i](4 * x)).cos()
        x = nn.functional.relu(self.convolutions[-1](x.tanh()) + x).flatten(2)
        tokens = nn.functional.gelu(self.linear(x), approximate=True)
        q, k, v = (y.reshape([0, 0, 2, 2]).transpose([0, 2, 1, 3]) for y in self.three(tokens))
        scores = paddle.matmul(q, k, transpose_y=True).tanh()
        mixed = paddle.matmul(scores, v).transpose([0, 2, 1, 3]).reshape([0, 0, 4])
        return (self.out(mixed) * 0.3 - tokens).sigmoid(), nn.functional.softplus(mixed).sqrt()

    def three(self, tokens):
        return tokens.sin(), tokens.cos(), tokens.erf()


def exported(network, folder):
    layer = network()
    layer.eval()
    paddle.jit.save(layer, f"{folder}/float", [SPEC])
    return f"{folder}/float"


def aware(prefix, folder, onnx_format=False, **kinds):
    layer, tool = Network(), ImperativeQuantAware(onnx_format=onnx_format, **kinds)
    tool.quantize(layer)
    for batch in BATCHES[1:]:
        layer(paddle.to_tensor(batch))
    layer.eval()
    tool.save_quantized_model(layer, prefix, input_spec=[SPEC])


def post_training(prefix, folder, **options):
    exported(Network, folder)
    paddle.enable_static()
    feed = [paddle.static.data("x", SPEC.shape)]
    loader = paddle.io.DataLoader(Calibration(), feed, paddle.CPUPlace(), False, batch_size=2)
    tool = quantization.PostTrainingQuantization(
        paddle.static.Executor(),
        folder,
        model_filename="float.pdmodel",
        params_filename="float.pdiparams",
        data_loader=loader,
        algo="abs_max",
        quantizable_op_type=["conv2d", "depthwise_conv2d", "matmul_v2"],
        **options,
    )
    tool.quantize()
    name = Path(prefix).name
    tool.save_quantized_model(folder, f"{name}.pdmodel", f"{name}.pdiparams")


class Calibration(paddle.io.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return [np.concatenate(BATCHES[1:])[index]]


def fused(prefix, folder):
    config = config_for(exported(Fusible, folder))
    config.enable_mkldnn()
    config.set_optim_cache_dir(folder)
    config.enable_save_optim_model(True)
    paddle.inference.create_predictor(config)
    for suffix in (".pdmodel", ".pdiparams"):
        shutil.copy(f"{folder}/_optimized{suffix}", prefix + suffix)
    return f"{folder}/float"


def config_for(prefix):
    config = paddle.inference.Config(f"{prefix}.pdmodel", f"{prefix}.pdiparams")
    config.disable_glog_info()
    return config


def record(name, make, **options):
    """`make` may name a model with the same meaning, to run in place of its own."""
    paddle.disable_static()
    paddle.seed(0)
    with tempfile.TemporaryDirectory() as folder, paddle.utils.unique_name.guard():
        prefix = f"{folder}/{name}"
        config = config_for(make(prefix, folder, **options) or prefix)
        config.switch_ir_optim(False)
        predictor = paddle.inference.create_predictor(config)
        predictor.get_input_handle("x").copy_from_cpu(BATCHES[0])
        predictor.run()
        arrays = {
            f"output_0_{i}": predictor.get_output_handle(x).copy_to_cpu()
            for i, x in enumerate(predictor.get_output_names())
        }
        np.savez(FOLDER / name, input_0_0=BATCHES[0], **arrays)
        shutil.copy(f"{prefix}.pdiparams", FOLDER)
        program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(
            Path(f"{prefix}.pdmodel").read_bytes()
        )
    for op in program.blocks[0].ops:
        for stack in [x for x in op.attrs if x.name == "op_callstack"]:
            op.attrs.remove(stack)
    (FOLDER / f"{name}.pdmodel").write_bytes(program.SerializeToString())


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    by_channel = {"weight_quantize_type": "channel_wise_abs_max"}
    record("Fused", fused)
    record("Aware", aware, **by_channel)
    record("AwareByTensor", aware)
    record("AwareOnnx", aware, onnx_format=True, **by_channel)
    record("PostTraining", post_training, **by_channel)
    record("PostTrainingByTensor", post_training, weight_quantize_type="abs_max")
    record("PostTrainingOnnx", post_training, onnx_format=True, **by_channel)
