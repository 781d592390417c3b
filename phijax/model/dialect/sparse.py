"""The ops of `phijax.sparse`, which a graph has under names such as `sparse_relu`."""

import re
from collections.abc import Callable
from typing import Any

from phijax import sparse

FUNCTIONS: dict[str, Callable[..., Any]] = {
    f"sparse_{name}": getattr(sparse, name)
    for name in sparse.__all__  # type: ignore[attr-defined]
    if name.islower() and name not in ("asarray", "to_library")
}
_CONVERSIONS = {"coo": "to_sparse_coo", "csr": "to_sparse_csr", "dense": "to_dense"}


def op_of_kernel(name: str) -> str:
    """PIR names a sparse op after its kernel, as in `add_coo_dense_sp`. Other names stay."""
    if (kernel := name.removesuffix("_sp")) == name:
        return name
    if conversion := re.fullmatch("(?:coo|csr|dense)_to_(coo|csr|dense)", kernel):
        return f"sparse_{_CONVERSIONS[conversion[1]]}"
    op = re.sub("(_coo|_csr)(_coo|_csr|_dense)*$", "", kernel).removeprefix("sync_")
    return f"sparse_{op}"
