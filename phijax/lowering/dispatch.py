"""The one place that chooses between a definition and its variants."""

import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec

import jax
from jax import Array, lax

from phijax.core.mode import Mode, check_mode, mode_context
from phijax.lowering.call import Call, split_call
from phijax.lowering.choices import Choice, report
from phijax.lowering.measured import fastest_on_gpu
from phijax.lowering.opaque import call_opaque, on_one_device
from phijax.lowering.variants import VARIANTS, Declined, Family, require

P = ParamSpec("P")


@contextlib.contextmanager
def use(mode: Mode) -> Iterator[None]:
    """Chooses what the ops that are traced within run as. `PHIJAX_LOWERING` sets the default.

    Args:
        mode: `"auto"`, the variant measured fastest on the platform; `"xla"`, the plain
            definitions; `"pallas"`, Pallas kernels on CUDA wherever they apply; `"interpret"`,
            those kernels in the interpreter, on any machine.

    Example:
        >>> with px.lowering.use("xla"):
        ...     px.lowering.current()
        'xla'
    """
    with mode_context(check_mode("lowering.use", mode)):
        yield


def current() -> Mode:
    """The mode in force."""
    mode: Mode = mode_context.value
    return mode


def tuned(definition: Callable[P, Array]) -> Callable[P, Array]:
    """Lets the variants registered under a function's name stand in for it."""
    signature = inspect.signature(definition)

    @functools.wraps(definition)
    def dispatch(*args: P.args, **kwargs: P.kwargs) -> Array:
        call, arrays = split_call(definition, signature.bind(*args, **kwargs).args)
        choices, branches = {}, {}
        for platform in ["default"] if current() == "interpret" else ["cpu", "cuda", "default"]:
            choices[platform], branch = _choose(call, arrays, platform)
            if branch:
                branches[platform] = branch
        report(call, choices)
        default = branches.pop("default", call.plain)
        if not branches:
            return default(*arrays)
        result: Array = lax.platform_dependent(*arrays, default=default, **branches)
        return result

    return dispatch


def _choose(
    call: Call, arrays: Sequence[Array], platform: str
) -> tuple[Choice, Callable[..., Array] | None]:
    """The variant that takes the call; None stands for the definition."""
    sizes = [size for x in (*call.operands, call.result) for size in x.shape]
    if any(map(jax.export.is_symbolic_dim, sizes)) or 0 in sizes:
        return Choice(call.describe(), "xla", "a size is symbolic or 0"), None
    family, reason = _candidate(call, platform)
    if family is None:
        return Choice(call.describe(), "xla", reason), None
    try:
        return Choice(call.describe(), family, reason), _prepare(call, arrays, family)
    except Declined as refusal:
        return Choice(call.describe(), "xla", f"no {family} variant: {refusal}"), None


def _candidate(call: Call, platform: str) -> tuple[Family | None, str]:
    mode: Any = current()
    if mode == "xla":
        return None, "the mode is xla"
    if mode == "interpret" or (mode, platform) == ("pallas", "cuda"):
        return "pallas", f"the mode is {mode}"
    if mode == "cuda":  # Not a mode of `use`: tests and benchmarks try these variants with it.
        return "cuda", "it is being measured"
    if platform == "cpu":
        return "cpu", "measured faster on CPU"
    if platform == "cuda" and (family := fastest_on_gpu(call)):
        return family, "measured faster on this card"
    return None, "no variant was measured faster"


def _prepare(call: Call, arrays: Sequence[Array], family: Family) -> Callable[..., Array]:
    """Traces the variant once, which is its chance to decline."""
    if family == "pallas":
        importlib.import_module("phijax.lowering.pallas")  # slow to import, and rarely needed
    require(family in VARIANTS[call.name], "none is written")
    function, is_opaque = VARIANTS[call.name][family]
    branch = call.through(function)
    if not is_opaque:
        jax.eval_shape(branch, *arrays)
        return branch
    with on_one_device():
        jax.eval_shape(branch, *call.operands)
    return functools.partial(call_opaque, call, branch)
