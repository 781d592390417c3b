"""The models that are timed: published ones, and others that Paddle exports with seeded weights."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import paddle
from paddle import nn
from paddle.static import InputSpec

import phijax as px
from phijax.model.formats.files import read_graph
from phijax.model.formats.storage.layouts import find_graph
from phijax.model.ir.graph import TensorSpec

Shape = tuple[int, ...]

WIDTH, HEADS = 384, 6
DECODER_LAYERS = 2


class Subject(NamedTuple):
    """A model's graph file, with a small and a large input, or the one that it declares."""

    name: str
    graph: Path
    shapes: tuple[Shape, ...]


_PAGES = (1, 3, 320, 320), (1, 3, 960, 736)
_LINES = (1, 3, 48, 320), (8, 3, 48, 640)
_PHOTOS = (1, 3, 224, 224), (8, 3, 224, 224)
_TRAINED = {
    "ocr_det": ((1, 3, 320, 320), (1, 3, 640, 640)),
    "ocr_cls": ((1, 3, 48, 192), (8, 3, 48, 192)),
    "ocr_rec": ((1, 3, 32, 320), (8, 3, 32, 320)),
}
# With each graph, the gain of the weights at which signals neither die nor blow up.
_UNTRAINED = {
    "PP-OCRv4_det": (_PAGES, 1.3),
    "PP-OCRv4_rec": (_LINES, 1.55),
    "PP-OCRv5_mobile_det": (_PAGES, 1.3),
    "PP-OCRv5_mobile_rec": (_LINES, 1.6),
}
_VISION = {"ResNet-18": "resnet18", "ResNet-50": "resnet50", "MobileNetV2": "mobilenet_v2"}


def subjects(published: Path | None, folder: Path, match: str = "") -> Iterator[Subject]:
    """Those whose name has `match`. What has to be written goes into `folder`."""
    for name, shapes in _TRAINED.items():
        if published and match in name:
            yield Subject(name, find_graph(published / name), shapes)
    for name, (shapes, gain) in _UNTRAINED.items():
        if published and match in name:
            graph = find_graph(published / "graph_only" / name)
            yield Subject(name, _with_seeded_weights(graph, folder / name, gain), shapes)
    for name, constructor in _VISION.items():
        if match in name:
            layer = getattr(paddle.vision.models, constructor)()
            graph = _export(layer, folder / name, InputSpec([None, 3, None, None]))
            yield Subject(
                name, _with_seeded_weights(graph, folder / f"{name} seeded", 1.2), _PHOTOS
            )
    if match in "Transformer":
        layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, activation="gelu")
        spec = InputSpec([None, None, WIDTH])
        graph = _export(nn.TransformerEncoder(layer, 6), folder / "Transformer", spec)
        yield Subject("Transformer", graph, ((1, 32, WIDTH), (8, 128, WIDTH)))


def of_suites(folder: Path | None, match: str = "") -> Iterator[Subject]:
    """What `suites.py` has written."""
    for graph in sorted(folder.glob("[!.]*/inference.json")) if folder else ():
        if match in graph.parent.name:
            yield Subject(
                graph.parent.name, graph, (cast(Shape, read_graph(graph).inputs[0].shape),)
            )


class _Decoder(nn.Layer):
    """One step: it takes a token and the cache of keys and values, and gives both anew."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.LayerList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH) for _ in range(DECODER_LAYERS)
        )

    def forward(self, x: Any, cache: list[Any]) -> Any:
        grown = []
        for i, layer in enumerate(self.layers):
            x, own = layer(x, cache=nn.MultiHeadAttention.Cache(*cache[2 * i : 2 * i + 2]))
            grown += [own.k, own.v]
        return x, *grown


def decoder(folder: Path) -> Path:
    cache = [InputSpec([1, HEADS, None, WIDTH // HEADS]) for _ in range(2 * DECODER_LAYERS)]
    return _export(_Decoder(), folder / "decoder", InputSpec([1, 1, WIDTH]), cache)


def _export(layer: Any, folder: Path, *specs: Any) -> Path:
    layer.eval()
    paddle.jit.save(layer, str(folder / "inference"), list(specs))
    return folder / "inference.json"


def _with_seeded_weights(graph: Path, folder: Path, gain: float) -> Path:
    rng = np.random.default_rng(0)

    def draw(spec: TensorSpec) -> np.ndarray:
        noise = rng.standard_normal(spec.shape, "float32")
        if len(spec.shape) > 1:
            inputs = spec.shape[0] if len(spec.shape) == 2 else np.prod(spec.shape[1:])
            return noise * np.float32(gain / np.sqrt(inputs))
        is_factor = spec.name.endswith((".w_0", ".w_2"))  # scales and variances
        return np.exp(0.1 * noise) if is_factor else 0.1 * noise

    read = read_graph(graph)
    px.Model(read, {spec.name: draw(spec) for spec in read.weights}, graph).save(f"{folder}/")
    return Path(shutil.copy(graph, folder))
