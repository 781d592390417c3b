"""Times PaddleOCR 3's pipeline from the start of its process, on Paddle and under `phijax exec`.

It needs the package `paddleocr`. The models are local, and nothing is downloaded.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median_low

from PIL import Image

from benchmarks.harness import report

_CLIENT = Path(__file__).with_name("client.py")
_OFFLINE = {"PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "True", "HF_HUB_OFFLINE": "1"}


def write_models(published: Path, folder: Path) -> None:
    """PaddleOCR 3 wants an `inference.yml` beside each model. JSON is YAML too."""
    characters = (published / "ocr_rec" / "characters.txt").read_text("utf-8").splitlines()
    resize = {"RecResizeImg": {"image_shape": [3, 32, 320]}}
    descriptions = {
        "ocr_det": (
            "PP-OCRv3_mobile_det",
            [
                {"DetResizeForTest": None},
                {"NormalizeImage": {"order": "hwc"}},
                {"ToCHWImage": None},
            ],
            {"name": "DBPostProcess"},
        ),
        "ocr_rec": (
            "en_PP-OCRv3_mobile_rec",
            [resize],
            {"name": "CTCLabelDecode", "character_dict": characters},
        ),
    }
    for name, (model, before, after) in descriptions.items():
        shutil.copytree(published / name, folder / name, copy_function=shutil.copyfile)
        steps = {"PreProcess": {"transform_ops": before}, "PostProcess": after}
        description = json.dumps({"Global": {"model_name": model}, **steps})
        (folder / name / "inference.yml").write_text(description)


def write_pages(published: Path, folder: Path, count: int) -> list[Path]:
    """Each has six copies of the sample, and a size of its own."""
    sample = Image.open(published / "page.png").convert("RGB")
    page = Image.new("RGB", (2 * sample.width, 3 * sample.height))
    for i in range(6):
        page.paste(sample, (i % 2 * sample.width, i // 2 * sample.height))
    paths = [folder / f"page {i}.png" for i in range(count)]
    for i, path in enumerate(paths):
        page.resize((900 + 37 * (i % 7), 1100 + 29 * (i % 11))).save(path)
    return paths


def read(
    folder: Path, pages: list[Path], launcher: list[str], uses_onednn: bool, path: Path | None
) -> tuple[float, list[list[str]]] | str:
    """The seconds that it took and the lines of each page, or its error."""
    arguments = map(str, [_CLIENT, folder, uses_onednn, os.cpu_count(), *pages])
    own = dict.fromkeys(["PADDLE_PDX_CACHE_HOME", "PHIJAX_CACHE_DIR"], str(folder / "cache"))
    own |= {"PYTHONPATH": str(path)} if path else {}
    start = time.perf_counter()
    run = subprocess.run(
        [sys.executable, *launcher, *arguments],
        env=os.environ | _OFFLINE | own,
        capture_output=True,
        text=True,
    )
    if run.returncode:
        return run.stderr.strip().splitlines()[-1][:120]
    return time.perf_counter() - start, json.loads(run.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, required=True, help="PaddleOCR's models")
    parser.add_argument("--pages", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    parser.add_argument("--without-onednn", action="store_true", help="time Paddle so as well")
    parser.add_argument(
        "--paddle",
        type=Path,
        help="a folder with another release, from pip's --target: 3.3.1 fails with oneDNN",
    )
    options, ours = parser.parse_args(), (["-m", "phijax", "exec"], True, None)
    ways = {"phijax": ours}
    ways |= {"Paddle with oneDNN": ([], True, options.paddle)}
    if options.without_onednn:
        ways["Paddle without oneDNN"] = [], False, options.paddle
    with tempfile.TemporaryDirectory() as temporary:
        write_models(options.models, folder := Path(temporary))
        pages = write_pages(options.models, folder, options.pages)
        runs = {"phijax, first run ever": read(folder, pages, *ours)}
        rounds = [
            [read(folder, pages, *way) for way in ways.values()] for _ in range(options.rounds)
        ]
    for name, own in zip(ways, zip(*rounds, strict=True), strict=True):
        runs[name] = next((run for run in own if isinstance(run, str)), None) or median_low(own)
    for name in [name for name, run in runs.items() if isinstance(run, str)]:
        print(f"{name} fails: {runs.pop(name)}")
    if not (peers := [run for name, run in runs.items() if name.startswith("Paddle")]):
        sys.exit("There is nothing to compare with: see --paddle and --without-onednn.")
    seconds, text = min(peers)
    rows = [
        [name, f"{own:.1f}", f"{seconds / own:.2f}x", sum(map(list.__eq__, lines, text))]
        for name, (own, lines) in runs.items()
    ]
    print(f"{len(pages)} pages with {sum(map(len, text))} lines, such as {text[0][0]!r}.\n")
    print(report.table(["Engine", "Seconds", "Speed", "Pages with Paddle's text"], rows))


if __name__ == "__main__":
    main()
