"""Phi's forward ops. `phijax` exports each of them too."""

from phijax.ops.bitwise import (
    bitwise_and,
    bitwise_left_shift,
    bitwise_not,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
)
from phijax.ops.complex import abs, angle, as_complex, as_real, complex, conj, imag, real
from phijax.ops.expand import expand, expand_as
from phijax.ops.pad import pad, pad3d
from phijax.ops.selected_rows import merge_selected_rows
from phijax.ops.shape import shape, shape64

__all__ = [
    "abs",
    "angle",
    "as_complex",
    "as_real",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "complex",
    "conj",
    "expand",
    "expand_as",
    "imag",
    "merge_selected_rows",
    "pad",
    "pad3d",
    "real",
    "shape",
    "shape64",
]
