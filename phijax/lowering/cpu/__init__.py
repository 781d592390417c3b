"""Plain JAX, arranged so that XLA's CPU back end vectorises it. Importing registers the variants."""

from phijax.lowering.cpu import complex, pad, sums  # noqa: F401
