"""Phi's gradient kernels, each callable by itself.

For complex numbers they follow Paddle's convention, the conjugate of `jax.grad`'s.
"""

import typing

from phijax.core import exports as _exports
from phijax.core import suggestions as _suggestions
from phijax.core.tracebacks import with_short_tracebacks as _with_short_tracebacks

__all__ = [
    "abs_double_grad",
    "abs_grad",
    "angle_grad",
    "as_real_grad",
    "atan2_grad",
    "bce_loss_grad",
    "complex_grad",
    "conv2d_grad",
    "cos_grad",
    "cumsum_grad",
    "divide_grad",
    "elementwise_pow_grad",
    "embedding_sparse_grad",
    "expand_as_grad",
    "expand_grad",
    "gather_grad",
    "gelu_grad",
    "imag_grad",
    "log_softmax_grad",
    "p_norm_grad",
    "pad3d_grad",
    "pad_grad",
    "pow_grad",
    "real_grad",
    "relu_grad",
    "remainder_grad",
    "send_u_recv_grad",
    "send_ue_recv_grad",
    "sin_grad",
    "softmax_grad",
]

if typing.TYPE_CHECKING:  # What editors and type checkers see.
    from phijax.grad.activation import gelu_grad, log_softmax_grad, relu_grad, softmax_grad
    from phijax.grad.arithmetic import divide_grad, remainder_grad
    from phijax.grad.complex import (
        abs_double_grad,
        abs_grad,
        angle_grad,
        as_real_grad,
        complex_grad,
        imag_grad,
        real_grad,
    )
    from phijax.grad.convolution import conv2d_grad
    from phijax.grad.embedding import embedding_sparse_grad
    from phijax.grad.expand import expand_as_grad, expand_grad
    from phijax.grad.gathering import gather_grad
    from phijax.grad.losses import bce_loss_grad
    from phijax.grad.messages import send_u_recv_grad, send_ue_recv_grad
    from phijax.grad.norms import p_norm_grad
    from phijax.grad.pad import pad3d_grad, pad_grad
    from phijax.grad.powers import elementwise_pow_grad, pow_grad
    from phijax.grad.scans import cumsum_grad
    from phijax.grad.trigonometric import atan2_grad, cos_grad, sin_grad
else:

    @_with_short_tracebacks
    def __getattr__(name):
        for module in _exports.modules_of(__name__) if name in __all__ else ():
            if hasattr(module, name):
                return globals().setdefault(name, getattr(module, name))
        raise _suggestions.no_such_op(__name__, name, __all__)

    def __dir__():
        return sorted({*__all__, *globals()})
