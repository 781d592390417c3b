"""Faster equivalents of the ops' plain definitions, and the choice among them."""

from phijax.lowering import cpu, cuda  # noqa: F401 - importing them registers their variants
from phijax.lowering.choices import Choice, explain
from phijax.lowering.dispatch import current, tuned, use

__all__ = ["Choice", "current", "explain", "tuned", "use"]
