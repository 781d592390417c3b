"""The sparse arrays of other libraries, on their way in and back. It imports none of them."""

import sys
from typing import Any

import numpy as np

from phijax.core.errors import ArgumentTypeError, ArgumentValueError, with_error_context
from phijax.core.transforms import has_tracer
from phijax.interop import exchange
from phijax.sparse.conversion import coalesce, to_sparse_csr
from phijax.sparse.entries import as_coo
from phijax.sparse.tensors import SparseCooTensor, SparseCsrTensor, SparseTensor, check_sparse

__all__ = ["asarray", "to_library"]


def _library_of(name: str, x: Any) -> str:
    packages = {base.__module__.partition(".")[0] for base in type(x).__mro__}
    if "scipy" in packages and hasattr(x, "tocoo"):
        return "scipy"
    if "jax" in packages and hasattr(x, "n_batch"):
        return "jax"
    if "torch" in packages and "sparse" in str(getattr(x, "layout", "")):
        return "torch"
    if "paddle" in packages and hasattr(x, "is_sparse") and x.is_sparse():
        return "paddle"
    expected = "a sparse array of SciPy, PyTorch or Paddle, or JAX's BCOO or BCSR"
    raise ArgumentTypeError(name, expected, type(x).__name__)


@with_error_context
def asarray(obj: Any, /) -> Any:
    """A copy of a sparse array of SciPy, PyTorch or Paddle, or of JAX's `BCOO` or `BCSR`.

    CSR stays CSR, except for the batches of PyTorch and JAX. Any other format becomes COO.

    Example:
        >>> from scipy import sparse
        >>> px.sparse.asarray(sparse.csr_array([[0, 7]])).cols
        Array([1], dtype=int32)
    """
    if isinstance(obj, SparseTensor):
        return obj
    library, shape = _library_of("obj", obj), tuple(obj.shape)
    if library == "jax":
        return _from_jax(obj)
    if library == "scipy":
        if obj.format == "csr" and len(shape) == 2:
            return SparseCsrTensor(obj.indptr, obj.indices[: obj.nnz], obj.data[: obj.nnz], shape)
        coo = obj.tocoo()
        return SparseCooTensor(np.stack(coo.coords), coo.data, shape)
    if library == "paddle":
        if obj.is_sparse_csr():
            return SparseCsrTensor(obj.crows(), obj.cols(), obj.values(), shape)
        return SparseCooTensor(obj.indices(), obj.values(), shape)
    if obj.requires_grad:
        hint = "Pass obj.detach(), and differentiate with jax.grad"
        raise ArgumentValueError("obj", "a tensor that needs no gradient", "one that does", hint)
    if str(obj.layout) == "torch.sparse_csr" and len(shape) == 2:
        return SparseCsrTensor(obj.crow_indices(), obj.col_indices(), obj.values(), shape)
    coo = obj.to_sparse_coo()
    return SparseCooTensor(coo._indices(), coo._values(), shape)


def _from_jax(x: Any) -> Any:
    """JAX pads as we do, with indices that are out of range."""
    is_csr = hasattr(x, "indptr")
    coo = x.to_bcoo() if is_csr else x
    coo = coo.update_layout(n_batch=0) if coo.n_batch else coo
    indices, values = coo.indices.T, coo.data
    if not has_tracer(indices):
        indices = np.asarray(indices)
        is_present = (indices < np.array(x.shape[: len(indices)])[:, None]).all(0)
        indices, values = indices[:, is_present], values if is_present.all() else values[is_present]
    result = SparseCooTensor(indices, values, x.shape)
    return to_sparse_csr(result) if is_csr and x.ndim == 2 and not x.n_dense else result


@with_error_context
def to_library(x: SparseTensor, like: Any) -> Any:
    """A coalesced copy of `x` in the library of the sparse array `like`, with no padding.

    A CSR matrix stays one, as does a batch for Paddle. Anything else is COO.

    Example:
        >>> from scipy import sparse
        >>> px.sparse.to_library(px.sparse.to_sparse_csr([[0, 7]]), sparse.eye(1)).toarray()
        array([[0, 7]], dtype=int32)
    """
    check_sparse(x=x)
    library = _library_of("like", like)
    if has_tracer(x):
        hint = "Call it outside jax.jit, jax.grad and the like"
        raise ArgumentValueError("x", "a concrete tensor", "a traced one", hint)
    x, shape = coalesce(x), x.shape
    csr = x if isinstance(x, SparseCsrTensor) and (x.ndim == 2 or library == "paddle") else None
    x = csr or as_coo(x, x.ndim if library == "scipy" else 0)
    parts: Any = (csr.crows, csr.cols, x.values) if csr else (as_coo(x).indices, x.values)
    if library == "jax":
        module = sys.modules["jax.experimental.sparse"]
        make, own = (module.BCSR, parts[::-1]) if csr else (module.BCOO, (parts[1], parts[0].T))
        return make(own, shape=shape, indices_sorted=True, unique_indices=True)
    if library == "scipy":
        module, (*index, values) = sys.modules["scipy.sparse"], map(np.array, parts)
        if csr:
            return module.csr_array((values, *index[::-1]), shape)
        return module.coo_array((values, tuple(index[0])), shape)
    module = sys.modules[library]
    parts = [np.asarray(index, "int64") for index in parts[:-1]] + [x.values]
    if library == "paddle":
        make = module.sparse.sparse_csr_tensor if csr else module.sparse.sparse_coo_tensor
        return make(*exchange.to_library(parts, like.values()), list(shape))
    parts = exchange.to_library(parts, module.empty(0, device=like.device))
    if csr:
        return module.sparse_csr_tensor(*parts, shape, check_invariants=False)
    return module.sparse_coo_tensor(*parts, shape, is_coalesced=True, check_invariants=False)
