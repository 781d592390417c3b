"""Paddle Inference's Python API on phijax: `from phijax import inference`."""

from phijax.core.version import VERSION
from phijax.inference.config import Config
from phijax.inference.enums import DataType, PlaceType, PrecisionType, get_num_bytes_of_data_type
from phijax.inference.installation import install
from phijax.inference.predictor import Predictor, PredictorPool, create_predictor
from phijax.inference.stand_in import PADDLE_VERSION as _PADDLE_VERSION
from phijax.inference.tensor import Tensor

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
    "install",
]


def get_version() -> str:
    """In Paddle's form. Clients test its first line, so that names the API which this follows."""
    return f"version: {_PADDLE_VERSION}\ncommit: phijax-{VERSION}\nbranch: phijax\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as in a build of Paddle without TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version
