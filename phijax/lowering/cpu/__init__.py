"""Plain JAX, arranged so that XLA's CPU back end vectorises it. Importing registers it."""

from phijax.lowering.cpu import complex, pad, selected_rows, sums  # noqa: F401
