"""One function, written to the Array API standard, on NumPy and on phijax."""

import functools
import math

import jax
import numpy as np

import phijax as px


def surprise(xp, times, values, length):
    """The negative log likelihood of `values` under a Gaussian process with this length scale."""
    gaps = (times[:, None] - times[None, :]) / length
    covariance = xp.exp(-0.5 * gaps**2) + 0.1 * xp.eye(times.shape[0], dtype=times.dtype)
    factor = xp.linalg.cholesky(covariance)
    white = xp.linalg.solve(factor, values)
    spread = xp.sum(xp.log(xp.linalg.diagonal(factor)))
    return 0.5 * xp.vecdot(white, white) + spread + 0.5 * times.shape[0] * math.log(2 * math.pi)


times = np.linspace(0, 10, 40)
values = np.sin(times) + np.random.default_rng(0).normal(0, 0.3, 40)
on_numpy = functools.partial(surprise, np, times, values)
# The namespace is an argument, since that of a jax.Array itself is jax.numpy.
on_phijax = functools.partial(surprise, px.array_api, px.asarray(times), px.asarray(values))

print(f"NumPy: {on_numpy(0.5):.4f}")
print(f"phijax: {on_phijax(0.5):.4f}")
print(f"phijax under jit: {jax.jit(on_phijax)(0.5):.4f}")
print(f"jax.grad: {jax.jit(jax.grad(on_phijax))(0.5):.4f}")
print(f"finite differences on NumPy: {(on_numpy(0.5001) - on_numpy(0.4999)) / 0.0002:.4f}")
