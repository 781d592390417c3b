"""Plain JAX, arranged so that XLA's CPU back end vectorises it. Importing registers it."""

from phijax.lowering.cpu import complex, functions, pad, scans, selected_rows, sorting, sums  # noqa: F401
