"""Plain JAX, arranged so that XLA's CPU back end vectorises it. Importing registers it."""

from phijax.lowering.cpu import (  # noqa: F401
    complex,
    convolution,
    functions,
    pad,
    parts,
    regions,
    scans,
    selected_rows,
    sorting,
    sums,
)
