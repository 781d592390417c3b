"""Opens a model that Paddle trained, fine-tunes it in JAX, saves it, and draws what happened.

The model tells the mood of a face. It has seen only upright ones, and is lost once a face rolls
over. `train_moods.py` made it; this script needs no Paddle.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import optax
from jax import Array
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure, SubFigure
from tqdm import trange

import phijax as px

if __package__:
    from examples.faces import MOODS, SKIN, draw_faces, random_faces
else:
    from faces import MOODS, SKIN, draw_faces, random_faces

Arrays = dict[str, Array]

BATCH = 32
TILTS = np.arange(0, 360, 30)
# The faces that are held out: a row for each tilt, in which the moods take turns.
TRUTH = np.tile(np.arange(len(MOODS)), 25)
COLOURS = {"As Paddle trained it": "#d9730d", "After tuning in JAX": "#1f6fb5"}
EMOJI = LinearSegmentedColormap.from_list("emoji", [(0, "w"), (SKIN, "#ffd23f"), (1, "#402a10")])


def tune(model: px.Model, steps: int, rng: np.random.Generator) -> px.Model:
    """The model after training on faces of every tilt."""
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, steps))

    def loss(params: Arrays, buffers: Arrays, faces: Array, moods: Array) -> tuple[Array, Arrays]:
        logits, buffers = model.apply_train(params, buffers, faces)
        return px.mean(px.cross_entropy_with_softmax(logits, moods).loss), buffers

    @jax.jit
    def step(params: Arrays, buffers: Arrays, state: optax.OptState, *batch: Array) -> tuple:
        grads, buffers = jax.grad(loss, has_aux=True)(params, buffers, *batch)
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(params, updates), buffers, state

    params, buffers, state = model.params, model.buffers, jax.jit(optimizer.init)(model.params)
    for _ in trange(steps, desc="tuning", leave=False, disable=None):
        params, buffers, state = step(params, buffers, state, *random_faces(rng, BATCH, 180))
    return model.with_weights(params | buffers)


def guess(model: px.Model, faces: np.ndarray) -> np.ndarray:
    """The moods that the model sees in the held-out faces, of which it prints the score."""
    guesses = np.stack([np.asarray(model(row)).argmax(1) for row in faces])
    upright, tilted = np.split(guesses == TRUTH, [1])
    print(
        f"  On held-out faces it is right on {upright.mean():.1%} of {upright.size} upright ones, "
        f"and {tilted.mean():.1%} of {tilted.size:,} tilted ones, "
        f"which makes {np.mean(guesses == TRUTH):.1%} over all tilts."
    )
    return guesses


def draw_row(row: SubFigure, faces: np.ndarray, guesses: np.ndarray) -> None:
    """Faces that roll over, with the guesses. They are the same whatever the model says."""
    shown = [(0, 0), (1, 1), (2, 2), (4, 4), (5, 5), (6, 0), (6, 1), (8, 3)]
    for axes, (tilt, i) in zip(row.subplots(1, len(shown)), shown, strict=True):
        mood = guesses[tilt, i]
        mark, colour = ("✓", "#1a7f37") if mood == TRUTH[i] else ("✗", "#cf222e")
        axes.imshow(faces[tilt, i, 0], cmap=EMOJI, clim=(0, 1), interpolation="lanczos")
        axes.set_xlabel(f"{mark} {MOODS[mood]}", color=colour, size=12)
        axes.set(xticks=[], yticks=[], frame_on=False, anchor="N")


def draw(faces: np.ndarray, results: list[np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(13, 3.7), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.08, w_pad=0.06)
    left, right = figure.subfigures(1, 2, width_ratios=(2.4, 1))
    dial, around = right.add_subplot(polar=True), np.radians([*TILTS, 360])
    for row, (title, colour), guesses in zip(
        left.subfigures(2), COLOURS.items(), results, strict=True
    ):
        score = np.mean(guesses == TRUTH, axis=1)
        heading = f"{title}: {score.mean():.1%} right over all tilts"
        row.suptitle(heading, color=colour, size=14, weight="bold", x=0.015, ha="left")
        draw_row(row, faces, guesses)
        dial.plot(around, [*score, score[0]], color=colour, marker=".", linewidth=2)
        dial.fill(around, [*score, score[0]], color=colour, alpha=0.12)
    dial.set(title="Held-out accuracy by tilt", theta_direction=-1, theta_offset=np.pi / 2)
    dial.set_thetagrids([0, 90, 180, 270], ["upright", "90°", "upside down", "270°"])
    dial.set_rgrids([0.5, 1], ["50%", "100%"], angle=135, color="dimgrey", va="top")
    dial.set(ylim=(0, 1.04), frame_on=False)
    dial.tick_params(pad=1)
    dial.grid(alpha=0.5)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--tuned", type=Path, default=Path("tuned/moods"), help="a folder")
    parser.add_argument("--out", type=Path, default=Path("demo.png"), help="the figure")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be 1 or more")
    held_out, training = np.random.default_rng(1).spawn(2)
    faces = np.stack([draw_faces(held_out, TRUTH, tilt) for tilt in TILTS])

    model = px.load(Path(__file__).parent / "moods")
    print("Opened examples/moods, which Paddle trained to tell the mood of an upright face.")
    before = guess(model, faces)

    print(f"Tuning it in JAX, for {options.steps} steps, on faces of every tilt.", flush=True)
    tuned = tune(model, options.steps, training)
    try:
        tuned.save(options.tuned / "inference")
        after = guess(px.load(options.tuned / "inference"), faces)
        draw(faces, [before, after], options.out)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    print(f"Saved it in {options.tuned}, for Paddle Inference or phijax. Wrote {options.out}")


if __name__ == "__main__":
    main()
