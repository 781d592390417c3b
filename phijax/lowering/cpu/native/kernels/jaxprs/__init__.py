"""Plans the launches of any jaxpr whose primitives have general kernels."""
