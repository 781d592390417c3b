"""The elementwise function that a kernel applies before it stores, and its further operands."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import jax

from phijax.core.shapes import Shape
from phijax.lowering.cpu.native import language as nl
from phijax.lowering.cpu.native.kernels.copy.copies import broadcast
from phijax.lowering.cpu.native.kernels.gemm.narrow import Levels, per_word

Kind = Literal["scalar", "channel", "image", "full"]
"""An extra is one number, or has one for each channel, image and channel, or element."""


class Dequantized(NamedTuple):
    """A function of real numbers, as one of int32 sums with the `excess` and `scale` of `Levels`.

    Attributes:
        moved: 1 if the left operand was raised by 128, and -1 if it was lowered.
    """

    function: nl.Elementwise
    moved: int

    @property
    def cycles(self) -> float:
        return self.function.cycles + 1

    def __call__(
        self, sums: nl.Vector, excess: nl.Vector, scale: nl.Vector, *extras: nl.Vector
    ) -> nl.Vector:
        """The sums have made up for the excess by their `Epilogue.start`."""
        return self.function(nl.convert(sums, "float32") * scale, *extras)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Epilogue:
    """An operand of kernels and routines: its extras are tensors outside, and pointers inside."""

    extras: tuple[Any, ...]
    kinds: tuple[Kind, ...] = dataclasses.field(metadata={"static": True})
    function: nl.Elementwise | Dequantized = dataclasses.field(metadata={"static": True})

    @property
    def takes(self) -> str:
        """The dtype of the sums."""
        return "int32" if isinstance(self.function, Dequantized) else "float32"

    @property
    def full_extras(self) -> list[Any]:
        return [x for x, kind in zip(self.extras, self.kinds, strict=True) if kind == "full"]

    def start(self, channel: nl.IntLike, count: nl.IntLike | None) -> nl.Vector:
        """What the sums of these channels start at."""
        if not (isinstance(self.function, Dequantized) and self.function.moved):
            return nl.as_vector(0, self.takes)
        start: nl.Vector = self.extras[0].load(channel, count) * -self.function.moved
        return start

    def after(self, levels: Levels, x: Any) -> "Epilogue":
        """For the product of the bytes `x` and these weights."""
        assert isinstance(self.function, nl.Elementwise)
        moved = (x.dtype == "int8") - (nl.current_target().byte == "int8")
        extras = levels.excess, levels.scale, *self.extras
        return Epilogue(
            extras, ("channel", "channel", *self.kinds), Dequantized(self.function, moved)
        )

    def of_image(self, image: nl.Int, channels: nl.Int, size: nl.Int) -> "Epilogue":
        """For one image of `size` floats."""
        kinds = tuple("channel" if kind == "image" else kind for kind in self.kinds)
        moved = self._moved(image=image * channels, full=image * size)
        return dataclasses.replace(moved, kinds=kinds)

    def moved(self, offset: nl.IntLike, channel: nl.IntLike = 0) -> "Epilogue":
        """For the result from `offset + channel` on, where `offset` is the start of a pixel."""
        return self._moved(channel=channel, full=offset + channel)

    def _moved(self, **offsets: nl.IntLike) -> "Epilogue":
        pairs = zip(self.extras, self.kinds, strict=True)
        extras = tuple(x + offsets[kind] if kind in offsets else x for x, kind in pairs)
        return dataclasses.replace(self, extras=extras)

    def of_channels(
        self, channel: nl.IntLike, count: nl.IntLike | None
    ) -> Callable[[nl.Vector, nl.IntLike], nl.Vector]:
        """Loads what all pixels share. Gives a function of a vector and its offset."""
        arrays = [x.widened() if per_word(x) > 1 else x for x in self.extras]
        shared = {
            i: x.broadcast(0) if kind == "scalar" else x.load(channel, count)
            for i, (x, kind) in enumerate(zip(arrays, self.kinds, strict=True))
            if kind != "full"
        }

        def apply(value: nl.Vector, offset: nl.IntLike) -> nl.Vector:
            extras = [
                shared[i] if i in shared else x.load(offset, count) for i, x in enumerate(arrays)
            ]
            return self.function(value, *extras)

        return apply


IDENTITY = Epilogue((), (), nl.trace_elementwise(None, 1))


def epilogue_for(
    function: Callable[..., Any] | None, extras: Sequence[nl.Tensor], shape: Shape
) -> Epilogue:
    """Reads an epilogue for a result of this shape, or declines."""
    if function is None:
        return IDENTITY
    kinds, size = tuple([_kind(x.shape, shape) for x in extras]), math.prod(shape)
    pairs = zip(extras, kinds, strict=True)
    arrays = tuple(
        [broadcast(x, shape) if kind == "full" and x.size < size else x for x, kind in pairs]
    )
    return Epilogue(arrays, kinds, nl.trace_elementwise(function, 1 + len(extras)))


def _kind(own: Shape, shape: Shape) -> Kind:
    own = (1,) * (len(shape) - len(own)) + own
    if math.prod(own) == 1:
        return "scalar"
    if math.prod(own) == own[-1]:
        return "channel"
    is_per_image = own != shape and own == (shape[0], *[1] * (len(shape) - 2), shape[-1])
    return "image" if is_per_image else "full"
