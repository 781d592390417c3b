"""Shows which variant each call gets, and why."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax

from phijax.lowering.call import Call
from phijax.lowering.variants import Family

Platform = Literal["cpu", "cuda"]


class Choice(NamedTuple):
    """What one call runs as: the plain definition, `"xla"`, or a family of variants."""

    call: str
    variant: Family | Literal["xla"]
    reason: str

    def __str__(self) -> str:
        return f"{self.call}: {self.variant} ({self.reason})"


@dataclasses.dataclass(eq=False)
class _Log:
    platform: str
    choices: dict[str, Choice] = dataclasses.field(default_factory=dict)


# Each log is a new cache key for jit, so every op is traced again and reports to it.
_log = jax.make_user_context(None)


def explain(
    function: Callable[..., Any], *args: Any, platform: Platform | None = None
) -> list[Choice]:
    """Lists the choices that `function(*args)` gets in the current mode, without running it.

    An op that has nothing but its plain definition is not listed.

    Args:
        function: Anything that `jax.jit` takes.
        args: Arrays, or `jax.ShapeDtypeStruct`s.
        platform: Where it would run, which need not be present. The default is JAX's.

    Example:
        >>> with px.lowering.use("pallas"):
        ...     print(*px.lowering.explain(px.abs, jnp.ones(4096), platform="cuda"))
        abs(float32[4096]): pallas (the mode is pallas)
    """
    log = _Log(platform or jax.export.default_export_platform())
    with _log(log):
        jax.jit(function).trace(*args).lower(lowering_platforms=(log.platform,))
    return list(log.choices.values())


def report(call: Call, by_platform: dict[str, Choice]) -> None:
    """Tells `explain` of a choice. `"default"` stands for the platforms that are not named."""
    if log := _log.value:
        log.choices.setdefault(
            call.describe(), by_platform.get(log.platform, by_platform["default"])
        )


def report_fallback(call: Call, reason: str) -> None:
    """Tells `explain` that a transformation has replaced an opaque variant by its definition."""
    log, name = _log.value, call.describe()
    if log and name in log.choices and log.choices[name].variant != "xla":
        log.choices[name] = Choice(name, "xla", reason)
