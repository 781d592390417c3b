"""Counts how often models decide in int8 as in float32, on inputs that `quantize` has not seen.

PaddleOCR's models read pages that are drawn here. ResNet-18 classifies crops of the photographs
that come with scikit-learn and Matplotlib, beside what ONNX Runtime's quantizer makes of it.
"""

import argparse
import collections
import functools
import logging
import math
import tempfile
from pathlib import Path

import matplotlib.cbook
import matplotlib.font_manager
import numpy as np
import paddle
from PIL import Image, ImageDraw, ImageFont

import phijax as px
from benchmarks import narrow_types
from benchmarks.harness.timing import race
from examples import ocr

FONTS = "DejaVu Sans", "DejaVu Serif", "DejaVu Sans Mono", "STIXGeneral"
WORDS = sorted({word for word in np.linalg.__doc__.split() if word.isalpha()})
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def page(rng: np.random.Generator) -> Image.Image:
    picture = Image.new("RGB", (640, 640), tuple(rng.integers(215, 256, 3).tolist()))
    for top in range(20, 600, 50):
        path = matplotlib.font_manager.findfont(str(rng.choice(FONTS)))
        ImageDraw.Draw(picture).text(
            (int(rng.integers(10, 100)), top),
            " ".join([*rng.choice(WORDS, 2), str(rng.integers(1000))]),
            tuple(rng.integers(0, 80, 3).tolist()),
            ImageFont.truetype(path, int(rng.integers(18, 30))),
        )
    return picture


def compare_ocr(folder: Path, tolerance: dict[str, float]) -> None:
    rng = np.random.default_rng(0)
    models = [px.load(folder / name) for name in ("ocr_det", "ocr_cls", "ocr_rec")]
    count = models[-1].outputs[0].shape[-1]
    characters = ocr.read_characters(folder / "ocr_rec" / "characters.txt", count)
    samples = [[], [], []]
    noting = [
        lambda x, model=model, seen=seen: seen.append(x) or model(x)
        for model, seen in zip(models, samples, strict=True)
    ]
    for _ in range(4):
        ocr.read_text(noting, characters, page(rng))
    pairs = zip(models, samples, strict=True)
    quantized = [model.quantize(seen, **tolerance, verbose=False) for model, seen in pairs]
    same = total = 0
    for picture in (page(rng) for _ in range(30)):
        exact, ours = (
            collections.Counter(text for _, text in ocr.read_text(own, characters, picture))
            for own in (models, quantized)
        )
        same, total = same + (exact & ours).total(), total + exact.total()
    print(f"OCR: {same} of {total} lines are read as in float32 ({same / total:.1%}).")
    for name, (x, *_), *pair in zip(("det", "cls", "rec"), samples, models, quantized, strict=True):
        times = race(
            {str(i): functools.partial(own, x) for i, own in enumerate(pair)}, 5, burst=0.05
        )
        print(f"ocr_{name} is {times['0'] / times['1']:.2f}x as fast.")


def crops(rng: np.random.Generator, count: int) -> list[np.ndarray]:
    from sklearn.datasets import load_sample_images

    photos = [*map(Image.fromarray, load_sample_images().images)]
    photos.append(Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg")))
    found = []
    for photo in (photos[i % len(photos)] for i in range(count)):
        side = int(rng.integers(100, min(photo.size)))
        left, top = (int(rng.integers(size - side)) for size in photo.size)
        pixels = np.asarray(photo.crop((left, top, left + side, top + side)).resize((224, 224)))
        found.append(np.float32((pixels / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].copy())
    return found


def compare_classifier(weights: Path, folder: Path) -> None:
    from safetensors.numpy import load_file

    layer, rng = paddle.vision.models.resnet18(), np.random.default_rng(0)
    state = {
        name.replace("running_", "_").replace("_var", "_variance"): x.T if x.ndim == 2 else x
        for name, x in load_file(weights).items()
    }
    layer.set_state_dict({name: state[name] for name in layer.state_dict()})
    layer.eval()
    paddle.jit.save(layer, str(folder / "model"), [paddle.static.InputSpec([1, 3, 224, 224])])
    model, samples, others = px.load(folder), crops(rng, 16), crops(rng, 400)
    name = model.inputs[0].name
    session = narrow_types.peer_session(folder / "model.json", name, samples, folder)
    rivals = {
        "quantize(samples)": model.quantize(samples, verbose=False),
        "every layer in int8": model.quantize(samples, tolerance=math.inf, verbose=False),
        "ONNX Runtime": lambda x: session.run(None, {name: x})[0],
    }
    exact = np.concatenate([*map(model, others)])
    for title, rival in rivals.items():
        ours = np.concatenate([*map(rival, others)])
        share, error = (
            np.mean(ours.argmax(1) == exact.argmax(1)),
            np.std(ours - exact) / exact.std(),
        )
        print(f"ResNet-18, {title}: the top class agrees in {share:.1%}; logits move {error:.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="the folder with PaddleOCR's models")
    parser.add_argument("--tolerance", type=float, help="for those")
    parser.add_argument("--resnet", type=Path, help="model.safetensors of timm/resnet18.a1_in1k")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.models:
        compare_ocr(options.models, {"tolerance": options.tolerance} if options.tolerance else {})
    if options.resnet:
        with tempfile.TemporaryDirectory() as folder:
            compare_classifier(options.resnet, Path(folder))


if __name__ == "__main__":
    main()
