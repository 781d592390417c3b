"""Refuses a Paddle that lacks the internals which the other modules here import."""

import paddle

_OLDEST = 3, 3


def check_release() -> None:
    release = tuple(map(int, paddle.__version__.split(".")[:2]))
    if (0, 0) < release < _OLDEST:  # A build from source is 0.0.0.
        raise ImportError(
            f"from_paddle needs Paddle 3.3 or newer, and this is {paddle.__version__}: upgrade it, "
            "or export the layer with paddle.jit.save and open that with phijax.load"
        )
