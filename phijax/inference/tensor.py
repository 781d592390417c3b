"""The handles through which a predictor's inputs and outputs pass."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.conversion import Borrowed, aligned_bytes, to_view
from phijax.core.dtypes import INTEGER, HostArray
from phijax.core.width import x64
from phijax.inference.enums import DataType
from phijax.model import TensorSpec


class Result(np.ndarray[Any, Any]):
    """A NumPy array that also answers `numpy()`, as the tensors of Paddle's `run(inputs)` do."""

    def numpy(self) -> HostArray:
        return np.asarray(self)


class Tensor:
    """One input or output of a predictor. It stays valid from run to run.

    Attributes:
        data: What it holds, or None until it is filled.
    """

    def __init__(self, spec: TensorSpec, is_ragged: bool = False) -> None:
        self._spec, self._is_ragged = spec, is_ragged
        self._shape: Sequence[int] = [0]
        self._memory = aligned_bytes(0)
        self._lent: Callable[[], object] = lambda: None
        self.data: Any = None

    def copy_from_cpu(self, data: HostArray) -> None:
        if not isinstance(data, np.ndarray):
            raise TypeError(
                f"copy_from_cpu: expected a NumPy array, received {type(data).__name__}"
            )
        self.data = None
        if type(data) is not np.ndarray or data.dtype.hasobject or not data.size:
            self.data = data.copy()
            return
        # Fresh pages cost more than the copy. An output may still be a view of the old ones.
        if data.nbytes > len(self._memory) or self._lent() is not None:
            self._memory = aligned_bytes(2 * data.nbytes)  # Untouched pages cost nothing.
        lent = np.frombuffer(self._memory.data, "uint8", data.nbytes)
        self._lent, self.data = weakref.ref(lent), lent.view(data.dtype).reshape(data.shape)
        self.data[...] = data

    def share_external_data(self, data: Any) -> None:
        """Each run reads this array, of any library, as it is then."""
        self._view_of(data)
        self.data = data

    def copy_to_cpu(self) -> HostArray:
        """A writable copy. As in Paddle, bfloat16 comes as its bits in uint16."""
        data = self._filled()
        array = np.asarray(data if isinstance(data, Array) else self._view_of(data)).copy()
        return array.view("uint16") if array.dtype == jnp.bfloat16 else array

    def reshape(self, shape: Sequence[int]) -> None:
        """It is optional, since `copy_from_cpu` brings its own shape."""
        self._shape = list(map(int, shape))
        if self.data is not None and self.shape() != self._shape:
            fits = np.prod(self.shape()) == np.prod(self._shape)
            self.data = self.data.reshape(self._shape) if fits else None

    def shape(self) -> list[int]:
        return list(self._shape if self.data is None else self.data.shape)

    def type(self) -> DataType:
        dtype = self._spec.dtype if self.data is None else self._view_of(self.data).dtype
        if dtype.name.upper() not in DataType.__members__:
            raise TypeError(f"{self._spec.name} has the dtype {dtype}, which DataType lacks")
        return DataType[dtype.name.upper()]

    def lod(self) -> list[list[int]]:
        if self._is_ragged:
            raise NotImplementedError(
                "phijax has no ragged (LoD) tensors: run the images one by one, or export the "
                "model with its count of boxes as an output"
            )
        return []

    def as_input(self) -> Any:
        """Its data for the model. Paddle's kernels take narrower integers than are declared."""
        array, declared = self._view_of(self._filled()), self._spec.dtype
        if array.dtype == declared:
            return array.view(Borrowed) if type(array) is np.ndarray else array
        if array.dtype == "uint16" and declared == jnp.bfloat16:
            return array.view(declared)
        is_narrower = declared in INTEGER and np.can_cast(array.dtype, declared)
        return array.astype(declared) if is_narrower else array

    def _view_of(self, data: Any) -> Any:
        if type(data) is np.ndarray and data.dtype == self._spec.dtype:
            return data
        with x64(True):
            return to_view(self._spec.name, data)

    def _filled(self) -> Any:
        if self.data is None:
            raise RuntimeError(
                f"{self._spec.name} is empty: an input needs copy_from_cpu, and an output a run"
            )
        return self.data
