"""Phi's forward ops. `phijax` exports each of them too.

Each module lists its ops in `__all__`, and is imported when one of them is first asked for.
"""

import importlib
import typing

from phijax.core import exports as _exports
from phijax.core import registry as _registry
from phijax.core import suggestions as _suggestions
from phijax.core.tracebacks import with_short_tracebacks as _with_short_tracebacks

# In the order in which they are searched for a name: those that most programs need come first.
_FAMILIES = (
    "elementwise",
    "manipulation",
    "activation",
    "reduction",
    "creation",
    "nn",
    "linalg",
    "randomness",
    "loss",
    "selected_rows",
    "optimizer",
    "attention",
    "fused",
    "experts",
    "fft",
    "detection",
    "quantization",
    "graph",
)


def public_ops() -> dict[str, _registry.OpRecord]:
    """The record of each exported op, in the order of the names."""
    ops = importlib.import_module(__name__)
    return {name: _registry.record_of(getattr(ops, name)) for name in ops.__all__}


if typing.TYPE_CHECKING:  # What editors and type checkers see.
    from phijax.ops.activation.piecewise import *
    from phijax.ops.activation.smooth import *
    from phijax.ops.activation.softmax import *
    from phijax.ops.attention.decoding import *
    from phijax.ops.attention.flash import *
    from phijax.ops.attention.memory_efficient import *
    from phijax.ops.attention.padded import *
    from phijax.ops.attention.paged import *
    from phijax.ops.attention.self_attention import *
    from phijax.ops.attention.sparse import *
    from phijax.ops.attention.transformer import *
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
    from phijax.ops.experts.permuting import *
    from phijax.ops.experts.products import *
    from phijax.ops.experts.routing import *
    from phijax.ops.fft.frames import *
    from phijax.ops.fft.transforms import *
    from phijax.ops.fused.checking import *
    from phijax.ops.fused.convolution import *
    from phijax.ops.fused.layers import *
    from phijax.ops.fused.norms import *
    from phijax.ops.fused.residual import *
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
    from phijax.ops.manipulation.assigning import *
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
    from phijax.ops.optimizer.lars import *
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
    from phijax.ops.selected_rows.rows import *
else:

    @_with_short_tracebacks
    def __getattr__(name):
        if name in _FAMILIES:
            return importlib.import_module(f"{__name__}.{name}")
        if name == "__all__":
            return globals().setdefault(name, sorted(x for m in _modules() for x in m.__all__))
        if op := _find(name):
            return op
        known = () if name.startswith("_") else __getattr__("__all__")
        raise _suggestions.no_such_op(__name__, name, known)

    def __dir__():
        return sorted({*__getattr__("__all__"), *globals()})

    def _find(name):
        for module in () if name.startswith("_") else _modules():
            globals().update({op: getattr(module, op) for op in module.__all__})
            if name in module.__all__:
                return getattr(module, name)
        return None

    def _modules():
        modules = (x for name in _FAMILIES for x in _exports.modules_of(f"{__name__}.{name}"))
        return (module for module in modules if hasattr(module, "__all__"))
