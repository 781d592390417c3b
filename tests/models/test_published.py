"""PaddleOCR's own models against Paddle Inference."""

import numpy as np
import pytest
from PIL import Image

import phijax as px
from tests.models.support import assert_matches, infer, published, with_seeded_weights

pytestmark = pytest.mark.networks

FIRST_LINE = (20, 20, 330, 100)


def page(size, box=None):
    picture = Image.open(published("page.png")).convert("RGB").resize(size, box=box)
    return np.asarray(picture, "float32")[..., ::-1].transpose(2, 0, 1)[None] / 127.5 - 1


@pytest.mark.parametrize(
    ("name", "size"), [("ocr_det", (640, 416)), ("ocr_cls", (192, 48)), ("ocr_rec", (200, 32))]
)
def test_trained_models(paddle, name, size):
    if name == "ocr_det":
        mean, deviation = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[
            ..., None, None
        ]
        x = ((page(size) + 1) / 2 - mean) / deviation
    else:
        x = np.concatenate([page(size, FIRST_LINE), page(size)])
    expected = infer(paddle, published(name), x)
    assert np.ptp(expected[0]) > 0.5
    assert_matches(px.load(published(name))(x), expected)


def lively(rng):
    """Weights that keep the activations near 1, so that the output depends on the input."""

    def draw(spec):
        noise = rng.standard_normal(spec.shape).astype("float32")
        if len(spec.shape) > 1:
            inputs = spec.shape[0] if len(spec.shape) == 2 else np.prod(spec.shape[1:])
            return noise * np.float32(GAIN / np.sqrt(inputs))
        is_factor = spec.name.endswith((".w_0", ".w_2"))  # scales and variances
        return np.exp(0.1 * noise) if is_factor else 0.1 * noise

    return draw


GAIN = 1.3


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("PP-OCRv4_det", (96, 64)),
        ("PP-OCRv4_rec", (80, 48)),
        ("PP-OCRv5_mobile_det", (96, 64)),
        ("PP-OCRv5_mobile_rec", (80, 48)),
        ("SLANet", (96, 64)),
    ],
)
def test_graphs_with_seeded_weights(paddle, tmp_path, name, size):
    draw = lively(np.random.default_rng(0))
    model = with_seeded_weights(paddle, published("graph_only") / name, tmp_path, draw)
    x = np.concatenate([page(size, FIRST_LINE), page(size)])
    expected = infer(paddle, tmp_path, x)
    for y in expected:
        print(np.abs(y[0] - y[1]).max(), np.abs(y).max())
        assert np.abs(y[0] - y[1]).max() > 1e-2 * np.abs(y).max()
    assert_matches(model(x), expected)
