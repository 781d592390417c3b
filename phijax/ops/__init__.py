"""Phi's forward ops. `phijax` exports each of them too."""

import inspect
from typing import TYPE_CHECKING

from phijax.core import registry as _registry
from phijax.ops.activation.piecewise import *
from phijax.ops.activation.smooth import *
from phijax.ops.activation.softmax import *
from phijax.ops.attention.decoding import *
from phijax.ops.attention.flash import *
from phijax.ops.attention.memory_efficient import *
from phijax.ops.attention.sparse import *
from phijax.ops.attention.varlen import *
from phijax.ops.creation.filled import *
from phijax.ops.creation.patterns import *
from phijax.ops.creation.ranges import *
from phijax.ops.detection.boxes import *
from phijax.ops.detection.proposals import *
from phijax.ops.detection.regions import *
from phijax.ops.detection.suppression import *
from phijax.ops.detection.warping import *
from phijax.ops.detection.yolo import *
from phijax.ops.elementwise.arithmetic import *
from phijax.ops.elementwise.bitwise import *
from phijax.ops.elementwise.comparison import *
from phijax.ops.elementwise.complex import *
from phijax.ops.elementwise.extrema import *
from phijax.ops.elementwise.powers import *
from phijax.ops.elementwise.rounding import *
from phijax.ops.elementwise.special import *
from phijax.ops.elementwise.trigonometric import *
from phijax.ops.fft.frames import *
from phijax.ops.fft.transforms import *
from phijax.ops.fused.checking import *
from phijax.ops.fused.layers import *
from phijax.ops.fused.norms import *
from phijax.ops.fused.rotary import *
from phijax.ops.graph.messages import *
from phijax.ops.graph.reindexing import *
from phijax.ops.graph.sampling import *
from phijax.ops.linalg.factorisations import *
from phijax.ops.linalg.norms import *
from phijax.ops.linalg.products import *
from phijax.ops.linalg.solving import *
from phijax.ops.linalg.spectral import *
from phijax.ops.loss.alignment import *
from phijax.ops.loss.classification import *
from phijax.ops.loss.decoding import *
from phijax.ops.loss.metrics import *
from phijax.ops.loss.pointwise import *
from phijax.ops.manipulation.casting import *
from phijax.ops.manipulation.diagonals import *
from phijax.ops.manipulation.expand import *
from phijax.ops.manipulation.gathering import *
from phijax.ops.manipulation.joining import *
from phijax.ops.manipulation.masking import *
from phijax.ops.manipulation.pad import *
from phijax.ops.manipulation.reshaping import *
from phijax.ops.manipulation.scattering import *
from phijax.ops.manipulation.shape import *
from phijax.ops.manipulation.slicing import *
from phijax.ops.manipulation.views import *
from phijax.ops.nn.convolution import *
from phijax.ops.nn.fractional import *
from phijax.ops.nn.layers import *
from phijax.ops.nn.normalisation import *
from phijax.ops.nn.pooling import *
from phijax.ops.nn.rearranging import *
from phijax.ops.nn.recurrent import *
from phijax.ops.nn.resizing import *
from phijax.ops.nn.sampling import *
from phijax.ops.optimizer.adam import *
from phijax.ops.optimizer.adam_variants import *
from phijax.ops.optimizer.adaptive import *
from phijax.ops.optimizer.averaging import *
from phijax.ops.optimizer.descent import *
from phijax.ops.optimizer.scaling import *
from phijax.ops.quantization.fake import *
from phijax.ops.quantization.linear import *
from phijax.ops.quantization.weights import *
from phijax.ops.randomness.continuous import *
from phijax.ops.randomness.discrete import *
from phijax.ops.reduction.counting import *
from phijax.ops.reduction.extrema import *
from phijax.ops.reduction.logic import *
from phijax.ops.reduction.scans import *
from phijax.ops.reduction.sorting import *
from phijax.ops.reduction.sums import *
from phijax.ops.reduction.unique import *
from phijax.ops.selected_rows import *

if not TYPE_CHECKING:  # Type checkers follow the star imports, but not a computed list.
    __all__ = sorted(name for name, value in globals().items() if inspect.isfunction(value))


def public_ops() -> dict[str, _registry.OpRecord]:
    """The record of each exported op, in the order of the names."""
    return {name: _registry.record_of(globals()[name]) for name in globals()["__all__"]}
