"""A cache of keys or values in blocks, which a table lends to the sequences."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from phijax.core.compat import stop_gradient
from phijax.core.dtypes import FLOATING, NumpyDtype, check_dtype
from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.core.shapes import check_shape
from phijax.core.sharding import vary_together
from phijax.definitions.attention import Attended, attend
from phijax.definitions.attention_scores import Masks, Options, Scoring
from phijax.definitions.indexing import put_rows
from phijax.definitions.numerics import divide_or_zero
from phijax.ops.fused.steps import Quantization
from phijax.ops.manipulation.gathering import gather

_ZERO_POINT = 128
_TOKENS_AT_ONCE = 128


class Pages(NamedTuple):
    """`blocks` is `[blocks, groups, block size, depth]`. If uint8, it has scales of `[groups]`."""

    blocks: Array
    quant_scales: Array | None
    dequant_scales: Array | None

    def written(self, x: Array, block: Array, offset: Array, rounding: Quantization) -> "Pages":
        """With each `[groups, depth]` of `x` in its place. A block past the end is dropped."""
        if self.quant_scales is not None:
            scaled = x * self.quant_scales.astype(x.dtype).reshape((1,) * block.ndim + (-1, 1))
            x = rounding.rounded(scaled).astype(np.int32) + _ZERO_POINT
        _, groups, size, depth = self.blocks.shape
        heads = block.ravel()[:, None] * groups + np.arange(groups, dtype=np.int32)[None]
        rows = (heads * size + offset.ravel()[:, None]).ravel()
        new = x.astype(self.blocks.dtype).reshape(rows.size, depth)
        return self._replace(blocks=put_rows(self.blocks, rows, new))

    def read(self, tables: Array, dtype: NumpyDtype) -> Array:
        """`[batch * groups, tokens, 1, depth]` of the blocks in `[batch, count]`."""
        (total, groups, size, depth), (batch, count) = self.blocks.shape, tables.shape
        rows = tables[:, None] * groups + np.arange(groups, dtype=np.int32)[None, :, None]
        x = gather(self.blocks.reshape(total * groups, size * depth), rows).astype(dtype)
        if self.dequant_scales is not None:
            x = (x - _ZERO_POINT) * self.dequant_scales.astype(dtype)[None, :, None, None]
        return x.reshape(batch * groups, count * size, 1, depth)


def read_pages(name: str, blocks: Array, quant: Array | None, dequant: Array | None) -> Pages:
    if quant is None and dequant is None:
        check_dtype(FLOATING, **{name: blocks})
        return Pages(blocks, None, None)
    names = f"cache_{name[0]}_quant_scales", f"cache_{name[0]}_dequant_scales"
    if quant is None or dequant is None:
        raise ArgumentValueError(" and ".join(names), "both or neither", "one")
    if blocks.dtype != np.uint8:
        raise ArgumentTypeError(name, f"uint8 beside {names[0]}", blocks.dtype)
    scales = {names[0]: quant, names[1]: dequant}
    check_dtype(FLOATING, **scales)
    check_shape(blocks.shape[1:2], **scales)
    return Pages(blocks, quant, dequant)


def attend_to_pages(
    q: Array, keys: Pages, values: Pages, tables: Array, lengths: Array, bias: Array | None
) -> Array:
    """From each `[heads, depth]` of `q` to the first `lengths` tokens of its sequence.

    It gathers a few blocks at a time, and skips those after the longest sequence. Each group is an
    example, whose heads are its queries. `bias` is `[batch, heads, at most the capacity]`.
    """
    (batch, heads, depth), (_, groups, size, _) = q.shape, keys.blocks.shape
    count = min(max(_TOKENS_AT_ONCE // size, 1), tables.shape[1])
    parts, width = -(-tables.shape[1] // count), count * size
    tables = jnp.pad(tables, [(0, 0), (0, parts * count - tables.shape[1])])
    q = q.reshape(batch * groups, heads // groups, 1, depth)
    if bias is not None:
        bias = jnp.pad(bias, [(0, 0), (0, 0), (0, parts * width - bias.shape[2])])
        bias = jnp.moveaxis(bias.reshape(batch * groups, 1, heads // groups, parts, width), 3, 0)

    def attend_to(stops: Array, table: Array, bias: Array | None) -> Attended:
        spans = jnp.repeat(jnp.stack([0 * stops, stops], 1), groups, 0)[:, None, None]
        k, v = keys.read(table, q.dtype), values.read(table, q.dtype)
        return attend(q, k, v, Scoring(None, Masks(bias, spans)), Options())

    def skip(*arguments: Array) -> Attended:
        zeros = [jnp.zeros(x.shape, x.dtype) for x in jax.eval_shape(attend_to, *arguments)]
        return Attended(*vary_together([*zeros, q, keys.blocks, values.blocks, lengths])[:3])

    def of_part(part: tuple[Array, Array, Array | None]) -> Attended:
        stops = (lengths - part[0]).clip(0, width)
        done: Attended = lax.cond(stops.any(), attend_to, skip, stops, *part[1:])
        return done

    firsts = np.arange(parts, dtype=np.int32) * width
    by_part = tables.reshape(batch, parts, count).swapaxes(0, 1)
    out, peak, total = lax.map(of_part, (firsts, by_part, bias))
    peak = jnp.where(total == 0, jnp.finfo(peak.dtype).min, stop_gradient(peak))
    shares = (total * jnp.exp(peak - peak.max(0, keepdims=True))).swapaxes(2, 3)
    return divide_or_zero((out * shares).sum(0), shares.sum(0)).reshape(batch, heads, depth)
