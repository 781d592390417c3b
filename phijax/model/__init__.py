"""Paddle's model files as JAX functions: `formats` reads a graph, and `runtime` runs it."""

from phijax.model.errors import ModelError
from phijax.model.io.pickles import load_params
from phijax.model.ir import TensorSpec
from phijax.model.model import Model, load

__all__ = ["Model", "ModelError", "TensorSpec", "load", "load_params"]
