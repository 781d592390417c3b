"""`from_paddle`. What it needs imports Paddle, and so is imported on the first call."""

from typing import Any

from phijax.core.tracebacks import with_short_tracebacks
from phijax.model.model import Model


@with_short_tracebacks
def from_paddle(layer: Any, /, *inputs: Any, **named: Any) -> Model:
    """Captures a `paddle.nn.Layer`, for inference and for training. The layer stays as it is.

    In each mode, the model is compared with the layer, on the example and at other sizes. A mode
    that cannot be captured raises when it is called.

    Args:
        layer: Its weights are copied, under the keys of its `state_dict`.
        inputs: The arguments of its `forward`, by position or by name: example arrays or
            `paddle.static.InputSpec`s, which may be within lists, tuples, dicts and objects. The
            first size of an example is left free if the layer allows. Numbers, text and None are
            fixed.

    Raises:
        ModelError: If neither mode can be captured, with the reasons.
    """
    from phijax.model.formats.live.release import check_release

    check_release()
    from phijax.model.capture_modes import capture

    return capture(layer, inputs, named)
