"""The passes that a graph goes through before it runs."""

import functools
from collections.abc import Callable
from typing import Literal

from phijax.lowering.backends import Backend
from phijax.model.ir.graph import Graph
from phijax.model.passes.affine import fold_affine, spell_out_batch_norm
from phijax.model.passes.attention import fuse_attention
from phijax.model.passes.copies import fuse_copies
from phijax.model.passes.elementwise import fuse_elementwise
from phijax.model.passes.half_precision import widen_half_precision
from phijax.model.passes.layout import to_channels_last
from phijax.model.passes.levels import round_early
from phijax.model.passes.means import fuse_means
from phijax.model.passes.products import fuse_products
from phijax.model.passes.quantization import split_quantizers
from phijax.model.passes.resizing import convolve_before_resizing
from phijax.model.passes.selections import postpone_selections
from phijax.model.passes.sequences import fuse_sequences
from phijax.model.passes.simplification import drop_gradient_stops, simplify
from phijax.model.passes.statistics import link_statistics, split_statistics
from phijax.model.passes.storage import narrow_storage
from phijax.model.passes.unsigned import to_unsigned

Level = Literal["as written", "unfused", "differentiable", "unfolded", "in floats", "fused"]
Pass = Callable[[Graph], Graph]


def pipeline(level: Level, backend: Backend) -> list[Pass]:
    """The passes, without those that make ops for which the back end has no kernels.

    Args:
        level: `"as written"` is for errors in the file's own terms, and for files that declare
            values wrongly. `"unfused"` has the library's ops alone, with their rules for sharding.
            `"differentiable"` fuses only what has native gradients. `"unfolded"` is for traced
            weights, where folding would be a pass over them in every call. `"in floats"` is
            `"fused"` with no activation in bytes, which cannot hold NaN.
    """

    def making(op: str, *passes: Pass) -> tuple[Pass, ...]:
        return passes if op in backend.fused_ops else ()

    if level in ("as written", "unfused"):
        return [simplify, to_channels_last] if level == "unfused" else []
    fuse = functools.partial(fuse_elementwise, backend=backend)
    if level == "differentiable":
        op = "differentiable_elementwise"
        steps = (
            spell_out_batch_norm,
            split_statistics,
            functools.partial(fuse, op=op),
            link_statistics,
        )
        return [simplify, to_channels_last, *making(op, *steps)]
    for_bytes = [to_unsigned, round_early] if backend.multiplies("uint8") else [round_early]
    narrow = functools.partial(narrow_storage, backend=backend, has_levels=level == "fused")
    return [
        drop_gradient_stops,
        *making("fused_conv", widen_half_precision),
        *(simplify, split_quantizers, postpone_selections, to_channels_last),
        *making("fused_max_pool", *(for_bytes if level == "fused" else ())),
        *making("fused_scaled_attention", fuse_attention),
        *making("fused_conv", convolve_before_resizing),
        spell_out_batch_norm if level == "unfolded" else fold_affine,
        *making("fused_elementwise", fuse),
        *making("fused_conv", fuse_products, narrow),
        *making("fused_conv_sequence", fuse_sequences),
        *making("fused_copy", fuse_copies),
        *making("fused_image_mean", fuse_means),
    ]
