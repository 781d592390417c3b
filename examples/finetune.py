"""Puts a new head on a pretrained classifier, and trains it on a folder of pictures.

The folder has a subfolder for each class. Without one, the example draws words and numbers, to be
told apart by PaddleOCR's `ocr_cls`, which was trained to tell whether text is upside down.
"""

import argparse
import contextlib
import functools
import string
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont
from tqdm import trange

import phijax as px

if __package__:
    from examples.ocr import as_input, read_picture
else:
    from ocr import as_input, read_picture

Example = tuple[Path, int]
Reader = Callable[[Sequence[Example]], tuple[np.ndarray, np.ndarray]]

DRAWN_SIZE = (48, 192)
HELD_OUT = 5  # One picture in so many is kept for validation.
LONGEST_GAP = 500  # steps between two checkpoints


class State(NamedTuple):
    weights: dict[str, dict[str, jax.Array]]  # of the backbone, and of the head
    buffers: dict[str, jax.Array]
    optimiser: optax.OptState


def draw_pictures(folder: Path, count: int = 250) -> None:
    rng, font = np.random.default_rng(0), ImageFont.load_default(32)
    for name, characters in (("letters", string.ascii_lowercase), ("numbers", string.digits)):
        (folder / name).mkdir(parents=True)
        for i in range(count):
            picture, text = (
                Image.new("RGB", DRAWN_SIZE[::-1], "white"),
                rng.choice(list(characters), 8),
            )
            ImageDraw.Draw(picture).text(tuple(rng.integers(8, size=2)), "".join(text), 0, font)
            picture.save(folder / name / f"{i}.png")


def find_pictures(folder: Path) -> tuple[list[str], list[Example], list[Example]]:
    """The classes, the pictures to train on, and those held out."""
    classes = sorted(x.name for x in folder.iterdir() if x.is_dir() and x.name[0] != ".")
    if len(classes) < 2:
        raise ValueError(f"{folder} needs a subfolder for each class, and at least two")
    training, validation = [], []
    for label, name in enumerate(classes):
        paths = [path for path in sorted((folder / name).rglob("[!.]*")) if is_picture(path)]
        if len(paths) < 2:
            raise ValueError(f"{folder / name} needs at least two pictures")
        for i, position in enumerate(np.random.default_rng(0).permutation(len(paths))):
            (training if i % HELD_OUT else validation).append((paths[position], label))
    return classes, training, validation


def is_picture(path: Path) -> bool:
    try:
        with Image.open(path) as picture:
            picture.load()
    except (OSError, Image.DecompressionBombError) as error:
        if not path.is_dir():
            print(f"Skipping {path}: {error}", file=sys.stderr)
        return False
    return True


def picture_size(model: px.Model) -> Sequence[int]:
    """The declared one, if it runs: `ocr_cls` declares a size that is too low for its pooling."""
    if all(declared := model.inputs[0].shape[2:]):
        with contextlib.suppress(ValueError):
            jax.eval_shape(model, np.zeros((1, 3, *declared), "float32"))
            return declared
    return DRAWN_SIZE


def reader(options: argparse.Namespace, model: px.Model) -> Reader:
    height, width = options.size or picture_size(model)
    order = slice(None, None, -1 if options.rgb else 1)  # `as_input` gives blue, green, red.
    mean, deviation = np.array(options.mean)[order], np.array(options.deviation)[order]

    def read(examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
        paths, labels = zip(*examples, strict=True)
        images = [as_input(read_picture(x), (width, height), mean, deviation) for x in paths]
        return np.concatenate(images)[:, order], np.int32(labels)

    return read


def features_of(model: px.Model) -> str:
    """What the old head reads: the last value that does not have one number for each class."""
    classes = model.outputs[0].shape[-1]
    floats = [x for x in model.values if x.dtype.kind == "f" and len(x.shape) in (2, 4)]
    return next(x.name for x in reversed(floats) if x.shape[1] not in (classes, None))


def classify(head: dict[str, jax.Array], features: jax.Array) -> jax.Array:
    pooled = px.mean(features, [2, 3]) if features.ndim == 4 else features
    return px.matmul(pooled, head["weight"]) + head["bias"]


def tune(backbone: px.Model, folder: Path, options: argparse.Namespace) -> tuple[list[str], State]:
    classes, training, validation = find_pictures(folder)
    read, size = reader(options, backbone), min(options.batch, len(training))
    per_epoch = len(training) // size
    steps = options.epochs * per_epoch if options.epochs else options.steps
    optimiser = optax.adam(optax.cosine_decay_schedule(options.rate, steps))

    def loss(weights, buffers, images, labels, key):
        features, buffers = backbone.apply_train(weights["backbone"], buffers, images, key=key)
        logits = classify(weights["head"], features)
        return px.mean(px.cross_entropy_with_softmax(logits, labels).loss), buffers

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state, images, labels, number):
        key = jax.random.fold_in(jax.random.key(0), number)
        (value, buffers), grads = jax.value_and_grad(loss, has_aux=True)(
            state.weights, state.buffers, images, labels, key
        )
        updates, moments = optimiser.update(grads, state.optimiser)
        return State(optax.apply_updates(state.weights, updates), buffers, moments), value

    def accuracy(state: State) -> float:
        weights, right = state.weights["backbone"] | state.buffers, 0
        for start in range(0, len(validation), size):
            examples = validation[start : start + size]
            images, labels = read((examples * size)[:size])  # Another shape would compile again.
            guesses = classify(state.weights["head"], backbone.apply(weights, images)).argmax(1)
            right += (np.asarray(guesses) == labels)[: len(examples)].sum()
        return float(right / len(validation))

    shape = (backbone.outputs[0].shape[1], len(classes))
    head = {"weight": np.zeros(shape, "float32"), "bias": np.zeros(len(classes), "float32")}
    weights = {"backbone": backbone.params, "head": head}
    state = State(weights, backbone.buffers, jax.jit(optimiser.init)(weights))
    state, checkpoint = jax.tree.map(np.array, state), beside(options.out, ".checkpoint")
    if options.resume:
        state, history = resume(checkpoint, state, classes)
    else:
        history = {"loss": [], "step": [0], "accuracy": [accuracy(state)]}

    shuffled = functools.lru_cache(1)(lambda n: np.random.default_rng(n).permutation(len(training)))
    done = len(history["loss"])
    for number in (progress := trange(done, steps, initial=done, total=steps, desc="tuning")):
        epoch, turn = divmod(number, per_epoch)
        batch = read([training[i] for i in shuffled(epoch)[turn * size :][:size]])
        state, value = step(state, *batch, number)
        history["loss"].append(float(value))
        if number + 1 == steps or turn + 1 == per_epoch or (turn + 1) % LONGEST_GAP == 0:
            history["step"].append(number + 1)
            history["accuracy"].append(accuracy(state))
            saved = {"classes": classes, "state": jax.tree.leaves(state), "history": history}
            px.save_params(checkpoint, saved)
        progress.set_postfix(loss=f"{value:.3f}", accuracy=f"{history['accuracy'][-1]:.1%}")
    plot(history, beside(options.out, ".png"))
    print(f"Accuracy before: {history['accuracy'][0]:.1%}")
    print(f"Accuracy after: {history['accuracy'][-1]:.1%}")
    return classes, state


