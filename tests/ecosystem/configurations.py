"""Small models and losses of Paddle's own suites, with random weights.

Each function gives a layer, and a function from a batch size to its inputs. It imports its suite
itself, so that a broken one spoils no other.
"""

import functools
import importlib
from unittest import mock

import numpy as np
import paddle
from paddle import nn

CLASSES = 5


def uniform(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype("float32")


def integers(high, *shape):
    return np.random.default_rng(shape).integers(high, size=shape)


def images(side):
    return lambda n: [uniform(n, 3, side, side)]


class Around(nn.Layer):
    """`function` takes these layers and then the inputs."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.LayerList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def classifier(name, side=64):
    backbones = importlib.import_module("paddleclas.ppcls.arch.backbone")
    return getattr(backbones, name)(pretrained=False, class_num=CLASSES), images(side)


def segmenter(name, **options):
    return getattr(importlib.import_module("paddleseg.models"), name)(CLASSES, **options), images(
        64
    )


def segmentation_loss(name):
    def loss_of(convolution, loss, x, labels):
        return loss(convolution(x), labels)

    loss = getattr(importlib.import_module("paddleseg.models.losses"), name)()
    layer = Around(loss_of, nn.Conv2D(3, CLASSES, 1), loss)
    return layer, lambda n: [uniform(n, 3, 8, 8), integers(CLASSES, n, 8, 8)]


def padded_labels(n, epoch):
    corners = 12 + 8 * uniform(n, 3, 2)
    is_box = np.float32(np.arange(3) <= np.arange(n)[:, None])[..., None]
    return {
        "image": uniform(n, 3, 96, 96),
        "im_id": np.arange(n)[:, None],
        "gt_class": integers(CLASSES, n, 3, 1),
        "gt_bbox": np.concatenate([corners, 2.3 * corners + 30], 2) * is_box,
        "pad_gt_mask": is_box,
        "epoch_id": epoch,
    }


def detect(backbone, neck, head, batch):
    features = neck(backbone(batch))
    if type(head).__name__ == "PPYOLOEHead":
        return head(features, batch)
    return head.get_loss(head(features), batch) if head.training else head(features)


def pp_yoloe(epoch):
    from ppdet import modeling

    parts = (
        modeling.CSPResNet([1] * 4, width_mult=0.125),
        modeling.CustomCSPPAN([32, 64, 128], [48, 32, 16], act="swish", block_num=1),
        modeling.PPYOLOEHead([48, 32, 16], CLASSES, **assigners()),
    )
    return Around(detect, *parts), lambda n: [padded_labels(n, epoch)]


def assigners():
    from ppdet.modeling import ATSSAssigner, TaskAlignedAssigner

    return {"static_assigner": ATSSAssigner(9, CLASSES), "assigner": TaskAlignedAssigner()}


def picodet(epoch):
    from ppdet import modeling
    from ppdet.modeling.losses import gfocal_loss, varifocal_loss

    backbone = modeling.LCNet(0.25)
    head = modeling.PicoHeadV2(
        modeling.PicoFeat(16, 16, 3, 1, share_cls_reg=True, use_se=True),
        num_classes=CLASSES,
        loss_class=varifocal_loss.VarifocalLoss(use_sigmoid=False),
        loss_dfl=gfocal_loss.DistributionFocalLoss(),
        loss_bbox=modeling.GIoULoss(),
        reg_max=7,
        feat_in_chan=16,
        cell_offset=0.5,
        **assigners(),
    )
    neck = modeling.LCPAN([x.channels for x in backbone.out_shape], 16)
    return Around(detect, backbone, neck, head), lambda n: [padded_labels(n, epoch)]


def rt_detr():
    """PaddleX's, which has no loss: that matches boxes with SciPy, outside any graph."""
    package = "paddlex.inference.models.object_detection.modeling"
    library = importlib.import_module(f"{package}.rt_detr")
    backbone = importlib.import_module(f"{package}._config_rt_detr").DEFAULT_BACKBONE_CONFIG | {
        "stem_channels": [3, 8, 8],
        "stage_in_channels": [8, 8, 16, 24],
        "stage_mid_channels": [4] * 4,
        "stage_out_channels": [8, 16, 24, 32],
        "stage_num_blocks": [1] * 4,
        "stage_numb_of_layers": [1] * 4,
    }
    widths = dict.fromkeys(
        ["encoder_hidden_dim", "encoder_ffn_dim", "d_model", "decoder_ffn_dim"], 16
    )
    channels = {"encoder_in_channels": [16, 24, 32], "decoder_in_channels": [16] * 3}
    counts = {"num_queries": 6, "decoder_layers": 2, "num_labels": CLASSES}
    config = library.RTDETRConfig(backbone_config=backbone, **widths, **channels, **counts)
    return library.RTDETRModel(config), images(64)


def rt_detr_loss(giou, outputs, labels, matches):
    """That of PaddleDetection on padded labels. `matches` has each box's query, in each layer."""
    from ppdet.modeling.transformers.utils import bbox_cxcywh_to_xyxy, sigmoid_focal_loss

    logits, boxes = outputs["intermediate_logits"], outputs["intermediate_reference_points"]
    is_box, queries, total = labels["pad_gt_mask"], logits.shape[2], 0
    count = is_box.sum().clip(min=1)
    classes = nn.functional.one_hot(labels["gt_class"].squeeze(2), CLASSES) * is_box
    for i in range(logits.shape[1]):
        chosen = nn.functional.one_hot(matches[:, i], queries)
        found, targets = chosen @ boxes[:, i], chosen.transpose([0, 2, 1]) @ classes
        overlaps = giou(bbox_cxcywh_to_xyxy(found), bbox_cxcywh_to_xyxy(labels["gt_bbox"]))
        distances = (found - labels["gt_bbox"]).abs().sum(2, keepdim=True)
        total += sigmoid_focal_loss(logits[:, i], targets, count / queries)
        total += ((5 * distances + 2 * overlaps) * is_box).sum() / count
    return total


def paddlex(package, name, **options):
    """Its `forward` takes a list, and gives NumPy's arrays, so it has no gradient."""
    kind = getattr(importlib.import_module(f"paddlex.inference.models.{package}.modeling"), name)
    return kind(kind.config_class(**options)), lambda n: [images(64)(n)]


def paddlex_trained(package, name, **options):
    layer, _ = paddlex(package, name, **options)
    return nn.Sequential(layer.model, layer.head), images(64)


def paddlenlp(name, task, **options):
    # PaddleNLP imports a function for downloads that PaddleX's release of this package lacks.
    with mock.patch("aistudio_sdk.hub.download", None, create=True):
        library = importlib.import_module("paddlenlp.transformers")
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    rates = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = getattr(library, f"{name}Config")(**sizes, **rates, num_attention_heads=4, **options)
    return getattr(library, f"{name}For{task}")(config), lambda n: [integers(32, n, 5)]


def decode(model, prompt, token):
    first = model(prompt, use_cache=True, return_dict=True)
    state = {"past_key_values": first.past_key_values, "position_ids": paddle.full_like(token, 5)}
    second = model(token, **state, use_cache=True, return_dict=True)
    return first.logits, second.logits


def language_model(name, **options):
    """It reads a prompt, and then one more token with the cache of that."""
    library = importlib.import_module("paddleformers.transformers")
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
    config = getattr(library, f"{name}Config")(**sizes, **heads, fuse_rms_norm=False, **options)

    layer = Around(decode, getattr(library, f"{name}ForCausalLM")(config))
    return layer, lambda n: [integers(32, n, 5), integers(32, n, 1)]


def science(name, *sizes):
    layer = getattr(importlib.import_module("ppsci.arch"), name)(("x", "y"), ("u",), *sizes)
    return layer, lambda n: [{"x": uniform(n, 1), "y": uniform(n, 1) ** 2}]


def plate():
    """The fourth derivatives of a bending plate."""
    from ppsci import autodiff

    def residual(network, point):
        point["x"].stop_gradient = point["y"].stop_gradient = False
        u = network(point)["u"]
        result = sum(autodiff.hessian(autodiff.hessian(u, x), x) for x in point.values())
        autodiff.clear()
        return result

    network, inputs = science("MLP", 2, 8)
    return Around(residual, network), inputs


def poisson():
    import deepxde

    def residual(network, x):
        x.stop_gradient = False
        y = network(x)
        result = deepxde.grad.hessian(y, x, i=0, j=0) + deepxde.grad.jacobian(y, x, i=0, j=1)
        deepxde.grad.clear()
        return result

    network = deepxde.nn.FNN([2, 8, 8, 1], "tanh", "Glorot uniform")
    return Around(residual, network), lambda n: [uniform(n, 2)]


def named(build, *names, **options):
    return {name: functools.partial(build, name, **options) for name in names}


CONFIGURATIONS = {
    "PP-YOLOE with ATSS": functools.partial(pp_yoloe, 0),
    "PP-YOLOE with task alignment": functools.partial(pp_yoloe, 99),
    "PicoDet with ATSS": functools.partial(picodet, 0),
    "PicoDet with task alignment": functools.partial(picodet, 99),
    **named(language_model, "Llama", "Ernie4_5", "Qwen2", "Qwen3"),
    **named(
        language_model,
        "Qwen2Moe",
        num_experts=4,
        num_experts_per_tok=2,
        moe_intermediate_size=8,
        shared_expert_intermediate_size=8,
    ),
    "RT-DETR": rt_detr,
    **named(functools.partial(paddlex_trained, "text_detection"), "PPOCRV5MobileDet"),
    **named(paddlenlp, "Bert", "Ernie", task="SequenceClassification"),
    **named(paddlenlp, "GPT", task="CausalLM"),
    "plate": plate,
    "Poisson": poisson,
    "MLP": functools.partial(science, "MLP", 2, 8),
    "ModifiedMLP": functools.partial(science, "ModifiedMLP", 2, 8),
    **named(segmentation_loss, "DiceLoss", "BCELoss", "LovaszSoftmaxLoss"),
    **named(segmenter, "FastSCNN", "UNet", "BiSeNetV2", "ESPNetV2", "SegNet"),
    **named(classifier, "PPLCNet_x0_25", "MobileNetV1_x0_25", "MobileNetV2_x0_25", "ResNet18_vd"),
    **named(classifier, "MobileNetV3_small_x0_35", "ShuffleNetV2_x0_25", "SqueezeNet1_1"),
    **named(classifier, "ReXNet_1_0", "SE_ResNet18_vd"),
    **named(classifier, "GhostNet_x0_5", "ESNet_x0_25", "PPHGNetV2_B0", "PVT_V2_B0"),
    **named(classifier, "MobileViT_XXS", "RepVGG_A0", "PPLCNetV2_base", "ResNet18"),
    **named(classifier, "MixNet_S", side=224),
}
