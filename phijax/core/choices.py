"""The log in which each call notes the variant that it gets, for `lowering.explain`."""

import dataclasses
from typing import Literal, NamedTuple

import jax

from phijax.core.tuned_call import Call
from phijax.core.variants import UNWRITTEN, Family

Verdict = tuple[Family | Literal["xla"], str]
"""What runs, and why."""

NONE_APPLIES = "no variant was measured faster"


class Choice(NamedTuple):
    """What one call runs as: the plain definition, `"xla"`, or a family of variants."""

    call: str
    variant: Family | Literal["xla"]
    reason: str

    def __str__(self) -> str:
        return f"{self.call}: {self.variant} ({self.reason})"


@dataclasses.dataclass(eq=False)
class Log:
    """`refusals` says why the native variant of a call does not run."""

    platform: str
    choices: list[Choice] = dataclasses.field(default_factory=list)
    refusals: dict[str, str] = dataclasses.field(default_factory=dict)


# Each log is a new cache key for jit, so every op is traced again and reports to it.
log_context = jax.make_user_context(None)


def report(call: Call, by_platform: dict[str, Verdict]) -> None:
    """Notes a choice. `"default"` stands for the platforms that are not named."""
    if log := log_context.value:
        name = call.describe()
        variant, reason = by_platform.get(log.platform, by_platform["default"])
        if variant != "native" and (refusal := log.refusals.get(name)):
            reason = refusal if reason == NONE_APPLIES else f"{refusal}; {reason}"
        log.choices.append(Choice(name, variant, reason))


def is_explaining(platform: str) -> bool:
    return (log := log_context.value) is not None and log.platform == platform


def report_node(call: str, reason: str) -> None:
    """Notes a node of a model that is left to XLA."""
    log_context.value.choices.append(Choice(call, "xla", reason))


def report_fallback(call: Call, reason: str, *, is_native: bool) -> None:
    """Notes that an opaque variant gives way. A native one's successor reports for itself."""
    if not (log := log_context.value):
        return
    name = call.describe()
    if not is_native:
        log.choices = [
            Choice(name, "xla", reason) if x.call == name and x.variant != "xla" else x
            for x in log.choices
        ]
    elif log.platform == "cpu" and reason != UNWRITTEN:
        log.refusals[name] = f"no native variant: {reason}"
