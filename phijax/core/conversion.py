"""Host values and foreign arrays as operands, with no value damaged when 64-bit types are off."""

import re
import reprlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from phijax.core.compat import eval_context
from phijax.core.dlpack import is_foreign, view_of
from phijax.core.dtypes import INEXACT, INTEGER, NUMERIC, HostArray, NumpyDtype, canonical
from phijax.core.errors import (
    X64_HINT,
    ArgumentIndexError,
    ArgumentOverflowError,
    ArgumentTypeError,
    ArgumentValueError,
)
from phijax.core.symbols import as_values, is_sizes
from phijax.core.width import narrow, x64

Number = bool | int | float | complex

ALIGNMENT = 64  # in bytes, of the memory that XLA can use on a CPU
_LARGE = 100 * 1024  # bytes, from which XLA wakes another thread to copy what is unaligned
NUMBER_TYPES = frozenset((bool, int, float, complex))
_HOST_TYPES = (np.ndarray, np.generic, list, tuple, range, int, float, complex)
_ARRAY_LIKE = "an array, or a number or nested list of at most 64 bits"


class Borrowed(np.ndarray[Any, Any]):
    """A view that nothing writes to until the call's results are ready, and so needs no copy."""


def to_array(name: str, value: Any) -> Array | HostArray:
    """Makes an array of `value`, and refuses values that JAX's narrowing to 32 bits would damage.

    Host data stays on the host, and integers keep their width: see `core.width`. Memory that the
    caller can write to is copied, since a program may read it after the call has returned.
    """
    if isinstance(value, Array):
        return value
    if type(value) is Borrowed:
        return _admit(name, np.asarray(value))
    array = to_view(name, value)
    if isinstance(array, Array):
        if not is_foreign(value):
            return array
        with eval_context():
            return jnp.copy(array).block_until_ready()
    admitted = _admit(name, array)
    return snapshot(array) if admitted is array and hasattr(value, "__dlpack__") else admitted


def to_index(name: str, value: Any) -> Array | HostArray:
    """`to_array` for positions. An empty list counts as integers."""
    try:
        array = to_array(name, value)
    except ArgumentOverflowError as error:
        if to_view(name, value).dtype not in INTEGER:
            raise
        # More bits would not help: without them, no axis is that long.
        raise ArgumentIndexError(name, "indices within the axis", error.args[2]) from None
    return array.astype("int32") if isinstance(value, list | tuple) and array.size == 0 else array


def to_view(name: str, value: Any, dtype: NumpyDtype | None = None) -> Array | HostArray:
    """`value` as an array that may share its memory. Python's numbers are read as `dtype`."""
    if isinstance(value, Array):
        return value
    if is_foreign(value):
        view = view_of(name, value)
        # A 64-bit array on a device is narrowed on the host, where its values are checked.
        return view if canonical(view.dtype) == view.dtype else np.asarray(view)
    if _is_boxed(value):
        return to_view(name, value.__jax_array__(), dtype)
    if is_sizes(value):
        return jnp.asarray(as_values(value))
    if not isinstance(value, _HOST_TYPES):
        raise ArgumentTypeError(name, _ARRAY_LIKE, type(value).__name__)
    try:
        array = _host_array(name, value, dtype)
    except jax.errors.TracerArrayConversionError:
        return jnp.stack([to_array(name, item) for item in value])  # type: ignore[union-attr]
    if is_sizes(array):
        return to_view(name, array)
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in NUMERIC:
        raise ArgumentTypeError(name, _ARRAY_LIKE, reprlib.repr(value))
    return array


def unboxed(tree: Any) -> Any:
    """`tree` with its array for each variable, which the dispatch cache has taken for one."""
    return jax.tree.map(lambda x: x.__jax_array__() if _is_boxed(x) else x, tree, is_leaf=_is_boxed)


def _is_boxed(value: Any) -> bool:
    """Whether it stands for a JAX array, as Flax's variables and symbolic sizes do."""
    return hasattr(type(value), "__jax_array__") and not isinstance(value, Array)


