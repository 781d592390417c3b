"""Recovers the conductivity of a plate from its temperatures, through a sparse solver.

The temperature solves a Poisson problem, `-div(conductivity * grad(u)) = heat`, with a cold rim.
Conjugate gradients solve that under jit, and gradient descent through them finds the conductivity.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import phijax as px


def differences(side: int) -> px.sparse.SparseCsrTensor:
    """The matrix with a row for each edge of the grid: one end's temperature minus the other's."""
    cells = np.pad(np.arange(side * side).reshape(side, side), 1, constant_values=-1)
    ends = np.concatenate(
        [np.stack([own[1:-1, 1:], own[1:-1, :-1]]).reshape(2, -1) for own in (cells, cells.T)], 1
    )
    end, edge = np.nonzero(ends >= 0)  # The rim is at 0, and needs no entry.
    shape = (ends.shape[1], side * side)
    return px.sparse.to_sparse_csr(
        px.sparse.SparseCooTensor([edge, ends[end, edge]], 1.0 - 2.0 * end, shape)
    )


def solve(gradient: px.sparse.SparseCsrTensor, log_conductivity: jax.Array, heat: jax.Array):
    """The temperatures for each column of `heat`. An edge has the geometric mean of its cells."""
    touches = px.sparse.abs(gradient)
    on_edges = jnp.exp(touches @ log_conductivity / (touches @ jnp.ones_like(log_conductivity)))
    # The indices are concrete, so the matrix's pattern is found once, while this is traced.
    matrix = gradient.T @ (gradient * on_edges[:, None])
    return jax.scipy.sparse.linalg.cg(lambda u: matrix @ u, heat, tol=1e-5, maxiter=2000)[0]


def recover(side: int, steps: int) -> tuple[np.ndarray, jax.Array, jax.Array]:
    """The true logarithm of the conductivity, one of its temperature fields, and the estimate."""
    y, x = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j].reshape(2, -1)
    disc, bar = np.hypot(x - 0.35, y - 0.35) < 0.18, (abs(x - 0.6) < 0.25) & (abs(y - 0.72) < 0.08)
    truth = np.float32(disc) - bar
    heaters = np.mgrid[0.1:0.9:4j, 0.1:0.9:4j].reshape(2, -1)
    heat = jnp.exp(-(np.hypot(x[:, None] - heaters[0], y[:, None] - heaters[1]) ** 2) / 0.01)
    gradient, optimiser = differences(side), optax.adam(optax.cosine_decay_schedule(0.1, steps))
    measured = jax.jit(lambda truth: solve(gradient, truth, heat))(truth)

    def loss(guess: jax.Array) -> jax.Array:
        return jnp.mean((gradient @ (solve(gradient, guess, heat) - measured)) ** 2)

    @jax.jit
    def step(guess: jax.Array, state: optax.OptState) -> tuple:
        update, state = optimiser.update(jax.grad(loss)(guess), state)
        return guess + update, state

    guess = jnp.zeros(side * side)
    state = optimiser.init(guess)
    for _ in range(steps):
        guess, state = step(guess, state)
    return truth, measured[:, 5], guess


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=48, help="the cells along each side")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--out", type=Path, default=Path("poisson.png"))
    options = parser.parse_args()
    if not (8 <= options.size <= 1024 and options.steps > 0):
        parser.error("--size must be from 8 to 1024, and --steps at least 1")

    truth, temperature, guess = recover(options.size, options.steps)
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = [
        ("true conductivity", truth, "RdBu_r", (-1.2, 1.2)),
        ("temperature, for one of 16 heaters", temperature, "inferno", None),
        ("recovered conductivity", guess, "RdBu_r", (-1.2, 1.2)),
    ]
    for axes, (title, field, colours, limits) in zip(figure.subplots(1, 3), panels, strict=True):
        axes.imshow(field.reshape(options.size, -1), cmap=colours, clim=limits)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(options.out, dpi=90)
    error = np.linalg.norm(guess - truth) / np.linalg.norm(truth)
    print(f"The logarithm of the conductivity is off by {error:.1%}. Wrote {options.out}")


if __name__ == "__main__":
    main()
