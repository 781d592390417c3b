"""The vocabulary of records."""

import dataclasses
import functools
import inspect
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from tests.support import (
    ALL,
    COMPLEXES,
    FLOATS,
    INTEGERS,
    INTEGRAL,
    assert_close,
    is_inexact,
    random_array,
    widest,
)

REALS = (*INTEGRAL, *FLOATS)
NUMBERS = ALL[1:]
REAL_NUMBERS = (*INTEGERS, *FLOATS)


class T:
    """Stands for an array of the dtype under test. `adapt` turns it into the one that is meant."""

    def __init__(self, *shape, adapt=lambda x: x):
        self.shape, self.adapt = shape, adapt

    def __repr__(self):
        return f"{type(self).__name__}{list(self.shape)}"

    def make(self, dtype, seed):
        return np.asarray(self.adapt(self.draw(np.dtype(dtype), seed)))

    def draw(self, dtype, seed):
        return random_array(self.shape, dtype, seed)


class S(T):
    """A `T` of small numbers with no 0, and of distinct ones where the dtype has enough.

    Its real parts lie `within` two limits, if given.
    """

    def __init__(self, *shape, within=None, adapt=lambda x: x):
        super().__init__(*shape, adapt=adapt)
        self.within = within

    def draw(self, dtype, seed):
        rng, x = np.random.default_rng(seed), random_array(self.shape, "complex128", seed)
        if self.within:
            x = rng.uniform(*self.within, self.shape) + 0.2j * x.imag
        elif dtype.kind in "iu":
            count = np.prod(self.shape, dtype=int)
            x = np.sign(x.real) * (1 + rng.permutation(count) % 40).reshape(self.shape)
        if dtype.kind == "b":
            return random_array(self.shape, dtype, seed) | bool(self.within)
        if dtype.kind in "iu":
            x = np.rint(x.real)
        return np.asarray(
            x if dtype.kind == "c" else abs(x) if dtype.kind == "u" else x.real
        ).astype(dtype)


class V(T):
    """Given values, such as ties and kinks, in the dtype under test."""

    def __init__(self, values):
        super().__init__(*np.shape(values))
        self.values = np.array(values)

    def __repr__(self):
        return str(self.values.tolist())

    def draw(self, dtype, seed):
        values = (
            np.nan_to_num(self.values, posinf=99, neginf=-99)
            if dtype.kind in "biu"
            else self.values
        )
        return (abs(values) if dtype.kind == "u" else values).astype(dtype)


class Fixed(V):
    """Given values in a dtype of their own, such as indices and masks."""

    def __init__(self, values, dtype=None):
        super().__init__(np.array(values, dtype))

    def draw(self, dtype, seed):
        return self.values


class Coefficient(float):
    """A fraction that an op refuses beside integers, and so is cut there. Paddle gets all of it."""

    def beside(self, array):
        is_integral = getattr(getattr(array, "dtype", None), "kind", "f") in "biu"
        return float(int(self) if is_integral else self)


class Sample:
    """The arguments of one call.

    Args:
        unlike_paddle: Why Paddle cannot be asked about it. The record's reference is.
        own_gradient: Why Paddle's gradient cannot be trusted. Finite differences are.
        has_kinks: Whether, by design, the gradient is not the derivative of the value.
        surrogate: For such a gradient where Paddle supplies none. From the sample's arrays and
            results, it makes a function of the arrays whose finite differences give the gradient.
    """

    def __init__(
        self, *args, unlike_paddle="", own_gradient="", has_kinks=False, surrogate=None, **kwargs
    ):
        self.args, self.kwargs = args, kwargs
        self.unlike_paddle, self.own_gradient = unlike_paddle, own_gradient
        self.has_kinks, self.surrogate = has_kinks or bool(surrogate), surrogate
        self.slots = [leaf for leaf in jax.tree.leaves(args) if isinstance(leaf, T)]

    def __repr__(self):
        return f"{self.args} {self.kwargs}"

    @property
    def is_smooth(self):
        """Whether finite differences apply: given values lie on kinks."""
        return not any(type(slot) is V for slot in self.slots) and not self.has_kinks

    @property
    def varies(self):
        """Whether any array has the dtype under test."""
        return any(type(slot) is not Fixed for slot in self.slots)

    def arrays(self, dtype, seed=0):
        return [slot.make(dtype, 10 * seed + i) for i, slot in enumerate(self.slots)]

    def bind(self, function):
        """`function` of the sample's arrays alone."""

        def of_arrays(*arrays):
            queue = iter(arrays)
            args = jax.tree.map(lambda a: next(queue) if isinstance(a, T) else a, self.args)
            args = [a.beside(arrays[0]) if isinstance(a, Coefficient) else a for a in args]
            return function(*args, **self.kwargs)

        return of_arrays


VALUE, GRADIENT, FINITE_DIFFERENCES = QUANTITIES = ("value", "gradient", "finite differences")
SINGLE, DOUBLE = ("float32",), ("float64",)


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """An exception: a factor on the usual tolerance, for one quantity and the dtypes named.

    The dtype is that of the arrays compared, and for complex numbers that of their parts.
    """

    factor: float
    quantity: str
    dtypes: tuple[str, ...]
    reason: str


