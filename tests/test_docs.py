"""Every example, docstring and snippet runs."""

import doctest
import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import phijax as px
from docs import reference
from examples import hologram

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def run_example(name, *args, cwd):
    command = [sys.executable, ROOT / "examples" / name, *args]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_reference_is_current():
    pages = reference.render()
    for path, text in pages.items():
        assert path.read_text(encoding="utf-8") == text, "run `make docs`"
    assert all(any(f"## {name}\n" in text for text in pages.values()) for name in px.ops.__all__)


def test_every_op_has_an_example():
    for module in (px.ops, px.grad):
        assert all(">>>" in inspect.getdoc(getattr(module, name)) for name in module.__all__)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, x32):
    """The reference holds the examples of all docstrings."""
    text = page.read_text(encoding="utf-8")
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(textwrap.dedent(code), {"__name__": "snippet"})
    sessions = "\n".join(re.findall(r"```pycon\n(.*?)```", text, re.DOTALL))
    test = doctest.DocTestParser().get_doctest(sessions, {"px": px, "jnp": jnp}, page.name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test).failed == 0
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


@pytest.mark.slow
def test_the_calls_beside_paddles_give_its_results(paddle, x32):
    text = (ROOT / "docs" / "from_paddle.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| `(.+)` \| `(.+)` \|$", text.split("## Ops")[1].split("## ")[0])
    shapes = {"a": (3, 4), "x": (1, 4, 6, 6), "w": (4, 4, 3, 3)}
    shapes |= dict.fromkeys(["b", "mean", "variance", "scale"], (4,))
    random = np.random.default_rng(0).random
    arrays = {name: random(shape, "float32") for name, shape in shapes.items()}
    arrays["labels"] = np.array([2, 0, 3])
    tensors = {name: paddle.to_tensor(x) for name, x in arrays.items()}
    assert rows
    for theirs, ours in rows:
        expected = np.asarray(eval(theirs, {"paddle": paddle, "F": paddle.nn.functional}, tensors))
        result = np.asarray(eval(ours, {"px": px}, arrays))
        assert result.shape == expected.shape, ours
        np.testing.assert_allclose(result, expected, 1e-5, 1e-5, err_msg=ours)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "output"),
    [("check_gradients.py", "jax.grad: 0.6-0.8j"), ("choose_lowering.py", ": pallas")],
)
def test_short_examples(name, output, tmp_path):
    run = run_example(name, cwd=tmp_path)
    assert output in run.stdout, run.stderr


@pytest.mark.slow
def test_the_hologram_shows_the_photograph(tmp_path):
    run = run_example("hologram.py", "--size", "64", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert float(re.search(r"PSNR (\S+) dB", run.stdout)[1]) > 35
    assert (tmp_path / "hologram.png").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["missing.png", "text.png", "black.png", "hologram.png"])
def test_the_hologram_names_a_bad_picture(name, tmp_path):
    (tmp_path / "text.png").write_text("no picture")
    Image.new("L", (4, 4), 0).save(tmp_path / "black.png")
    Image.new("L", (4, 4), 9).save(tmp_path / "hologram.png")
    run = run_example("hologram.py", name, cwd=tmp_path)
    assert run.returncode == 2
    assert name in run.stderr.splitlines()[-1]


def test_pictures_read_alike_however_they_were_saved(tmp_path):
    grey = np.arange(0, 240, 10, dtype="uint8").reshape(4, 6)
    plain, sideways = Image.fromarray(grey), Image.Exif()
    sideways[0x0112] = 6
    forms = {
        "rgb.png": (plain.convert("RGB"), {}),
        "palette.gif": (plain.convert("P"), {}),
        "deep.png": (Image.fromarray(grey.astype("uint16") * 257), {}),
        "cmyk.tif": (plain.convert("CMYK"), {}),
        "alpha.png": (Image.merge("LA", [Image.new("L", (6, 4), 255), plain]), {}),
        "rotated.png": (plain.rotate(90, expand=True), {"exif": sideways}),
    }
    for name, (image, options) in forms.items():
        image.save(tmp_path / name, **options)
        np.testing.assert_allclose(hologram.read_picture(tmp_path / name, 6), grey / 230, atol=1e-6)
