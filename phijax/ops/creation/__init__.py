"""New arrays. A `place` is a JAX device or sharding, or a name such as `"cpu"` or `"gpu:0"`."""
