"""The arguments of `forward`, and the inputs on which a model is compared with its layer."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import paddle

from phijax.core.conversion import to_view
from phijax.core.dtypes import INEXACT, HostArray
from phijax.core.errors import ArgumentTypeError
from phijax.core.width import x64
from phijax.model.formats.live.state import array_of, dtype_of
from phijax.model.ir.graph import TensorSpec
from phijax.model.ir.nesting import Slot, is_constant, refilled, template_of

Sample = list[HostArray]

# For the first size and for the others, where no example has them. Images need the later ones.
_GUESSES = (2, 5), (2, 32), (2, 64), (2, 224), (1, 1)


class Call:
    """What `from_paddle` was given.

    Attributes:
        templates: Each argument, by name.
        fixed: The tensors within them.
        free: Likewise, with any first size for those that came as examples.
    """

    def __init__(self, layer: Any, inputs: Sequence[Any], named: dict[str, Any]) -> None:
        if not isinstance(layer, paddle.nn.Layer):
            raise ArgumentTypeError("layer", "a paddle.nn.Layer", type(layer).__name__)
        self.fixed: list[TensorSpec] = []
        self.free: list[TensorSpec] = []
        self._examples: list[HostArray | None] = []
        self._count = len(inputs)
        forward = getattr(layer.forward, "dygraph_function", layer.forward)  # under `to_static`
        signature = inspect.signature(forward)
        try:
            signature.bind(*inputs, **named)
        except TypeError as error:
            expected = f"the arguments of forward{signature}"
            raise ArgumentTypeError("inputs", expected, f"others: {error}") from None
        parameters = signature.parameters.values()
        names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL][: len(inputs)]
        names += [f"input_{i}" for i in range(len(names), len(inputs))]
        self._given = dict(zip(names, inputs, strict=True)) | named
        self.templates = {name: template_of(x, self._slot, name) for name, x in self._given.items()}

    def arguments_for(self, tensors: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Copies of those that were given, with these tensors in them."""
        items = list(refilled(self._given, self.templates, tensors).items())
        return [x for _, x in items[: self._count]], dict(items[self._count :])

    def first_samples(self) -> Iterator[Sample]:
        """The example, or guesses at one. The first that the layer takes will do."""
        for first, other in _GUESSES:
            sizes = (
                [n or (other if i else first) for i, n in enumerate(x.shape)] for x in self.fixed
            )
            yield [
                _made_up(shape, spec.dtype) if example is None else example
                for example, spec, shape in zip(self._examples, self.fixed, sizes, strict=True)
            ]
            if not any(None in spec.shape for spec in self.fixed):
                return

    def resized_samples(self, sample: Sample) -> Iterator[list[Sample]]:
        """Samples with other free sizes. Sizes that are equal stay so, since they may have to.

        The first list changes them all. If the layer refuses that, the second changes each alone.
        """
        sizes, tied = set[int](), set[int]()
        for x, spec in zip(sample, self.free, strict=True):
            own = {n for n, declared in zip(x.shape, spec.shape, strict=True) if declared is None}
            sizes |= own
            tied |= set(x.shape[1:2]) - own
        # The batch may be second in one input, as for CTC, and Paddle aborts if batches disagree.
        sizes -= {0, *tied} if len(sizes) > 1 else {0}
        if sizes:
            yield [self._resized(sample, sizes)]
        if len(sizes) > 1:
            yield [self._resized(sample, {size}) for size in sorted(sizes)]

    def _resized(self, sample: Sample, sizes: set[int]) -> Sample:
        """It repeats rows of `sample` and drops none, so that indices and lengths stay valid."""
        arrays = []
        for x, spec in zip(sample, self.free, strict=True):
            for axis, size in enumerate(x.shape):
                if spec.shape[axis] is None and size in sizes:
                    x = x.take(range(2 * size if axis else size + 1), axis, mode="wrap")
            is_blank = x.dtype in INEXACT and (not x.any() or (x == 1).all())
            arrays.append(_made_up(x.shape, x.dtype) if is_blank else x)  # It would hide faults.
        return arrays

    def _slot(self, path: str, x: Any) -> Any:
        if is_constant(x):
            return x
        if isinstance(x, paddle.Tensor) and x.is_sparse():  # Paddle would crash.
            raise ArgumentTypeError(path, "dense indices and values", "a sparse tensor")
        if not (hasattr(x, "shape") and hasattr(x, "dtype")):
            expected = "an array, an InputSpec, a number, text or None"
            raise ArgumentTypeError(path, expected, type(x).__name__)
        if isinstance(x, paddle.static.InputSpec):
            sizes = tuple(None if size is None or size < 0 else size for size in x.shape)
            fixed = free = TensorSpec(x.name or path, sizes, dtype_of(x))
        else:
            fixed = TensorSpec(path, tuple(x.shape), dtype_of(x))
            free = fixed._replace(shape=(None, *fixed.shape[1:])) if fixed.shape else fixed
        self.fixed.append(fixed)
        self.free.append(free)
        self._examples.append(_values_of(path, x))
        return Slot(len(self.fixed) - 1)


def _values_of(path: str, x: Any) -> HostArray | None:
    if isinstance(x, paddle.static.InputSpec | jax.ShapeDtypeStruct):
        return None
    with x64(True):
        return array_of(x) if isinstance(x, paddle.Tensor) else np.asarray(to_view(path, x))


def _made_up(shape: Sequence[int], dtype: Any) -> HostArray:
    """Values that pass for probabilities, or for labels, lengths and masks."""
    if dtype in INEXACT:
        return np.asarray(np.random.default_rng(0).uniform(0.1, 0.9, shape)).astype(dtype)
    return np.ones(shape, dtype)
