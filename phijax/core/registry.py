"""What is known about each op, for the model runtime, the command line and the docs."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from phijax.core.parameters import Float, Floats, Int, Ints, Traced
from phijax.core.randomness import Draws

LayoutRule = Literal["pointwise", "data_format", "axis", "shape"]
Function = Callable[..., Any]
Overloads = dict[type, Function | None]
"""What runs in an op's place when an argument has another storage than a dense array's.

It gets the op, and then the arguments. None says that the op's own definition takes that storage.
"""

_ATTRIBUTE = "__phijax_record__"


class Parameter(NamedTuple):
    """One parameter of an op.

    Attributes:
        default: None where it is `required`.
        is_extension: Whether it is keyword-only, and so not Phi's.
        takes_ints: Whether it is an `Int` or `Ints`.
        takes_floats: Whether it is a `Float` or `Floats`.
        takes_list: Whether it is a list of arrays.
    """

    name: str
    required: bool
    default: Any
    is_extension: bool
    takes_ints: bool
    takes_floats: bool
    takes_list: bool


class Result(NamedTuple):
    """One field of an op's named tuple, or `out` for its only result."""

    name: str
    is_list: bool


@dataclasses.dataclass(eq=False)
class OpRecord:
    """One op. Its annotations are resolved on first use, which keeps the import quick.

    Attributes:
        grad: Its gradient kernel, or None where JAX derives the gradient.
        draws: The rules of a random op, which accept arguments without their defaults.
        data_dependent: Whether the shape of a result may depend on the values of an operand.
            A string names the parameter that gives the size instead, if it is 0 or more.
        layout: What holds when NCHW images are transposed to NHWC, in a call that draws nothing.
            `"pointwise"`: all array operands broadcast, and each element is computed alike.
            `"data_format"`: with the first operand transposed and `data_format="NHWC"`, each
            result of rank 4 is transposed. For `prelu`, that excludes the mode `"element"`.
            `"axis"`: likewise, with `axis` renumbered.
            `"shape"`: the op reads nothing but the shape.
        untraced: Whether it takes abstract arrays.
        overloads: By storage, such as `SelectedRows`. `phijax.sparse` adds those of its tensors.
    """

    definition: Function
    _: dataclasses.KW_ONLY
    grad: Function | None = None
    draws: Draws | None = None
    data_dependent: bool | str = False
    layout: LayoutRule | None = None
    overloads: Overloads = dataclasses.field(default_factory=dict)
    untraced: bool = False

    def __post_init__(self) -> None:
        self.name = self.definition.__name__
        self.draws = self.draws and self.draws.with_defaults_of(self.definition)

    def __repr__(self) -> str:
        return f"OpRecord({self.name})"

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.definition, include_extras=True)

    @functools.cached_property
    def parameters(self) -> dict[str, Parameter]:
        return {
            name: Parameter(
                name,
                required=p.default is p.empty,
                default=None if p.default is p.empty else p.default,
                is_extension=p.kind is p.KEYWORD_ONLY,
                takes_ints=self._hints.get(name) in (Int, Int | None, Ints, Ints | None),
                takes_floats=self._hints.get(name) in (Float, Float | None, Floats, Floats | None),
                takes_list=_is_list_of_arrays(self._hints.get(name)),
            )
            for name, p in inspect.signature(self.definition).parameters.items()
        }

    @functools.cached_property
    def coefficients(self) -> frozenset[str]:
        """The parameters that refuse a fraction beside integers."""
        return frozenset(name for name, hint in self._hints.items() if _is_exact(hint))

    @functools.cached_property
    def integer_lists(self) -> frozenset[str]:
        """The parameters that take several integers."""
        return frozenset(name for name, hint in self._hints.items() if hint in (Ints, Ints | None))

    @functools.cached_property
    def results(self) -> tuple[Result, ...]:
        hint = self._hints.get("return")
        fields = typing.get_type_hints(hint) if hasattr(hint, "_fields") else {"out": hint}
        return tuple(Result(name, _is_list_of_arrays(field)) for name, field in fields.items())


def register(function: Function, record: OpRecord) -> None:
    """The function holds its record, so that no name clashes and a user's op can be collected."""
    setattr(function, _ATTRIBUTE, record)


def is_op(x: object) -> bool:
    return hasattr(x, _ATTRIBUTE)


def record_of(function: Function) -> OpRecord:
    """The record of a function that was declared with `op`, `elementwise` or `host_op`."""
    record: OpRecord | None = getattr(function, _ATTRIBUTE, None)
    if record is None:
        raise TypeError(f"expected a function declared with op or host_op, received {function!r}")
    return record


def overload_for(overloads: Overloads, arguments: Sequence[Any]) -> Function | None:
    return next((overloads[type(x)] for x in arguments if type(x) in overloads), None)


def _is_list_of_arrays(hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (list, tuple, Sequence):
        return not {int, float}.intersection(arguments)
    return any(map(_is_list_of_arrays, arguments))


def _is_exact(hint: Any) -> bool:
    return hint.is_exact if isinstance(hint, Traced) else any(map(_is_exact, typing.get_args(hint)))
