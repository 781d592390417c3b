"""Shows where ops run, and as what.

JAX_PLATFORMS=cpu or JAX_PLATFORMS=cuda picks the device, and PHIJAX_LOWERING the default mode.
"""

import jax
import jax.numpy as jnp

import phijax as px


@jax.jit
def framed_phase(z: jax.Array) -> jax.Array:
    return px.pad(px.angle(z), [1, 1, 1, 1], mode="circular")


z = jnp.full((256, 256), 1j)
print(f"Ran on {framed_phase(z).device} in the mode {px.lowering.current()}.")

for mode, platform in [("auto", "cpu"), ("xla", "cpu"), ("auto", "cuda"), ("pallas", "cuda")]:
    print(f"\n{mode} on {platform}:")
    with px.lowering.use(mode):
        for choice in px.lowering.explain(framed_phase, z, platform=platform):
            print(" ", choice)
