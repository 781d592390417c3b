"""Elementary functions of vectors, to a few ulp. As in XLA, subnormal numbers count as 0."""

import functools
import math
from collections.abc import Sequence

from phijax.lowering.cpu.native.ir.control import Var, when
from phijax.lowering.cpu.native.ir.conversions import convert
from phijax.lowering.cpu.native.ir.values import (
    Vector,
    as_vector,
    fma,
    intrinsic,
    maximum,
    minimum,
    select,
)

# Polynomials, highest power first. Those of exp, log, sine and cosine are Cephes'. The others
# are fitted.
_EXP = (1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 0.16666665459, 0.5)
_LOG = (
    *(7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1),
    *(-1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1),
)
_ERF = (
    *(7.847138578e-05, -0.0008008152631, 0.005188094612, -0.02685368872, 0.1128358218),
    *(-0.3761262556, 1.128379166),
)
_ERFC = (
    *(-0.06013239985, 0.2895592428, -0.4970581722, 0.2887694487, -0.03356872294, 0.2054297062),
    *(0.2424625534, 0.2824560564, 0.2820822369),
)
_SINE = (-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1)
_COSINE = (2.443315711809948e-5, -1.388731625493765e-3, 4.166664568298827e-2, -0.5)
# All parts but the last have 11 bits, so that their products with a count of turns are exact.
_HALF_PI = (1.5703125, 4.837512969970703e-4, 7.549533620476723e-08, 2.5633440682570896e-12)
_LARGEST_ANGLE = 8192.0
_TWO_OVER_PI = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C439041FE5163AB  # its first 224 bits
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4


def polynomial(coefficients: Sequence[float], x: Vector) -> Vector:
    first, *others = coefficients
    return functools.reduce(lambda total, c: fma(total, x, c), others, as_vector(first))


def _bits(x: Vector) -> Vector:
    return x.view("uint32")


def _as_float(bits: Vector) -> Vector:
    return bits.view("float32")


def _double(x: Vector) -> Vector:
    wide: Vector = convert(x, "float64")
    return wide


def _power_of_two_in(x: Vector) -> tuple[Vector, Vector, Vector]:
    """`x` within the range of `exp`, the whole `n` nearest to `x / log(2)`, and `2 ** (n - 1)`."""
    x = minimum(maximum(x, -87.4), 89.0)
    # Adding this rounds to a whole number, and leaves the biased exponent in the low bits.
    magic = 1.5 * 2**23 + 126
    shifted = fma(x, 1 / math.log(2), magic)
    return x, shifted - magic, _as_float(_bits(shifted) << 23)


def _exp_parts(x: Vector) -> tuple[Vector, Vector]:
    """`(q, h)` with `exp(x) = 2 * h * (1 + q)`. Half the power of 2 is finite wherever that is."""
    x, power, half_scale = _power_of_two_in(x)
    rest = fma(power, -_LN2_LOW, fma(power, -_LN2_HIGH, x))
    return fma(polynomial(_EXP, rest), rest * rest, rest), half_scale


def exp(x: Vector) -> Vector:
    q, half_scale = _exp_parts(x)
    return fma(q, 2.0, 2.0) * half_scale


def expm1(x: Vector) -> Vector:
    q, half_scale = _exp_parts(x)
    return select(abs(x) < 1e-8, x, fma(q, half_scale, half_scale - 0.5) * 2.0)


def _log_parts(x: Vector) -> tuple[Vector, Vector]:
    """`(p, f)` with `x = 2**p * (1 + f)`."""
    # Moving the bits first puts the mantissa between the square roots of 1/2 and 2.
    root_half = 0x3F3504F3
    moved = _bits(x) + (0x3F800000 - root_half)
    power = _as_float(moved >> 23 | 0x4B000000) - float(2**23 + 127)
    return power, _as_float((moved & 0x7FFFFF) + root_half) - 1.0


def log(x: Vector) -> Vector:
    power, f = _log_parts(x)
    small = fma(f * f, fma(polynomial(_LOG, f), f, -0.5), power * _LN2_LOW)
    finite = select(x > 0.0, fma(power, _LN2_HIGH, f + small), math.nan)
    return select(x.equals(math.inf), x, select(abs(x) < 2.0**-126, -math.inf, finite))


def _times_log(x: Vector, y: Vector) -> tuple[Vector, Vector]:
    """`y * log(x)` as the sum of two floats. It is computed in float64, by the series of atanh."""
    power, f = map(_double, _log_parts(x))
    ratio = f / (f + 2.0)
    square = ratio * ratio
    series = square * (2 / 13)
    for n in (11, 9, 7, 5, 3):
        series = (series + 2 / n) * square
    product = (power * math.log(2) + (series + 2.0) * ratio) * _double(y)
    high = convert(product, "float32")
    return high, convert(product - _double(high), "float32")


