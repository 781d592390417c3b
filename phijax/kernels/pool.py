"""The gradient of pooling, as a definition that variants may replace."""

from collections.abc import Sequence

import jax
from jax import Array

from phijax.core.axes import Axes
from phijax.core.variants.dispatch import tuned
from phijax.kernels.spans import Spans, pool


@tuned(result=lambda x, *_: x, batched=("x", "out_grad"))
def pool_grad(
    x: Array,
    out_grad: Array,
    axes: Axes,
    spans: Sequence[Spans],
    pooling_type: str,
    exclusive: bool,
) -> Array:
    _, pullback = jax.vjp(lambda x: pool(x, axes, spans, pooling_type, exclusive), x)
    x_grad: Array = pullback(out_grad)[0]
    return x_grad
