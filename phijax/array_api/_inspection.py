"""What the namespace tells of its devices and dtypes."""

from typing import Any

import jax.numpy as jnp


class __array_namespace_info__:
    """JAX's own answers, in the forms of the standard."""

    def __init__(self) -> None:
        self._jax = jnp.__array_namespace_info__()

    def capabilities(self) -> dict[str, Any]:
        """Shapes that depend on values are denied, since they work only outside `jax.jit`."""
        return dict(self._jax.capabilities())

    def default_device(self) -> Any:
        """None, which stands for wherever JAX puts an array that has no device of its own."""
        return self._jax.default_device()

    def devices(self) -> tuple[Any, ...]:
        return tuple(self._jax.devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        return dict(self._jax.default_dtypes(device=device))

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        """Those with 64 bits are among them only while JAX has them switched on."""
        return dict(self._jax.dtypes(device=device, kind=kind))