def _host_array(name: str, value: Any, dtype: NumpyDtype | None) -> HostArray:
    if isinstance(value, np.ndarray | np.generic):
        return np.asanyarray(value)
    value = unwrapped(name, value)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ArgumentValueError(name, "rows of equal length", reprlib.repr(value)) from None
    if dtype is None or array.dtype.kind in "cSU" or (dtype in INEXACT and array.dtype != object):
        return array
    try:  # NumPy alone would read [1, 2**63 + 1] as floats.
        return np.asarray(value, dtype) if None not in array else array
    except (OverflowError, TypeError, ValueError):
        raise ArgumentOverflowError(name, f"values that fit {dtype}", reprlib.repr(value)) from None


def unwrapped(name: str, value: Any) -> Any:
    """`value` with NumPy views for foreign arrays, also within lists.

    Left to itself, NumPy would read Paddle's bfloat16 as uint16.
    """
    if isinstance(value, list | tuple):
        refuse_results(name, value)
        is_flat = NUMBER_TYPES.issuperset(map(type, value))
        return value if is_flat else [unwrapped(name, item) for item in value]
    return np.asarray(view_of(name, value)) if is_foreign(value) else value


def refuse_results(name: str, value: Any) -> None:
    """An op's named tuple is no list: `mean(topk(x, 2))` would average values and indices."""
    if hasattr(value, "_fields") and type(value).__module__.startswith("phijax."):
        received = f"the named tuple {type(value).__name__}({', '.join(value._fields)})"
        hint = f"Pass one of its fields, such as .{value._fields[0]}"
        raise ArgumentTypeError(name, "an array or a list", received, hint)


def snapshot(array: HostArray) -> HostArray:
    """A copy, unless it is borrowed. A large one is aligned, so that XLA does not copy it again."""
    if type(array) is Borrowed:
        return np.asarray(array)
    if array.nbytes < _LARGE or type(array) is not np.ndarray:
        return array.copy()
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def aligned_bytes(count: int) -> HostArray:
    """Memory that XLA can use as it is on a CPU."""
    memory = np.empty(count + ALIGNMENT, "uint8")
    start = -address_of(memory) % ALIGNMENT
    return memory[start : start + count]


def address_of(array: HostArray) -> int:
    return array.ctypes.data


def _admit(name: str, array: HostArray) -> HostArray:
    narrowed = narrow(name, array)
    return array if array.dtype in INTEGER else narrowed


def exact_number(name: str, value: Number, dtype: NumpyDtype) -> HostArray:
    """Makes a 0-d array of `dtype`, and refuses an integer that would wrap around."""
    if type(value) is float and dtype == np.float32 and abs(value) < 1e38:
        return np.asarray(value, dtype)  # A learning rate may be new in every call.
    if dtype in INTEGER:
        limits = np.iinfo(dtype)
        if not limits.min <= value <= limits.max:  # type: ignore[operator]
            hint = X64_HINT if limits.bits == 32 and not x64.value else ""
            raise ArgumentOverflowError(name, f"a value that fits {dtype}", value, hint)
    elif dtype in INEXACT and jnp.finfo(dtype).bits >= 32:
        narrow(name, np.asarray(value, np.result_type(type(value), float)))
    with np.errstate(over="ignore"):  # As in Paddle, -1e9 is float16's -inf.
        return _admit(name, np.asarray(value).astype(dtype))


def read_place(name: str, value: Any) -> Any:
    if isinstance(value, jax.Device | jax.sharding.Sharding):
        return value
    # Paddle's places print as "Place(gpu:0)".
    if match := re.fullmatch(r"(?:Place\()?(cpu|gpu)(?::(\d+))?\)?", str(value)):
        devices, number = jax.local_devices(backend=match[1]), int(match[2] or 0)
        if number < len(devices):
            return devices[number]
    expected = 'a JAX device or sharding, or the name of a device such as "cpu" or "gpu:0"'
    raise ArgumentValueError(name, expected, reprlib.repr(value))
