"""Reads the text in a picture with three of PaddleOCR's models, and draws its boxes.

A detector finds the lines, a classifier tells which are upside down, and a recogniser reads them.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage

import phijax as px

Box = tuple[float, float, float, float]

LONGEST_SIDE = 960
WIDTH_STEP = 320  # Lines are padded to a multiple of it, since each width is compiled anew.


def read_picture(path: Path) -> Image.Image:
    """The picture as a viewer shows it on white."""
    with Image.open(path) as file:
        picture = ImageOps.exif_transpose(file)
    if picture.mode.startswith("I;16"):  # `convert` would clip it to white.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype("uint8"))
    paper = Image.new("RGBA", picture.size, "white")
    return Image.alpha_composite(paper, picture.convert("RGBA")).convert("RGB")


def as_input(picture: Image.Image, size: tuple[int, int], mean=0.5, deviation=0.5) -> np.ndarray:
    """A batch of one image, with its channels first and in the order blue, green, red."""
    pixels = np.asarray(picture.resize(size, Image.Resampling.BILINEAR))[..., ::-1] / 255
    return ((pixels - mean) / deviation).astype("float32").transpose(2, 0, 1)[None]


def find_lines(detector: px.Model, picture: Image.Image) -> list[Box]:
    """Their boxes, in reading order."""
    shrink = min(1, LONGEST_SIDE / max(picture.size))
    width, height = (32 * max(1, round(side * shrink / 32)) for side in picture.size)
    x = as_input(picture, (width, height), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    is_text = np.asarray(detector(x))[0, 0] > 0.3
    boxes = []
    for rows, columns in ndimage.find_objects(ndimage.label(is_text)[0]):
        if (thickness := rows.stop - rows.start) >= 3:
            # The detector marks only the core of a line.
            box = np.add(
                [columns.start, rows.start, columns.stop, rows.stop],
                0.7 * thickness * np.array([-1, -1, 1, 1]),
            )
            box = np.clip(box / [width, height, width, height], 0, 1) * np.tile(picture.size, 2)
            boxes.append(tuple(box))
    return in_reading_order(boxes)


def in_reading_order(boxes: list[Box]) -> list[Box]:
    rows: list[list[Box]] = []
    for box in sorted(boxes, key=lambda box: box[1]):
        if not rows or (box[1] + box[3]) / 2 > rows[-1][0][3]:
            rows.append([])
        rows[-1].append(box)
    return [box for row in rows for box in sorted(row)]


def as_line(line: Image.Image, height: int, step: int, widest: float = np.inf) -> np.ndarray:
    width = max(1, round(min(height * line.width / line.height, widest)))
    return np.pad(as_input(line, (width, height)), [(0, 0)] * 3 + [(0, -width % step)])


def upright(classifier: px.Model, line: Image.Image) -> Image.Image:
    is_upside_down = classifier(as_line(line, 48, 192, widest=192))[0, 1] > 0.9
    return line.rotate(180) if is_upside_down else line


def read_line(recogniser: px.Model, characters: list[str], line: Image.Image) -> str:
    best = np.asarray(recogniser(as_line(line, 32, WIDTH_STEP)))[0].argmax(-1)
    return "".join(characters[i] for i, _ in itertools.groupby(best)).strip()


def read_characters(path: Path, count: int) -> list[str]:
    """For each of the recogniser's classes. The first is CTC's blank, and the last a space."""
    listed = path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")
    if len(listed) != count - 2:
        raise ValueError(f"{path} has {len(listed)} lines, but the recogniser needs {count - 2}")
    return ["", *(line.strip(" \t") or " " for line in listed), " "]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("--models", type=Path, required=True, help="has ocr_det, ocr_cls, ocr_rec")
    parser.add_argument("--out", type=Path, default=Path("ocr.png"), help="for the boxes")
    options = parser.parse_args()
    try:
        if options.out.resolve() == options.image.resolve():
            raise ValueError(f"{options.out} would be overwritten: give another --out")
        picture = read_picture(options.image)
        detector, classifier, recogniser = (
            px.load(options.models / name) for name in ("ocr_det", "ocr_cls", "ocr_rec")
        )
        characters = read_characters(
            options.models / "ocr_rec" / "characters.txt", recogniser.outputs[0].shape[-1]
        )
        marked = picture.copy()
        for box in find_lines(detector, picture):
            if text := read_line(recogniser, characters, upright(classifier, picture.crop(box))):
                print(text)
                ImageDraw.Draw(marked).rectangle(box, outline="red", width=2)
        marked.save(options.out)
    except UnicodeError:
        parser.exit(1, "ocr.py: characters.txt is not UTF-8\n")
    except (OSError, ValueError) as error:
        parser.exit(1, f"ocr.py: {error}\n")


if __name__ == "__main__":
    main()