@dataclasses.dataclass
class Record:
    """What is known about an op.

    Attributes:
        dtypes: All that it takes. It must refuse any other with a TypeError.
        samples: The first is typical, and goes through more tests than the others.
        reference: The op in NumPy, needed where Paddle has no kernel or is wrong.
        errors: Bad calls, each with its exception and a part of its message.
        in_paddle: Makes the call on `paddle._C_ops`, given first, where that takes other forms.
        tolerances: Exceptions to the usual one.
        own_gradient: As for a sample, but for all of them.
        own_complex_gradient: Likewise, for complex numbers alone.
        differentiated: The inexact results that Paddle differentiates.
        own_dtypes: Dtypes in which Paddle's kernel is wrong, each with the fault.
        up_to_sign: Whether vectors in the results have a free sign, so that moduli are compared.
        constrain: Maps any array into the op's domain, for finite differences.
        sized: Whether the op needs `size=` once its arrays are traced, or how to find it in the
            exact results, if it is not the length of the first.
        order: How many times it can be differentiated, if not twice or more.
        is_random: Whether only shapes and dtypes are compared; `test_random.py` has the rest.
        eager_dtype: For the test with 32 bits, if the first sample overflows in the main dtype.
    """

    op: Callable
    dtypes: tuple[str, ...]
    samples: list[Sample]
    reference: Callable | None = None
    errors: list[tuple[Sample, type[Exception], str]] = dataclasses.field(default_factory=list)
    in_paddle: Callable | None = None
    tolerances: tuple[Tolerance, ...] = ()
    own_gradient: str = ""
    own_complex_gradient: str = ""
    differentiated: tuple[int, ...] | None = None
    own_dtypes: dict[str, str] = dataclasses.field(default_factory=dict)
    up_to_sign: bool = False
    constrain: Callable = lambda x: x
    sized: bool | Callable = False
    order: int = 2
    is_random: bool = False
    eager_dtype: str = ""

    @property
    def name(self):
        return self.op.__name__

    @property
    def main_dtype(self):
        return next(d for d in ("float64", "complex128", "int32", "bool") if d in self.dtypes)

    @property
    def narrow_dtype(self):
        """For eager calls with 64-bit types off."""
        return self.eager_dtype or ("float32" if self.main_dtype == "float64" else self.main_dtype)

    def loosely(self, quantity, dtype):
        """The factor on the usual tolerance."""
        name = jnp.finfo(dtype).dtype.name if is_inexact(dtype) else None
        factors = [t.factor for t in self.tolerances if t.quantity == quantity and name in t.dtypes]
        return max(factors, default=1)

    def assert_close(self, quantity, actual, expected, context="", loosely=1):
        """`support.assert_close`, with this op's exceptions."""
        for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
            factor = loosely * self.loosely(quantity, np.asarray(ours).dtype)
            assert_close(ours, theirs, f"{quantity}: {context}", factor)

    def traceable(self, sample, arrays):
        """The sample as a function of arrays like these, which may be traced."""
        if not self.sized:
            return sample.bind(self.op)
        results = sample.bind(self.op)(*arrays)
        if callable(self.sized):
            return sample.bind(functools.partial(self.op, size=self.sized(results)))
        out = jax.tree.leaves(results)[0]
        axis = inspect.signature(self.op).bind(*sample.args).arguments.get("axis")
        size = out.shape[next(iter(np.ravel([] if axis is None else axis)), 0)]
        return sample.bind(functools.partial(self.op, size=size))


def real_part(x):
    return x.real.copy() if x.dtype.kind == "c" else x


def bad(message, *args, error=ValueError, **kwargs):
    """An entry of `Record.errors`."""
    return Sample(*args, **kwargs), error, message


def with_positive_axes(name, *positions):
    """An `in_paddle` for a kernel that relies on Python to count its axes from the front."""

    def call(paddle, *args):
        args = [a % args[0].ndim if i in positions else a for i, a in enumerate(args)]
        return getattr(paddle._C_ops, name)(*args)

    return call


def in_numpy(function):
    """A reference that computes in double precision, and rounds as an op of floats does."""

    def reference(*args):
        dtype = args[0].dtype if is_inexact(args[0].dtype) else "float32"
        results = function(
            *(
                widest(x + 0.0 if x.dtype.kind in "biu" else x) if isinstance(x, np.ndarray) else x
                for x in args
            )
        )
        return jax.tree.map(lambda x: np.asarray(x).astype(dtype), results)

    return reference


def unary(*attributes, within=None):
    return [Sample(S(*shape, within=within), *attributes) for shape in [(2, 3), (), (0, 3)]]


def binary(*attributes, x=None, y=None):
    shapes = [((2, 1, 3), (4, 1)), ((), (5,)), ((0, 3), (3,))]
    return [Sample(S(*a, within=x), S(*b, within=y), *attributes) for a, b in shapes]


KEY = jax.random.key(5)
WRONG = "it disagrees with finite differences"
NO_DOUBLE = {"float64": "it has only single precision"}
SINGLE_PRECISION = dict.fromkeys(COMPLEXES, "its complex exp has single precision")
NO_BROADCAST = [bad("x and y: expected shapes that broadcast, received [2] and [3]", S(2), S(3))]
UNARY = [Sample(T(2, 3)), Sample(T()), Sample(T(0, 3)), Sample(T(2, 1, 2, 1, 1, 2, 1, 3))]
BINARY = [
    Sample(T(2, 3), T(2, 3)),
    Sample(T(2, 1, 3), T(4, 1)),
    Sample(T(), T(5)),
    Sample(T(), T()),
    Sample(T(0, 3), T(3)),
]
