"""The Python Array API standard, version 2025.12, on plain `jax.Array`.

A name is a phijax op where one has the standard's meaning, and else that of `jax.numpy` where it
conforms. Functions whose result has a shape that depends on values take `size=`, for `jax.jit`.
"""

import typing as _typing
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

import jax.numpy as _jnp
from jax.numpy import bool as bool
from jax.numpy import broadcast_shapes as broadcast_shapes
from jax.numpy import can_cast as can_cast
from jax.numpy import complex64 as complex64
from jax.numpy import complex128 as complex128
from jax.numpy import empty as empty
from jax.numpy import eye as eye
from jax.numpy import float32 as float32
from jax.numpy import float64 as float64
from jax.numpy import iinfo as iinfo
from jax.numpy import int8 as int8
from jax.numpy import int16 as int16
from jax.numpy import int32 as int32
from jax.numpy import int64 as int64
from jax.numpy import isdtype as isdtype
from jax.numpy import ones as ones
from jax.numpy import result_type as result_type
from jax.numpy import uint8 as uint8
from jax.numpy import uint16 as uint16
from jax.numpy import uint32 as uint32
from jax.numpy import uint64 as uint64
from jax.numpy import zeros as zeros

from phijax.array_api import fft as fft
from phijax.array_api import linalg as linalg
from phijax.array_api._creation import *
from phijax.array_api._dtypes import *
from phijax.array_api._elementwise import *
from phijax.array_api._inspection import __array_namespace_info__ as __array_namespace_info__
from phijax.array_api._manipulation import *
from phijax.array_api._searching import *
from phijax.array_api._statistics import *
from phijax.array_api.linalg import matrix_transpose as matrix_transpose
from phijax.array_api.linalg import tensordot as tensordot
from phijax.array_api.linalg import vecdot as vecdot
from phijax.ops import abs as abs
from phijax.ops import acos as acos
from phijax.ops import acosh as acosh
from phijax.ops import add as add
from phijax.ops import asin as asin
from phijax.ops import asinh as asinh
from phijax.ops import atan as atan
from phijax.ops import atan2 as atan2
from phijax.ops import atanh as atanh
from phijax.ops import bitwise_and as bitwise_and
from phijax.ops import bitwise_left_shift as bitwise_left_shift
from phijax.ops import bitwise_or as bitwise_or
from phijax.ops import bitwise_right_shift as bitwise_right_shift
from phijax.ops import bitwise_xor as bitwise_xor
from phijax.ops import ceil as ceil
from phijax.ops import conj as conj
from phijax.ops import copysign as copysign
from phijax.ops import cos as cos
from phijax.ops import cosh as cosh
from phijax.ops import divide as divide
from phijax.ops import equal as equal
from phijax.ops import exp as exp
from phijax.ops import expm1 as expm1
from phijax.ops import floor as floor
from phijax.ops import greater_equal as greater_equal
from phijax.ops import imag as imag
from phijax.ops import isfinite as isfinite
from phijax.ops import isinf as isinf
from phijax.ops import isnan as isnan
from phijax.ops import less_equal as less_equal
from phijax.ops import log as log
from phijax.ops import log1p as log1p
from phijax.ops import log2 as log2
from phijax.ops import log10 as log10
from phijax.ops import logical_and as logical_and
from phijax.ops import logical_not as logical_not
from phijax.ops import logical_or as logical_or
from phijax.ops import logical_xor as logical_xor
from phijax.ops import maximum as maximum
from phijax.ops import minimum as minimum
from phijax.ops import multiply as multiply
from phijax.ops import nextafter as nextafter
from phijax.ops import not_equal as not_equal
from phijax.ops import real as real
from phijax.ops import reciprocal as reciprocal
from phijax.ops import remainder as remainder
from phijax.ops import round as round
from phijax.ops import sign as sign
from phijax.ops import sin as sin
from phijax.ops import sinh as sinh
from phijax.ops import sqrt as sqrt
from phijax.ops import square as square
from phijax.ops import subtract as subtract
from phijax.ops import tan as tan
from phijax.ops import tanh as tanh
from phijax.ops import tile as tile
from phijax.ops import trunc as trunc
from phijax.ops import where as where

__array_api_version__ = "2025.12"
newaxis = None

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        """A name that the standard lacks is that of `jax.numpy`."""
        if name.startswith("_") or not hasattr(_jnp, name):
            raise AttributeError(f"module 'phijax.array_api' has no attribute {name!r}")
        return getattr(_jnp, name)
