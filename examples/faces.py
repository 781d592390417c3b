"""Draws cartoon faces, for `demo.py` and `train_moods.py`. No two are alike."""

import numpy as np
from numpy.typing import ArrayLike

MOODS = ("happy", "sad", "surprised", "bored")
SIDE = 48
SKIN = 0.4  # Paper is 0, and ink 1.


def draw_faces(rng: np.random.Generator, moods: np.ndarray, tilts: ArrayLike) -> np.ndarray:
    """Images of shape [len(moods), 1, SIDE, SIDE], each turned clockwise by its tilt in degrees."""

    def between(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (len(moods), 1, 1)).astype("float32")

    # From here on, a face is the unit disc, and y runs from its eyes to its mouth.
    radius, pixels = between(18, 21), np.arange(SIDE, dtype="float32") - (SIDE - 1) / 2
    right, down = (pixels + between(-2, 2)) / radius, (pixels[:, None] + between(-2, 2)) / radius
    angle = np.radians(tilts, dtype="float32").reshape(-1, 1, 1)
    cos, sin = np.cos(angle), np.sin(angle)
    x, y = cos * right + sin * down, cos * down - sin * right

    # Each part is a distance from its outline, which is negative within it.
    mood, pen = moods[:, None, None], between(0.045, 0.07)
    head = np.hypot(x, y) - 1
    eyes = np.hypot(abs(x) - between(0.28, 0.4), 0.7 * (y + between(0.2, 0.35))) - 1.9 * pen
    width, below = between(0.35, 0.5), y - between(0.36, 0.46)
    bend = np.float32([1, -1, 0, 0])[mood] * between(0.2, 0.3)
    along = np.clip(x / width, -1, 1)
    slope = 2 * bend * along / width
    lips = np.hypot(x - along * width, (below + bend * (along**2 - 0.5)) / np.hypot(1, slope))
    gasp = abs(np.hypot(x, below) - between(0.16, 0.25))
    mouth = np.where(mood == MOODS.index("surprised"), gasp, lips) - pen

    def filled(distance: np.ndarray) -> np.ndarray:
        return np.clip(0.5 - distance * radius, 0, 1)

    ink = filled(np.minimum(np.minimum(eyes, mouth), abs(head) - 0.6 * pen))
    return np.maximum(ink, SKIN * filled(head))[:, None]


def random_faces(
    rng: np.random.Generator, count: int, tilt: float
) -> tuple[np.ndarray, np.ndarray]:
    """Images and their moods, turned by up to `tilt` degrees either way."""
    moods = rng.integers(len(MOODS), size=count)
    return draw_faces(rng, moods, rng.uniform(-tilt, tilt, count)), moods