def _exp_of_sum(high: Vector, low: Vector) -> Vector:
    """In float64, so that a power which float32 can hold, such as `3 ** 2`, is exact."""
    high, power, half_scale = _power_of_two_in(high)
    rest = _double(high) - _double(power) * math.log(2) + _double(low)
    series = rest * (2 / math.factorial(8))
    for n in range(7, 0, -1):
        series = (series + 2 / math.factorial(n)) * rest
    value: Vector = convert(series + 2.0, "float32") * half_scale
    return value


def power(x: Vector, y: Vector) -> Vector:
    """With C's results for zeros, infinities and negative numbers."""
    size = abs(x)
    high, low = _times_log(size, y)
    high = select(size < 2.0**-126, y * -math.inf, select(size < math.inf, high, y * size))
    value = _exp_of_sum(high, select(abs(high) < 100.0, low, 0.0))
    value = select(size.equals(1.0) | y.equals(0.0), 1.0, value)
    is_whole = intrinsic("floor", y).equals(y)
    is_odd = is_whole & intrinsic("floor", y * 0.5).differs(y * 0.5)
    value = select(is_odd, intrinsic("copysign", value, x), value)
    return select((x < 0.0) & (size < math.inf) & ~is_whole, math.nan, value)


def log1p(x: Vector) -> Vector:
    """The quotient makes up for the rounding of `1 + x`."""
    total = x + 1.0
    corrected = log(total) * select(x > 1e8, 1.0, x / (total - 1.0))
    return select(total.equals(1.0), x, corrected)


def logistic(x: Vector) -> Vector:
    return 1.0 / (exp(-x) + 1.0)


def tanh(x: Vector) -> Vector:
    grown = expm1(minimum(abs(x), 10.0) * 2.0)
    return select(abs(x) < 2e-4, x, intrinsic("copysign", grown / (grown + 2.0), x))


def _erfc_of_size(x: Vector) -> Vector:
    size = minimum(abs(x), 10.0)
    t, square = 1.0 / fma(size, 0.5, 1.0), size * size
    decay = exp(-square)
    # The exponential would magnify the rounding of the square.
    return fma(fma(-size, size, square), decay, decay) * (t * polynomial(_ERFC, t))


def erfc(x: Vector) -> Vector:
    tail = _erfc_of_size(x)
    return select(x < 0.0, 2.0 - tail, tail)


def erf(x: Vector) -> Vector:
    far = intrinsic("copysign", 1.0 - _erfc_of_size(x), x)
    return select(abs(x) < 1.0, x * polynomial(_ERF, x * x), far)


def _reduce_exactly(x: Vector) -> tuple[Vector, Vector]:
    """The quarter turns of any angle, modulo 4, and what is left of it.

    In float64 a float times 28 bits of 2 / pi is exact, and so is dropping its whole turns.
    """
    wide = _double(x)
    turns = rest = as_vector(0.0, "float64")
    for end in range(28, 224, 28):
        term = wide * math.ldexp(_TWO_OVER_PI >> 224 - end & 2**28 - 1, -end)
        rest += term - intrinsic("roundeven", term * 0.25) * 4.0
        whole = intrinsic("roundeven", rest)
        turns, rest = turns + whole, rest - whole
    return convert(turns, "float32"), convert(rest * (math.pi / 2), "float32")


def _sine(x: Vector, quarter_turns: int) -> Vector:
    """Polynomials around the nearest multiple of pi / 2."""
    magic = 1.5 * 2**23 + quarter_turns  # Adding it leaves the quadrant in the lowest bits.
    shifted = Var(fma(x, 2 / math.pi, magic))
    turns = shifted.value - magic
    left = Var(functools.reduce(lambda rest, part: fma(turns, -part, rest), _HALF_PI, x))
    is_far = abs(x) > _LARGEST_ANGLE
    with when(is_far.any()):
        turns, rest = _reduce_exactly(x)
        shifted.value = select(is_far, turns + magic, shifted.value)
        left.value = select(is_far, rest, left.value)
    rest, square = left.value, left.value * left.value
    sine = select(x.equals(0.0), x, fma(polynomial(_SINE, square), rest * square, rest))
    is_odd = _as_float(_bits(shifted.value) << 31 >> 1) > 0.0
    value = select(is_odd, fma(polynomial(_COSINE, square), square, 1.0), sine)
    return value * _as_float(_bits(shifted.value) >> 1 << 31 | 0x3F800000)


def sin(x: Vector) -> Vector:
    return _sine(x, 0)


def cos(x: Vector) -> Vector:
    return _sine(x, 1)


def sqrt(x: Vector) -> Vector:
    return intrinsic("sqrt", x)


def rsqrt(x: Vector) -> Vector:
    return 1.0 / sqrt(x)


def integer_pow(x: Vector, exponent: int) -> Vector:
    if exponent < 0:
        return 1.0 / integer_pow(x, -exponent)
    if exponent < 2:
        return x if exponent else as_vector(1.0)
    root = integer_pow(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root
