"""Calls a layer as its user would, for what its model must give."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import paddle

from phijax.core.dtypes import INEXACT, HostArray
from phijax.model.dialect.operations import FUNCTIONS, parameters_of, record_named
from phijax.model.formats.live.autograd import gradients_of, paths_of
from phijax.model.formats.live.call import Call, Sample
from phijax.model.formats.live.labels import on_sublayer_outputs
from phijax.model.formats.live.patches import (
    decomposed_gradients,
    lacks_a_derivative,
    lock,
    owning_block_arguments,
)
from phijax.model.formats.live.state import array_of, dtype_of, in_mode, state_of, tensor_of
from phijax.model.formats.live.stock_layers import lacks_gradients
from phijax.model.ir.nesting import template_of

SEED = 0
"""Of the key with which the layer and the model make every draw, while they are compared."""


class Outcome(NamedTuple):
    """What one call of a layer did.

    Attributes:
        outputs: Each tensor and number that it gave, by its path.
        updates: The weights that it changed, by name.
        labelled: What its sublayers gave, if that was asked for.
        is_repeatable: Whether it left Paddle's generator alone.
        untracked: The outputs that are no tensors, as after `numpy()`.
        paths: For each input and weight that has a gradient, on how many paths that comes.
        gradients: Those that were asked for.
    """

    outputs: dict[str, HostArray]
    updates: dict[str, HostArray]
    labelled: dict[str, HostArray]
    is_repeatable: bool
    untracked: set[str]
    paths: dict[str, int]
    gradients: dict[str, HostArray]


class Eager:
    """A layer with its arguments. A call leaves no mark on it.

    Attributes:
        weights: A copy of each of its tensors.
        is_on_cpu: Elsewhere, Paddle's products may have fewer digits.
    """

    def __init__(self, layer: Any, call: Call) -> None:
        self._layer, self.call, self._tensors = layer, call, state_of(layer).tensors
        self.weights = {k: array_of(x) for k, x in self._tensors.items() if x._is_initialized()}
        self.is_on_cpu = paddle.get_device() == "cpu"
        self._differentiates = False  # whether the layer itself calls `paddle.grad`

    def __call__(
        self,
        sample: Sample,
        is_training: bool,
        weights: Mapping[str, HostArray] | None = None,
        labels: bool = False,
        by: Collection[str] = (),
    ) -> Outcome:
        """With other `weights` if they are given, and with gradients `by` those inputs and weights.

        It raises whatever the layer does.
        """
        call = functools.partial(self._call, sample, is_training, weights or {}, labels, by)
        # Paddle's own gradient ops end at the second or third order, and some are wrong before.
        if not self._differentiates:
            try:
                with lock, mock.patch.object(paddle, "grad", self._noting(paddle.grad)):
                    outcome = call()
                if not self._differentiates:
                    return outcome
            except (RuntimeError, ValueError) as error:
                if not lacks_a_derivative(error):
                    raise
        with lock, decomposed_gradients():
            return call()

    def _noting(self, grad: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **kwargs: Any) -> Any:
            self._differentiates = True
            return grad(*args, **kwargs)

        return noted

    def _call(
        self,
        sample: Sample,
        is_training: bool,
        weights: Mapping[str, HostArray],
        labels: bool,
        by: Collection[str],
    ) -> Outcome:
        outputs, labelled = dict[str, HostArray](), dict[str, HostArray]()
        moving, untracked = dict[str, Any](), set[str]()

        def note(found: dict[str, HostArray], path: str, x: Any) -> None:
            if isinstance(x, paddle.Tensor) and x._is_initialized():
                found[path] = array_of(x)
                if found is outputs and x.is_floating_point() and not x.stop_gradient:
                    moving[path] = x
            elif isinstance(x, int | float | np.ndarray):
                found[path] = np.asarray(x)
                untracked.add(path)

        with (
            lock,
            owning_block_arguments(),
            in_mode(self._layer, is_training),
            _with_our_draws(),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            if labels:
                on_sublayer_outputs(self._layer, functools.partial(note, labelled))
            try:
                self._set(weights)
                inputs = [_as_input(x) for x in sample]
                named = dict(zip((x.name for x in self.call.free), inputs, strict=True))
                leaves = {k: x for k, x in (named | self._tensors).items() if not x.stop_gradient}
                # A copy is no leaf, so it may be written to.
                args, kwargs = self.call.arguments_for([x.clone() for x in inputs])
                draw = _next_draw()
                template_of(self._layer(*args, **kwargs), functools.partial(note, outputs), "out")
                now = state_of(self._layer).tensors
                is_repeatable = draw == _next_draw()
                paths = {} if lacks_gradients(self._layer) else paths_of(moving, leaves)
                gradients = gradients_of(moving, {k: leaves[k] for k in by}) if by else {}
            finally:
                written = self._changed(self._tensors)
                self._set({name: self.weights[name] for name in written})
        rebound = {name: x for name, x in now.items() if x is not self._tensors.get(name)}
        updates = {k: x for k, x in written.items() if k not in rebound} | self._changed(rebound)
        return Outcome(outputs, updates, labelled, is_repeatable, untracked, paths, gradients)

    def _changed(self, tensors: Mapping[str, Any]) -> dict[str, HostArray]:
        now = ((k, x.numpy().view(dtype_of(x))) for k, x in tensors.items() if k in self.weights)
        return {k: x.copy() for k, x in now if not np.array_equal(x, self.weights[k])}

    def _set(self, weights: Mapping[str, HostArray]) -> None:
        for name, array in weights.items():
            self._tensors[name].detach().copy_(tensor_of(array), True)


def _as_input(array: HostArray) -> Any:
    """As in a trace, it has a gradient."""
    tensor = tensor_of(array)
    tensor.stop_gradient = array.dtype not in INEXACT
    return tensor


def _next_draw() -> Any:
    """It leaves the generator as it is."""
    state, place = paddle.get_rng_state(), paddle.framework._current_expected_place()
    draw = paddle.base.core.eager.ops.randint(0, 2**31 - 1, [1], paddle.int64, place)
    paddle.set_rng_state(state)
    return draw.item()


@contextlib.contextmanager
def _with_our_draws() -> Iterator[None]:
    """Dropout and its like are off, and the other random ops are ours, with one key."""
    random_ops = [op for op in FUNCTIONS if record_named(op).draws]
    replacements: dict[str, Any] = {
        name: _drawing_like_the_model(op, getattr(paddle._C_ops, name), name != op)
        for op in random_ops
        for name in (op, f"{op}_")
        if hasattr(paddle._C_ops, name)
    }
    with mock.patch.multiple(paddle._C_ops, **replacements):
        yield


def _drawing_like_the_model(op: str, own: Any, is_in_place: bool) -> Callable[..., Any]:
    names, draws = parameters_of(op), record_named(op).draws
    assert draws

    def without_dropout(*args: Any, **kwargs: Any) -> Any:
        position = names.index("is_test")
        return own(*args[:position], True, *args[position + 1 :], **kwargs)

    def ours(*args: Any, out: Any = None) -> Any:
        given = {k: _for_phijax(x) for k, x in zip(names, args, strict=False) if k != "place"}
        if not draws.when(given):
            return own(*args)
        results = FUNCTIONS[op](**given | {draws.key: jax.random.key(SEED)})
        tensors = jax.tree.map(lambda x: tensor_of(np.asarray(x)), results)
        if (target := args[0] if is_in_place else out) is not None:
            return paddle.assign(tensors, output=target)
        is_tracked = any(isinstance(x, paddle.Tensor) and not x.stop_gradient for x in args)
        return _with_gradient_of(functools.partial(own, *args), tensors) if is_tracked else tensors

    return without_dropout if "is_test" in names else ours


def _with_gradient_of(draw: Callable[[], Any], tensors: Any) -> Any:
    """The results of Paddle's own op with these contents, which its gradient kernel then reads."""
    state = paddle.get_rng_state()
    results = draw()
    paddle.set_rng_state(state)
    for own, ours in zip(jax.tree.leaves(results), jax.tree.leaves(tensors), strict=False):
        own.get_tensor()._share_data_with(ours.get_tensor())
    return results


def _for_phijax(x: Any) -> Any:
    if isinstance(x, list | tuple):
        return [_for_phijax(item) for item in x]
    if isinstance(x, paddle.dtype | paddle.base.core.VarDesc.VarType):
        return dtype_of(paddle.empty([0], x))
    return array_of(x) if isinstance(x, paddle.Tensor) else x
