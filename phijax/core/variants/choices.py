"""The log in which each call notes the variant that it gets, for `lowering.explain`."""

import dataclasses
from typing import Literal, NamedTuple

import jax

from phijax.core.variants.call import Call
from phijax.core.variants.registry import Family

Verdict = tuple[Family | Literal["xla"], str]
"""What runs, and why."""


class Choice(NamedTuple):
    """What one call runs as: the plain definition, `"xla"`, or a family of variants."""

    call: str
    variant: Family | Literal["xla"]
    reason: str

    def __str__(self) -> str:
        return f"{self.call}: {self.variant} ({self.reason})"


@dataclasses.dataclass(eq=False)
class Log:
    platform: str
    choices: dict[str, Choice] = dataclasses.field(default_factory=dict)


# Each log is a new cache key for jit, so every op is traced again and reports to it.
log_context = jax.make_user_context(None)


def report(call: Call, by_platform: dict[str, Verdict]) -> None:
    """Notes a choice. `"default"` stands for the platforms that are not named."""
    if log := log_context.value:
        name, verdict = call.describe(), by_platform.get(log.platform, by_platform["default"])
        log.choices.setdefault(name, Choice(name, *verdict))


def report_fallback(call: Call, reason: str) -> None:
    """Notes that a transformation has replaced an opaque variant by its definition."""
    if log := log_context.value:
        name = call.describe()
        if name in log.choices and log.choices[name].variant != "xla":
            log.choices[name] = Choice(name, "xla", reason)
