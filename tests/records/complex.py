import numpy as np

import phijax as px
from tests import references
from tests.records.record import BINARY, UNARY, Record, Sample, T, real_part
from tests.references import complex_dtype, in_double, real_dtype, unbroadcast
from tests.support import ALL, COMPLEXES, FLOATS, INEXACT, INTEGRAL

_REAL = (*INTEGRAL, *FLOATS)
_FULL = ("float32", "float64")
_PAIRS = [Sample(T(3, 2)), Sample(T(2)), Sample(T(0, 2)), Sample(T(2, 2, 2))]
_NO_PAIRS = [(Sample(T(*s)), ValueError, "expected a last axis of size 2") for s in [(2, 3), ()]]
_WITH_COTANGENT = [Sample(T(*s), T(*s, adapt=real_part)) for s in [(2, 3), (), (0, 2)]]
_BAD_COTANGENT = [
    (Sample(T(2), T(3, adapt=real_part)), ValueError, "out_grad: expected shape [2], received [3]"),
    (Sample(T(2), T(2)), TypeError, "out_grad: expected a real floating dtype"),
]


def _join(real, imag):
    return in_double(lambda re, im: re + 1j * im, complex_dtype(real), real, imag)


def _join_pairs(x):
    return _join(x[..., 0], x[..., 1])


def _abs_double_grad(x, g):
    return in_double(lambda x, g: (x.conj() * g).real / np.abs(x), real_dtype(x), x, g)


RECORDS = [
    Record(px.real, ALL, real_part, UNARY, COMPLEXES),
    Record(
        px.imag,
        ALL,
        lambda x: x.imag if x.dtype.kind == "c" else np.zeros_like(x),
        UNARY,
        COMPLEXES,
    ),
    Record(
        px.conj,
        ALL,
        lambda x: x.conj() if x.dtype.kind == "c" else x,
        UNARY,
        (*COMPLEXES, *_FULL, "int32", "int64"),
    ),
    Record(px.abs, ALL, references.absolute, UNARY, (*COMPLEXES, *_FULL, "int32", "int64")),
    Record(px.angle, ALL, references.angle, UNARY, (*COMPLEXES, *_FULL)),
    Record(
        px.complex,
        _REAL,
        _join,
        BINARY,
        _FULL,
        errors=[(Sample(T(2), T(3)), ValueError, "real and imag: expected shapes that broadcast")],
    ),
    Record(px.as_complex, _REAL, _join_pairs, _PAIRS, _FULL, errors=_NO_PAIRS),
    Record(px.as_real, COMPLEXES, lambda x: np.stack([x.real, x.imag], -1), UNARY, COMPLEXES),
    Record(px.grad.real_grad, FLOATS, lambda g: _join(g, np.zeros_like(g)), UNARY),
    Record(px.grad.imag_grad, FLOATS, lambda g: _join(np.zeros_like(g), g), UNARY),
    Record(px.grad.as_real_grad, _REAL, _join_pairs, _PAIRS, errors=_NO_PAIRS),
    Record(px.grad.abs_grad, INEXACT, references.abs_grad, _WITH_COTANGENT, errors=_BAD_COTANGENT),
    Record(
        px.grad.angle_grad, INEXACT, references.angle_grad, _WITH_COTANGENT, errors=_BAD_COTANGENT
    ),
    Record(
        px.grad.abs_double_grad,
        INEXACT,
        _abs_double_grad,
        [Sample(T(2, 3), T(2, 3)), Sample(T(), T())],
    ),
    Record(
        px.grad.complex_grad,
        COMPLEXES,
        lambda re, im, g: (unbroadcast(g.real, re.shape), unbroadcast(g.imag, im.shape)),
        [Sample(T(2, 1), T(3), T(2, 3)), Sample(T(), T(0), T(0))],
        errors=[(Sample(T(2), T(2), T(3)), ValueError, "out_grad: expected shape [2]")],
    ),
]
