"""Every example, docstring and snippet runs."""

import doctest
import functools
import inspect
import re
import shlex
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
from examples import faces, hologram
from phijax import cli
from tests.models.support import infer

ROOT = Path(__file__).parent.parent
README, PAGES = ROOT / "README.md", sorted(ROOT.glob("docs/**/*.md"))


def run_python(*args, cwd):
    return subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)


def run_example(name, *args, cwd):
    return run_python(ROOT / "examples" / name, *args, cwd=cwd)


def without(*modules):
    """Code after which importing any of these fails."""
    return f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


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
    for code in blocks(page, "python"):
        exec(textwrap.dedent(code), {"__name__": "snippet"})
    sessions = "\n".join(blocks(page, "pycon"))
    test = doctest.DocTestParser().get_doctest(sessions, {"px": px, "jnp": jnp}, page.name, None, 0)
    assert doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test).failed == 0


@functools.cache
def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    for page in (README, ROOT / "CHANGELOG.md", *PAGES):
        text = page.read_text(encoding="utf-8")
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            assert not anchor or anchor in anchors(target), (page, name, anchor)


def test_the_changelog_has_this_release():
    assert f"\n## {px.__version__}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


def test_the_readmes_commands_exist(monkeypatch):
    """Its other blocks are all Python, whose types `make lint` checks."""
    monkeypatch.chdir(ROOT)
    fences = re.findall(r"```(.*)", README.read_text(encoding="utf-8"))
    assert set(fences[::2]) == {"sh", "python"}
    for line in "".join(blocks(README, "sh")).splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if program == "make":
            subprocess.run(["make", "--dry-run", *arguments], check=True)
        elif program == "phijax":
            assert not cli.main(arguments)
        else:
            assert program in ("python3", "pip")


@pytest.mark.slow
def test_the_readme_runs_as_pasted(tmp_path):
    """In order, with none of the extras, and it prints what its comments say."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    code = "".join(blocks(README, "python"))
    run = run_python("-c", without("paddle", "optax", "matplotlib", "PIL") + code, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines() == re.findall(r"(?m)^print\(.*\)  # (.*)$", code)


@pytest.mark.slow
def test_the_demo_needs_no_paddle_and_paddle_runs_its_model(paddle, tmp_path):
    code = (
        without("paddle") + f"sys.path += [{str(ROOT)!r}]; from examples import demo; demo.main()"
    )
    run = run_python("-c", code, "--steps", "200", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert Image.open(tmp_path / "demo.png").width > 1000

    images, moods = faces.random_faces(np.random.default_rng(7), 400, tilt=180)
    scores = []
    for folder in (ROOT / "examples/moods", tmp_path / "tuned/moods"):
        (logits,) = infer(paddle, folder, images)
        scores.append(100 * np.mean(logits.argmax(1) == moods))
    assert scores[0] < 60 < 75 < scores[1]
    printed = np.float32(re.findall(r"and (\S+)% of", run.stdout))
    np.testing.assert_allclose(printed, scores, atol=10)  # They are of other faces.


@pytest.mark.slow
def test_the_demos_model_is_what_its_script_makes(paddle, tmp_path):
    run = run_example("train_moods.py", "--steps", "2", "--out", tmp_path, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    shipped = ROOT / "examples/moods"
    assert str(px.load(tmp_path).graph) == str(px.load(shipped).graph)
    assert sum(path.stat().st_size for path in shipped.iterdir()) < 300_000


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
