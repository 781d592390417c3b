"""The vocabulary of records."""

import dataclasses
from collections.abc import Callable

from tests.support import random_array


class T:
    """Stands for an array of the dtype under test. `adapt` turns it into the one that is meant."""

    def __init__(self, *shape, adapt=lambda x: x):
        self.shape, self.adapt = shape, adapt

    def __repr__(self):
        return f"T{list(self.shape)}"


class Sample:
    """The arguments of one call. `unlike_paddle` says why Paddle cannot be asked about it."""

    def __init__(self, *args, unlike_paddle="", **kwargs):
        self.args, self.kwargs, self.unlike_paddle = args, kwargs, unlike_paddle

    def __repr__(self):
        return f"{self.args} {self.kwargs}"

    def arrays(self, dtype, seed=0):
        slots = [argument for argument in self.args if isinstance(argument, T)]
        return [t.adapt(random_array(t.shape, dtype, 10 * seed + i)) for i, t in enumerate(slots)]

    def bind(self, function):
        """`function` of the sample's arrays alone."""

        def of_arrays(*arrays):
            queue = iter(arrays)
            return function(
                *(next(queue) if isinstance(a, T) else a for a in self.args), **self.kwargs
            )

        return of_arrays


@dataclasses.dataclass
class Record:
    """What is known about an op.

    Attributes:
        dtypes: All that it takes. It must refuse any other with a TypeError.
        reference: The op in NumPy.
        paddle_dtypes: Those of Paddle's CPU kernel.
        errors: Bad calls, each with its exception and a part of its message.
    """

    op: Callable
    dtypes: tuple[str, ...]
    reference: Callable
    samples: list[Sample]
    paddle_dtypes: tuple[str, ...] = ()
    errors: list[tuple[Sample, type[Exception], str]] = dataclasses.field(default_factory=list)

    @property
    def name(self):
        return self.op.__name__

    @property
    def main_dtype(self):
        return next(dtype for dtype in ("complex128", "float64", "int32") if dtype in self.dtypes)


def real_part(x):
    return x.real.copy() if x.dtype.kind == "c" else x


UNARY = [Sample(T(2, 3)), Sample(T()), Sample(T(0, 3)), Sample(T(2, 1, 2, 1, 1, 2, 1, 3))]
BINARY = [
    Sample(T(2, 3), T(2, 3)),
    Sample(T(2, 1, 3), T(4, 1)),
    Sample(T(), T(5)),
    Sample(T(), T()),
    Sample(T(0, 3), T(3)),
]
