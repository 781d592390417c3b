"""Ops that only move data merge."""

from phijax.model.passes.copies import fuse_copies
from tests.models.passes.support import fuse_elementwise, ops_of


def test_copies_merge(b, check):
    x = b.transpose(x=b.input("x", (2, 5, 3, 4)), perm=[2, 0, 1, 3])
    x = b.transpose(
        x=b.slice(input=x, axes=[0, 2], starts=[-1, 1], ends=[9, -1], decrease_axis=[0]),
        perm=[0, 2, 1],
    )
    small = b.input("small", (1, 2, 3, 4))
    large = b.nearest_interp(x=small, scale=[2.0, 4.0], data_format="NHWC")
    joined = b.concat(x=[large, b.add(x=large, y=b.input("y", (1, 4, 12, 4)))], axis=3)
    parts = b.split(
        x=b.channel_shuffle(x=joined, groups=2, data_format="NHWC"), sections=[3, 5], axis=-1
    )
    assert ops_of(check([fuse_elementwise, fuse_copies], x, *parts)) == [
        *(
            "fused_copy",
            "fused_elementwise",
            "fused_concat",
            "fused_shuffle",
            "fused_split",
            "fused_split",
        )
    ]
