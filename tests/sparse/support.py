"""Sparse tensors in awkward forms, with the arrays that they stand for."""

import jax
import numpy as np

import phijax as px

FORMS = ("coo", "csr", "messy coo", "messy csr", "padded coo", "padded csr", "hybrid", "empty")


def array(shape, seed=0, dtype="float64"):
    return np.random.default_rng(seed).uniform(0.1, 0.9, shape).astype(dtype)


def tensor(form, shape, seed=0, dense_axes=0, dtype="float64"):
    """`messy` is unsorted with repeats, and `padded` has NaN in its padding. Row 1 is empty."""
    random, dense_axes = np.random.default_rng(seed), dense_axes or form == "hybrid"
    sizes = shape[: len(shape) - dense_axes]
    is_stored = random.random(sizes) < (0 if form == "empty" else 0.6)
    if len(sizes) > 1:
        is_stored[..., 1:2, :] = False
    at = np.stack(np.nonzero(is_stored))
    if "messy" in form:
        at = random.permutation(np.concatenate([at, at[:, ::3]], 1), axis=1)
    values = array((at.shape[1], *shape[len(sizes) :]), seed, dtype) / 2
    if "csr" in form:
        at = at[:, np.lexsort(at[-2::-1])]
        counts = np.zeros((*shape[:-2], shape[-2] + 1), int)
        np.add.at(counts, (*at[:-2], at[-2] + 1), 1)
        x = px.sparse.SparseCsrTensor(counts.cumsum(-1).ravel(), at[-1], values, shape)
    else:
        x = px.sparse.SparseCooTensor(at, values, shape)
    if "padded" not in form:
        return x
    x = px.sparse.coalesce(x, size=x.nnz + 3)
    return x.with_values(np.concatenate([values, np.full((3, *values.shape[1:]), np.nan, dtype)]))


def is_sparse(x):
    return isinstance(x, px.sparse.SparseCooTensor | px.sparse.SparseCsrTensor)


def dense(x, values=None):
    """Entry by entry, with none of the package's code."""
    if not is_sparse(x):
        return np.asarray(x)
    values = np.asarray(x.values if values is None else values)
    if isinstance(x, px.sparse.SparseCooTensor):
        at = np.asarray(x.indices).T.tolist()
    else:
        counts = np.diff(np.asarray(x.crows).reshape(*x.shape[:-2], x.shape[-2] + 1))
        rows = [row for row in np.ndindex(counts.shape) for _ in range(counts[row])]
        at = [(*row, column) for row, column in zip(rows, x.cols.tolist(), strict=False)]
    out = np.zeros(x.shape, values.dtype)
    for index, value in zip(at, values, strict=False):
        if all(i < size for i, size in zip(index, x.shape, strict=False)):
            out[tuple(index)] += value
    return out


def stored(x):
    return dense(x, np.ones(x.values.shape)) > 0


def traced(function, *args):
    """With traced indices, and little time spent on compiling."""
    options = {"xla_backend_optimization_level": 0}
    return jax.jit(lambda *own: function(*own), compiler_options=options)(*args)
