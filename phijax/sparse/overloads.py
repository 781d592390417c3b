"""Lets dense ops take sparse tensors, where the result stands for that of the dense arrays."""

from collections.abc import Callable
from typing import Any

from phijax import ops
from phijax.core.registry import record_of
from phijax.sparse import elementwise, manipulation, products
from phijax.sparse.tensors import SparseCooTensor, SparseCsrTensor, SparseTensor, check_sparse

_KEEP_ZEROS = "abs asin asinh atan atanh expm1 isnan log1p relu relu6 sin sinh sqrt square tan tanh"


def _of_two(sparse_op: Callable[..., Any]) -> Callable[..., Any]:
    """A sum with a dense array would be dense."""

    def call(x: Any, y: Any) -> Any:
        check_sparse(x=x, y=y)
        return sparse_op(x, y)

    return call


def _multiply(x: Any, y: Any) -> Any:
    return elementwise.multiply(*((x, y) if isinstance(x, SparseTensor) else (y, x)))


def _matmul(x: Any, y: Any, transpose_x: bool = False, transpose_y: bool = False) -> Any:
    def flipped(a: Any, is_flipped: bool) -> Any:
        rank = len(a.shape) if is_flipped else 0
        return ops.transpose(a, [*range(rank - 2), -1, -2]) if rank > 1 else a

    return products.matmul(flipped(x, transpose_x), flipped(y, transpose_y))


def _register(name: str, sparse_op: Callable[..., Any]) -> None:
    def overload(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        return sparse_op(*args, **kwargs)

    overloads = record_of(getattr(ops, name)).overloads
    overloads[SparseCooTensor] = overloads[SparseCsrTensor] = overload


def register_overloads() -> None:
    for name in _KEEP_ZEROS.split():
        _register(name, getattr(elementwise, name))
    _register("add", _of_two(elementwise.add))
    _register("subtract", _of_two(elementwise.subtract))
    _register("multiply", _multiply)
    _register("matmul", _matmul)
    _register("mv", products.mv)
    _register("reshape", manipulation.reshape)
    _register("transpose", manipulation.transpose)
