"""Exports full-size networks of Paddle's own suites, with seeded weights, into a folder.

It runs in the environment of `make test-ecosystem`, and does not import phijax. Each network takes
one input of a fixed shape, as its suite exports it, and gives one array.
"""

import argparse
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import paddle
from paddle import nn
from paddle.nn import functional as F

Network = tuple[Any, list[int]]

_PADDLEX = "paddlex.inference.models"


class Around(nn.Layer):
    """`function` takes these layers and then the input."""

    def __init__(self, function: Callable[..., Any], *parts: Any) -> None:
        super().__init__()
        self.function, self.parts = function, nn.LayerList(parts)

    def forward(self, x: Any) -> Any:
        return self.function(*self.parts, x)


def _detect(backbone: Any, neck: Any, head: Any, x: Any) -> Any:
    """The scores and boxes that NMS would take."""
    outputs = head(neck(backbone({"image": x})))[:2]
    return paddle.concat([y.flatten() for y in paddle.utils.flatten(outputs)])


def pp_yoloe() -> Network:
    from ppdet import modeling

    size = {"width_mult": 0.5, "depth_mult": 0.33}
    backbone = modeling.CSPResNet(use_large_stem=True, **size)
    neck = modeling.CustomCSPPAN(
        [128, 256, 512], [768, 384, 192], act="swish", block_num=3, spp=True, **size
    )
    head = modeling.PPYOLOEHead([384, 192, 96], 80, eval_size=[640, 640])
    return Around(_detect, backbone, neck, head), [1, 3, 640, 640]


def picodet() -> Network:
    from ppdet import modeling
    from ppdet.modeling.losses.varifocal_loss import VarifocalLoss

    backbone = modeling.LCNet(0.75)
    neck = modeling.LCPAN([x.channels for x in backbone.out_shape], 96, num_features=4)
    features = modeling.PicoFeat(96, 96, 4, 2, share_cls_reg=True, use_se=True)
    options = {"fpn_stride": [8, 16, 32, 64], "reg_max": 7, "feat_in_chan": 96}
    options["loss_class"] = VarifocalLoss()
    head = modeling.PicoHeadV2(features, cell_offset=0.5, eval_size=[320, 320], **options)
    return Around(_detect, backbone, neck, head), [1, 3, 320, 320]


def _best_scores(model: Any, x: Any) -> Any:
    """Over the queries, whose order depends on rounding."""
    return model(x)["intermediate_logits"][:, -1].max(1)


def rt_detr() -> Network:
    library = importlib.import_module(f"{_PADDLEX}.object_detection.modeling.rt_detr")
    return Around(_best_scores, library.RTDETRModel(library.RTDETRConfig())), [1, 3, 640, 640]


def _first(model: Any, x: Any) -> Any:
    return model(x)[0]


def deeplab() -> Network:
    from paddleseg import models

    backbone = models.ResNet50_vd(output_stride=8, multi_grid=[1, 2, 4])
    model = models.DeepLabV3P(19, backbone, aspp_ratios=(1, 12, 24, 36))
    return Around(_first, model), [1, 3, 512, 512]


def pp_liteseg() -> Network:
    from paddleseg import models

    model = models.PPLiteSeg(19, models.STDC1(), arm_out_chs=[32, 64, 128])
    return Around(_first, model), [1, 3, 512, 1024]


def segformer() -> Network:
    from paddleseg import models

    model = models.SegFormer(19, models.MixVisionTransformer_B0(), 256)
    return Around(_first, model), [1, 3, 512, 512]


def _classifier(name: str) -> Network:
    backbones = importlib.import_module("paddleclas.ppcls.arch.backbone")
    return getattr(backbones, name)(pretrained=False), [1, 3, 224, 224]


def swin() -> Network:
    """With its masks as constants. OpenVINO cannot read the ops that make them."""
    model, shape = _classifier("SwinTransformer_tiny_patch4_window7_224")
    for block in (x for x in model.sublayers() if hasattr(x, "get_attn_mask")):
        block.register_buffer("mask", block.get_attn_mask(*block.input_resolution, "float32"))
        block.get_attn_mask = lambda *_, block=block: block.mask
    return model, shape


def server_ocr_detector() -> Network:
    name = f"{_PADDLEX}.text_detection.modeling.pp_ocrv5_server_det"
    library = importlib.import_module(name)
    model = library.PPOCRV5ServerDet(library.PPOCRV5ServerDetConfig())
    return nn.Sequential(model.model, model.head), [1, 3, 640, 480]


