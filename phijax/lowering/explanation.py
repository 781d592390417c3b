"""Shows which variant each call gets, and why."""

from collections.abc import Callable
from typing import Any, Literal

import jax

from phijax.core.variants.choices import Choice, Log, log_context

Platform = Literal["cpu", "cuda"]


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
    log = Log(platform or jax.export.default_export_platform())
    with log_context(log):
        jax.jit(function).trace(*args).lower(lowering_platforms=(log.platform,))
    return list(log.choices.values())
