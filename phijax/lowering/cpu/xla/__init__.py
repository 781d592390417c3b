"""Plain JAX, arranged so that XLA's CPU back end vectorises it. Importing registers it."""

from phijax.core.exports import modules_of

_MODULES = list(modules_of(__name__))
