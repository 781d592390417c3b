"""Each public function of Paddle within a layer: captured rightly, or refused with its line.

The calls are those of the examples in the docstrings of the installed Paddle.
"""

import contextlib
import inspect
import io
import re
import warnings
from unittest import mock

import jax
import numpy as np
import pytest

import phijax as px

paddle = pytest.importorskip("paddle")

NAMESPACES = {"": paddle, "F.": paddle.nn.functional, "linalg.": paddle.linalg}
# Examples that need another device or mode, change a setting, or touch files.
UNFIT = re.compile(r"(?i)REQUIRES|static|set_de|set_print|save\(|load\(|http|gpu|cuda")
METHODS = ("sample", "rsample", "log_prob", "entropy", "kl_divergence")


def example_of(function):
    """Up to where it turns to static mode."""
    lines = re.findall(r"(?m)^ *(?:>>>|\.\.\.) (.*)", function.__doc__ or "")
    return "\n".join(lines).partition("paddle.enable_static")[0]


def public_calls():
    """Each name, with the owner of that attribute and the code that shows its use."""
    for prefix, module in NAMESPACES.items():
        for name in sorted(set(module.__all__)):
            function = getattr(module, name, None)
            home = getattr(function, "__module__", None) or ""
            is_op = inspect.isbuiltin(function) or home.startswith(("paddle.tensor", "paddle.nn.f"))
            if is_op and inspect.isroutine(function):
                yield prefix + name, module, name, example_of(function)
    for name in paddle.distribution.__all__:
        if inspect.isclass(kind := getattr(paddle.distribution, name)):
            yield f"distribution.{name}", kind, "__init__", example_of(kind)


CALLS = {x[0]: x[1:] for x in public_calls() if x[-1] and not UNFIT.search(x[-1])}


class Called(BaseException):
    """Ends an example at the call of interest, with its arguments."""


def first_call(owner, name, source):
    def stop(*args, **kwargs):
        raise Called(args, kwargs)

    with mock.patch.object(owner, name, stop), contextlib.redirect_stdout(io.StringIO()):
        try:
            exec(source, {"paddle": paddle})
        except Called as call:
            return call.args
    return None


class Calling(paddle.nn.Layer):
    def __init__(self, function, arguments):
        super().__init__()
        self.function, self.arguments = function, lambda: arguments

    def forward(self, tensors):
        args, kwargs = with_tensors(self.arguments(), tensors)
        return self.function(*args, **kwargs)


@paddle.jit.not_to_static
def with_tensors(arguments, tensors):
    rest = iter(tensors)
    return jax.tree.map(lambda x: next(rest) if is_tensor(x) else x, arguments)


def is_tensor(x):
    return isinstance(x, paddle.Tensor)


def uses_of(kind):
    """A draw from the distribution, and what it says of values."""

    def use(method):
        def call(*args, **kwargs):
            own = kind(*args, **kwargs)
            given = {"log_prob": lambda: [own.sample([1])], "kl_divergence": lambda: [own]}
            return getattr(own, method)(*given.get(method, list)())

        return call

    return map(use, METHODS)


def outcome(function, arguments):
    """Whether it was captured, or None if Paddle itself has no such call."""
    arrays = [x.numpy() for x in jax.tree.leaves(arguments) if is_tensor(x)]
    layer = Calling(function, arguments)

    def eager(seed, arrays):
        paddle.seed(seed)
        outputs = jax.tree.leaves(layer([paddle.to_tensor(x) for x in arrays]))
        return [np.asarray(y) for y in outputs]

    try:
        expected, redrawn = eager(0, arrays), eager(1, arrays)
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError):
        return None
    try:
        model = px.from_paddle(layer, arrays)
        results = jax.tree.leaves(model(arrays))
    except px.ModelError as error:
        assert re.search(r"Calling (cannot be captured|has no eval mode)", str(error))  # noqa: PT017
        print(error)
        return False
    for ours, theirs, other in zip(map(np.asarray, results), expected, redrawn, strict=True):
        assert ours.shape == theirs.shape
        if not model._program.is_random and np.array_equal(theirs, other):
            np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-4)
    return True


@pytest.mark.sweep
@pytest.mark.parametrize("name", [x for x in CALLS if not x.startswith("empty")])
def test_right_or_refused(name):
    owner, attribute, _ = CALLS[name]
    with warnings.catch_warnings(), jax.enable_x64(True):
        warnings.filterwarnings("ignore", category=UserWarning)
        paddle.seed(0)
        if (call := first_call(*CALLS[name])) is None:
            pytest.skip("its example does not call it by this name")
        if any(x.size > 10**6 for x in jax.tree.leaves(call) if is_tensor(x)):
            pytest.skip("its example is large")
        if inspect.isclass(owner):
            found = [outcome(use, (call[0][1:], call[1])) for use in uses_of(owner)]
        else:
            found = [
                outcome(lambda *args, **kwargs: getattr(owner, attribute)(*args, **kwargs), call)
            ]
    if False in found:
        pytest.xfail("refused")
    if True not in found:
        pytest.skip("Paddle cannot run its example on a CPU")
