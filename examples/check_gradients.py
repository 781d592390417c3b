"""Checks a function made of phijax ops against finite differences, with chex."""

import chex
import jax

import phijax as px

jax.config.update("jax_enable_x64", True)  # Finite differences need the digits.


@jax.jit
def framed_modulus(real: jax.Array, imag: jax.Array) -> jax.Array:
    return px.abs(px.pad(px.complex(real, imag), [1, 1, 2, 0], mode="reflect"))


real = jax.random.normal(jax.random.key(0), (3, 4))
imag = jax.random.normal(jax.random.key(1), (4,))
chex.assert_shape(framed_modulus(real, imag), (5, 6))
chex.assert_numerical_grads(framed_modulus, (real, imag), order=2)
print("First and second derivatives agree with finite differences, forward and reverse.")

# A gradient kernel can be called by itself. It follows Paddle's convention for complex numbers.
z = px.complex(3.0, 4.0)
print(f"abs_grad: {px.grad.abs_grad(z, 1.0):.1f}, jax.grad: {jax.grad(px.abs)(z):.1f}")
