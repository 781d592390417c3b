"""The modes, and the family of variants that each tries on a platform."""

import contextlib
from collections.abc import Iterator

from phijax.core.eager_kernel import launches_eagerly
from phijax.core.launcher import Launcher
from phijax.core.mode import Mode, check_mode, mode_context
from phijax.core.tuned_call import Call
from phijax.core.variants import Family, is_preferred, selects
from phijax.lowering.backends import backend_for
from phijax.lowering.gpu.measured import fastest_on_gpu


@contextlib.contextmanager
def use(mode: Mode) -> Iterator[None]:
    """Chooses what the ops that are traced within run as. `PHIJAX_LOWERING` sets the default.

    Args:
        mode: `"auto"`, the variant measured fastest on the platform; `"xla"`, the plain
            definitions, with no native kernel; `"pallas"`, Pallas kernels on CUDA wherever they
            apply; `"interpret"`, those kernels in the interpreter, on any machine.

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


@selects("pallas", module="phijax.lowering.gpu.pallas")
def _pallas(call: Call, mode: str, platform: str) -> str | None:
    if mode == "interpret" or (mode, platform) == ("pallas", "cuda"):
        return f"the mode is {mode}"
    return _measured("pallas", call, mode, platform)


@selects("cuda", module="phijax.lowering.gpu.cuda")
def _cuda(call: Call, mode: str, platform: str) -> str | None:
    if mode == "cuda":  # Not a mode of `use`: tests and benchmarks try these variants with it.
        return "it is being measured"
    if platform == "cuda" and mode in ("auto", "pallas") and is_preferred(call, "cuda"):
        return "cuDNN has a fused kernel"
    return _measured("cuda", call, mode, platform)


@selects("native", module="phijax.lowering.cpu.native.kernels")
@selects("cpu", module="phijax.lowering.cpu.xla")
def _cpu(call: Call, mode: str, platform: str) -> str | None:
    return "measured faster on CPU" if platform == "cpu" and mode in ("auto", "pallas") else None


@launches_eagerly
def _launcher() -> Launcher | None:
    return backend_for("cpu").launcher(is_shared=True)


def _measured(family: Family, call: Call, mode: str, platform: str) -> str | None:
    is_fastest = (mode, platform) == ("auto", "cuda") and fastest_on_gpu(call) == family
    return "measured faster on this card" if is_fastest else None
