"""Designs a phase-only hologram whose far field shows a picture, by gradient descent.

A plane wave passes through a round plate that delays each pixel by some phase. A lens then shows
the Fourier transform of that field. The phases are tuned until its intensity is the picture.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib import cbook
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from tqdm import trange

import phijax as px


def read_picture(path: Path, longest_side: int) -> np.ndarray:
    """The picture as a viewer shows it on black, in shades of grey from 0 to 1."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if len(image.getbands()) > 1 or image.mode == "P":  # Deep greys would be clipped by this.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    scale = longest_side / max(image.size)
    size = [max(1, round(side * scale)) for side in image.size]
    grey = np.asarray(image.convert("F").resize(size)).clip(0)
    if not grey.any():
        raise ValueError("it is all black, so there is nothing to show")
    return grey / grey.max()


def light_up(phase: jax.Array) -> jax.Array:
    """The field just behind the plate: unit amplitude within its rim, and none outside."""
    axis = jnp.linspace(-1, 1, len(phase))
    radius = px.abs(px.complex(px.expand_as(axis, phase), axis[:, None]))
    return px.complex(jnp.cos(phase), jnp.sin(phase)) * (radius <= 1)


def far_field(phase: jax.Array) -> jax.Array:
    return px.abs(jnp.fft.fftshift(jnp.fft.fft2(light_up(phase), norm="ortho")))


def design(picture: np.ndarray, steps: int) -> tuple[jax.Array, jax.Array]:
    """The phases, in the 256 levels of a light modulator, and the picture that they give."""
    side = 2 * max(picture.shape)  # The margin takes the light that the picture has no use for.
    (top, left), (height, width) = (side - np.array(picture.shape)) // 2, picture.shape
    padding = [top, side - height - top, left, side - width - left]
    optimiser = optax.adam(optax.cosine_decay_schedule(0.3, steps))

    def loss(phase: jax.Array, picture: jax.Array) -> jax.Array:
        target = px.pad(jnp.sqrt(picture), padding)
        target *= jnp.sqrt(0.5 * side**2 / picture.sum())  # about two thirds of the light
        index = jnp.arange(side)
        rows = px.bitwise_and(index >= top, index < top + height)
        columns = px.bitwise_and(index >= left, index < left + width)
        window = px.bitwise_and(rows[:, None], columns)
        return jnp.mean((far_field(phase) - target) ** 2, where=window)

    @jax.jit
    def step(phase: jax.Array, state: optax.OptState, picture: jax.Array) -> tuple:
        error, gradient = jax.value_and_grad(loss)(phase, picture)
        update, state = optimiser.update(gradient, state)
        return px.angle(light_up(phase + update)), state, error  # wrapped to [-pi, pi]

    phase = jax.random.uniform(jax.random.key(0), (side, side), minval=-jnp.pi, maxval=jnp.pi)
    state = optimiser.init(phase)
    with trange(steps, desc="designing", leave=False, disable=None) as progress:
        for _ in progress:
            phase, state, error = step(phase, state, picture)
            progress.set_postfix(error=f"{error:.2e}", refresh=False)
    levels = px.bitwise_and(jnp.round(phase * 128 / jnp.pi).astype(int) + 128, 0xFF)
    phase = (levels - 128) * jnp.pi / 128
    intensity = far_field(phase)[top : top + height, left : left + width] ** 2
    return phase, intensity * picture.sum() / intensity.sum()


def draw(picture: np.ndarray, phase: jax.Array, result: jax.Array, path: Path) -> None:
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    panels = [
        ("target", picture, "gray", (0, 1)),
        ("phase of the hologram", phase, "twilight", (-np.pi, np.pi)),
        ("reconstruction", result, "gray", (0, 1)),
    ]
    for axes, (title, image, colours, limits) in zip(figure.subplots(1, 3), panels, strict=True):
        axes.imshow(image, cmap=colours, clim=limits, interpolation="nearest")
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photograph = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser.add_argument("image", nargs="?", type=Path, default=photograph)
    parser.add_argument("--size", type=int, default=256, help="the picture's longer side")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", type=Path, default=Path("hologram.png"))
    options = parser.parse_args()
    if not (2 <= options.size <= 4096 and options.steps > 0):
        parser.error("--size must be from 2 to 4096, and --steps at least 1")
    if options.out.resolve() == options.image.resolve():
        parser.error(f"the figure would overwrite {options.image}: choose another --out")
    try:
        picture = read_picture(options.image, options.size)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        parser.error(f"cannot use {options.image}: {error}")

    print(f"Designing a hologram of {options.image.name}, by gradient descent.", flush=True)
    phase, result = design(picture, options.steps)
    draw(picture, phase, result, options.out)
    psnr = -10 * jnp.log10(jnp.mean((result - picture) ** 2))
    print(f"  Its light shows the picture at PSNR {psnr:.1f} dB. Wrote {options.out}")


if __name__ == "__main__":
    main()