def resume(path: Path, like: State, classes: list[str]) -> tuple[State, dict[str, list[Any]]]:
    saved, (leaves, structure) = px.load_params(path), jax.tree.flatten(like)
    shapes = [[x.shape for x in arrays] for arrays in (saved["state"], leaves)]
    if saved["classes"] != classes or shapes[0] != shapes[1]:
        raise ValueError(f"{path} is of another model, or of other classes")
    return jax.tree.unflatten(structure, saved["state"]), saved["history"]


def beside(prefix: Path, suffix: str) -> Path:
    return Path(f"{prefix}{suffix}")


def plot(history: dict[str, list[Any]], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(range(1, len(history["loss"]) + 1), history["loss"])
    left.set(title="training loss", xlabel="step")
    right.plot(history["step"], history["accuracy"], marker=".")
    right.set(title="validation accuracy", xlabel="step")
    figure.savefig(path)


def save(model: px.Model, backbone: px.Model, state: State, options: argparse.Namespace) -> None:
    tuned, head = state.weights["backbone"] | state.buffers, state.weights["head"]
    weights = backbone.state_dict(tuned) | {f"head.{name}": x for name, x in head.items()}
    px.save_params(beside(options.out, ".pdparams"), weights)
    old = {name: x.shape for name, x in model.params.items() if name not in backbone.params}
    new = {x.shape: x for x in head.values()}
    if not options.features and sorted(old.values()) == sorted(new):  # It fits the old graph.
        model.save(options.out, tuned | {name: new[shape] for name, shape in old.items()})
        print(f"Saved as {options.out}")
    else:
        backbone.save(options.out, tuned)
        print(f"Saved the backbone as {options.out}, and its head in {options.out}.pdparams")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, length = parser.add_argument, parser.add_mutually_exclusive_group()
    add("model", type=Path, help="an exported classifier, such as the folder of ocr_cls")
    add("pictures", type=Path, nargs="?", help="a folder with a subfolder for each class")
    add("--out", type=Path, default=Path("tuned/inference"), help="the prefix of all results")
    length.add_argument("--steps", type=positive, default=100)
    length.add_argument("--epochs", type=positive)
    add("--rate", type=float, default=1e-3, help="the learning rate")
    add("--batch", type=positive, default=16)
    add("--resume", action="store_true", help="go on from the last checkpoint")
    add("--features", help="what the new head reads: see `phijax inspect --values`")
    add(
        "--size",
        type=positive,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="by default, the model's",
    )
    add("--rgb", action="store_true", help="for a model that does not take blue first")
    add("--mean", type=float, nargs=3, default=[0.5] * 3, help="of each channel, from 0 to 1")
    add("--deviation", type=float, nargs=3, default=[0.5] * 3)
    options = parser.parse_args()
    if options.out.is_dir():
        options.out /= "inference"

    try:
        model = px.load(options.model)
        backbone = model.with_outputs(options.features or features_of(model))
        with tempfile.TemporaryDirectory() as drawn:
            if not options.pictures:
                draw_pictures(Path(drawn))
            classes, state = tune(backbone, options.pictures or Path(drawn), options)
        print("Classes:", ", ".join(classes))
        save(model, backbone, state, options)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