def _grid(backbone: Any, head: Any, x: Any) -> Any:
    return head(paddle.concat(backbone(x), 1))


def uvdoc() -> Network:
    """Its filters are 5 x 5 or dilated, with reflected padding."""
    library = importlib.import_module(f"{_PADDLEX}.image_unwarping.modeling.uvdoc")
    model = library.UVDocNet(library.UVDocConfig())
    return Around(_grid, model.backbone, model.head), [1, 3, 712, 488]


class _ConformerBlock(nn.Layer):
    """After Gulati et al., 2020, with absolute positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.LayerList(nn.LayerNorm(width) for _ in range(5))
        self.first, self.last = (
            nn.Sequential(nn.Linear(width, 8 * width), nn.Silu(), nn.Linear(8 * width, width))
            for _ in range(2)
        )
        self.attention = nn.MultiHeadAttention(width, 4)
        self.gate = nn.Conv1D(width, 2 * width, 1)
        self.convolution = nn.Sequential(
            nn.Conv1D(width, width, 15, padding=7, groups=width),
            nn.BatchNorm1D(width),
            nn.Silu(),
            nn.Conv1D(width, width, 1),
        )

    def forward(self, x: Any) -> Any:
        x = x + 0.5 * self.first(self.norms[0](x))
        x = x + self.attention(self.norms[1](x))
        gated = F.glu(self.gate(self.norms[2](x).transpose([0, 2, 1])), 1)
        x = x + self.convolution(gated).transpose([0, 2, 1])
        return self.norms[4](x + 0.5 * self.last(self.norms[3](x)))


def _encode(subsampling: Any, encoder: Any, x: Any) -> Any:
    return encoder(subsampling(x.unsqueeze(1)).transpose([0, 2, 1, 3]).flatten(2))


def conformer() -> Network:
    """The sizes of PaddleSpeech's, on five seconds of speech."""
    subsampling = nn.Sequential(
        nn.Conv2D(1, 256, 3, 2), nn.ReLU(), nn.Conv2D(256, 256, 3, 2), nn.ReLU()
    )
    encoder = nn.Sequential(nn.Linear(256 * 19, 256), *(_ConformerBlock(256) for _ in range(12)))
    return Around(_encode, subsampling, encoder), [1, 500, 80]


NETWORKS: dict[str, Callable[[], Network]] = {
    "PP-YOLOE-s": pp_yoloe,
    "PicoDet-s": picodet,
    "RT-DETR-L": rt_detr,
    "DeepLabv3+": deeplab,
    "PP-LiteSeg-T": pp_liteseg,
    "SegFormer-B0": segformer,
    "PP-HGNetV2-B2": lambda: _classifier("PPHGNetV2_B2"),
    "Swin-T": swin,
    "PP-OCRv5_server_det": server_ocr_detector,
    "UVDoc": uvdoc,
    "Conformer": conformer,
}


def _with_live_signals(layer: Any, shape: list[int]) -> None:
    """Gives zero weights values, and each batch norm the statistics of what reaches it."""

    def measure(norm: Any, inputs: Any) -> None:
        x = inputs[0]
        norm._variance.set_value(paddle.full_like(norm._variance, (x * x).mean() + 1e-6))

    for weight in layer.parameters():
        if weight.ndim > 1 and not weight.numpy().any():
            weight.set_value(0.05 * paddle.randn(weight.shape))
    norms = (x for x in layer.sublayers() if hasattr(x, "_variance"))
    hooks = [norm.register_forward_pre_hook(measure) for norm in norms]
    with paddle.no_grad():
        layer(paddle.uniform(shape))
    for hook in hooks:
        hook.remove()


def export(name: str, folder: Path) -> None:
    paddle.seed(0)
    layer, shape = NETWORKS[name]()
    layer.eval()
    _with_live_signals(layer, shape)
    for part in layer.sublayers():  # As PaddleDetection's export merges a block's branches.
        if hasattr(part, "convert_to_deploy"):
            part.convert_to_deploy()
    transpose = paddle.pir.Value.transpose

    def transpose_all(x: Any, perm: list[int]) -> Any:
        """RT-DETR names too few axes, which only an eager call forgives."""
        return transpose(x, [*perm, *range(len(perm), x.ndim)])

    with mock.patch.object(paddle.pir.Value, "transpose", transpose_all):
        paddle.jit.save(layer, str(folder / name / "inference"), [paddle.static.InputSpec(shape)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name in NETWORKS:
        if not (folder / name / "inference.pdiparams").exists():
            export(name, folder)


if __name__ == "__main__":
    main()
