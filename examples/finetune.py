"""Gives a Paddle model a new job with optax, and saves it for Paddle.

PaddleOCR's `ocr_cls` tells upright text from text that is upside down. Here it learns to tell
words from numbers. Any model from `[batch, 3, 48, 192]` to two probabilities will do.
"""

import argparse
import string
from pathlib import Path

import jax
import numpy as np
import optax
from PIL import Image, ImageDraw, ImageFont
from tqdm import trange

import phijax as px


def draw_batch(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Pictures of random words, with the label 0, and of random numbers, with the label 1."""
    labels, pictures = rng.integers(2, size=count), []
    for label in labels:
        text = "".join(rng.choice(list(string.digits if label else string.ascii_lowercase), 8))
        picture, font = Image.new("RGB", (192, 48), "white"), ImageFont.load_default(32)
        ImageDraw.Draw(picture).text(tuple(rng.integers(8, size=2)), text, "black", font)
        pictures.append(np.asarray(picture, "float32").transpose(2, 0, 1) / 127.5 - 1)
    return np.stack(pictures), labels


def tune(model: px.Model, steps: int, rate: float) -> dict[str, jax.Array]:
    optimiser = optax.adam(optax.cosine_decay_schedule(rate, steps))

    def loss(params, images, labels):
        chances = px.index_sample(model.apply(params, images), labels[:, None])
        return -px.mean(px.log(chances + 1e-12))

    @jax.jit
    def step(params, state, images, labels):
        value, grads = jax.value_and_grad(loss)(params, images, labels)
        updates, state = optimiser.update(grads, state)
        return optax.apply_updates(params, updates), state, value

    params, state, rng = model.params, optimiser.init(model.params), np.random.default_rng(0)
    for _ in (progress := trange(steps, desc="tuning")):
        params, state, value = step(params, state, *draw_batch(rng, 16))
        progress.set_postfix(loss=f"{value:.3f}")
    return params


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of ocr_cls")
    parser.add_argument("--out", type=Path, default=Path("tuned/inference"), help="a prefix")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--rate", type=float, default=1e-3, help="the learning rate")
    options = parser.parse_args()

    model = px.load(options.model)
    params = tune(model, options.steps, options.rate)
    images, labels = draw_batch(np.random.default_rng(1), 200)
    for title, weights in (("before", model.params), ("after", params)):
        accuracy = np.mean(model.apply(weights, images).argmax(1) == labels)
        print(f"Accuracy {title}: {accuracy:.1%}")
    model.save(options.out, params)
    print(f"Saved as {options.out}")


if __name__ == "__main__":
    main()
