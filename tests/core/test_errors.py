"""Errors that say what to write, and tracebacks that end at the caller's line."""

import re
import traceback

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
import phijax.array_api as xp
from phijax.core import suggestions
from phijax.core.errors import ArgumentValueError
from phijax.core.op import host_op, op
from phijax.core.parameters import Tensor
from tests.models.graphs import Builder

pytestmark = pytest.mark.usefixtures("x32")

X = np.ones((2, 3), "float32")
IMAGE = np.ones((1, 1, 2, 2), "float32")


def caught(call):
    with pytest.raises(Exception) as info:  # noqa: PT011
        call()
    return info.value


def files_of(error):
    """Those of every frame that Python would print, with the errors that led to this one."""
    return set(re.findall(r'File "(.*)", line', "".join(traceback.format_exception(error))))


@pytest.fixture(scope="module")
def model():
    b = Builder()
    image, index = b.input("image", (2, 3)), b.input("index", np.int32([0]))
    return b.model(b.gather(x=b.add(x=image, y=b.weight("w", (3,))), index=index))


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: px.sum(X, keepdims=True), "sum: .*'keepdims'. Did you mean 'keepdim'?"),
        (lambda: px.argmax(X, keepdim=True), "Did you mean 'keepdims'?"),
        (lambda: px.softmax(X, dim=1), r"Did you mean 'axis'\? It takes \(x, axis\)\.$"),
        (lambda: px.transpose(X, axes=[1, 0]), "Did you mean 'perm'?"),
        (lambda: px.mean(X, axsi=0), "Did you mean 'axis'?"),
        (lambda: px.conv2d(IMAGE, IMAGE, stride=2), "Did you mean 'strides'?"),
        (lambda: px.conv2d(IMAGE, IMAGE, padding=2), "Did you mean 'paddings'?"),
        (lambda: px.conv2d(IMAGE, weight=IMAGE), "Did you mean 'filter'?"),
        (lambda: px.conv2d(IMAGE, IMAGE, bias=X), "Add the bias to the result"),
        (lambda: px.layer_norm(X, eps=0.1), "^layer_norm: .*Did you mean 'epsilon'?"),
        (lambda: px.relu(X, name="first"), "Ops have no names"),
        (lambda: px.sqrt(X, out=X), "^sqrt: .*Arrays never change"),
        (lambda: px.dropout(X, training=True), "^dropout: .*opposite as 'is_test'"),
        (lambda: px.gaussian([2], rng=0), "Did you mean 'key'?"),
        (lambda: px.arange(stop=3), "^arange: .*Did you mean 'end'?"),
        (lambda: px.relu(X, colour=1), r"'colour'\. It takes \(x\)\.$"),
        (lambda: px.grad.relu_grad(X, outgrad=X), "Did you mean 'out_grad'?"),
        (lambda: px.asarray(X, place="cpu"), "Did you mean 'device'?"),
        (lambda: xp.sum(X, keepdim=True), "^sum: .*Did you mean 'keepdims'?"),
        (lambda: xp.diff(X, dim=0), "^diff: .*Did you mean 'axis'?"),
        (lambda: px.add(X), r"^add: missing .* 'y'\. It takes \(x, y\)"),
        (lambda: px.adamw(X), "^adamw: missing .* 'grad'"),
        (lambda: px.nonzero(X, 3), r"^nonzero: too many .* It takes \(condition, \*, size\)"),
        (lambda: px.sum(X, 0, axis=1), "^sum: multiple values for argument 'axis'"),
        (lambda: px.einsum("ij,kj->ik", X, X), re.escape("einsum([a, b], 'ij,kj->ik')")),
        (lambda: px.meshgrid(X[0], X[0]), "in one list"),
        (lambda: px.reshape(X, 3, 2), re.escape("pass shape=[3, 2]")),
        (lambda: px.zeros(3, 2), re.escape("pass shape=[3, 2]")),
        (lambda: px.sum(X, 0, 1), re.escape("pass axis=[0, 1]")),
    ],
)
def test_a_call_in_another_librarys_words(call, advice):
    error = caught(call)
    assert isinstance(error, TypeError)
    assert re.search(advice, str(error))
    assert files_of(error) == {__file__}


def test_arrays_that_lack_their_list():
    with pytest.raises(ValueError, match=r"^concat: .*in one list"):
        px.concat(X, X)
    with pytest.raises(ValueError, match=re.escape("einsum([a, b], 'ij->i')")):
        px.einsum("ij->i", X)


@pytest.mark.parametrize("make_key", [jax.random.key, jax.random.PRNGKey])
@pytest.mark.parametrize(
    "draw",
    [
        lambda key: px.bernoulli(X, key),
        lambda key: px.dropout(X, key),
        lambda key: px.gaussian(key, [2]),
        lambda key: px.uniform([2], key),
        lambda key: px.uniform([2], seed=key),
        lambda key: px.randint(0, 5, [2], key),
    ],
)
def test_a_key_in_the_wrong_place(draw, make_key):
    for run in (draw, jax.jit(draw)):
        with pytest.raises(TypeError, match=r"^\w+: key: .* Write key=key\.") as info:
            run(make_key(0))
        assert files_of(info.value) == {__file__}


@pytest.mark.parametrize(
    ("package", "name", "advice"),
    [
        (px, "sofmax", "Did you mean 'softmax'?"),
        (px, "ReLU", "Did you mean 'relu'?"),
        (px, "concatenate", "Did you mean 'concat'?"),
        (px, "from_padle", "Did you mean 'from_paddle'?"),
        (px, "conv1d", "an image with one row. Did you mean 'conv2d'?"),
        (px, "add_", "no in-place ops"),
        (px, "relu_grad", "are in phijax.grad"),
        (px, "qwertyuiop", "'qwertyuiop'."),
        (px.ops, "max_pool2d", "Did you mean 'pool2d'?"),
        (px.grad, "rellu_grad", "Did you mean 'relu_grad'?"),
    ],
)
def test_a_name_that_is_no_op(package, name, advice):
    error = caught(lambda: getattr(package, name))
    assert isinstance(error, AttributeError)
    assert advice in str(error)
    assert "".join(traceback.format_exception(error)).endswith(f"{error}\n")
    assert files_of(error) == {__file__}


def test_each_foreign_name_leads_to_an_op():
    for ours, *others in map(str.split, suggestions._SAME_OPS.strip().splitlines()):
        assert ours in px.__all__
        assert not set(others) & set(px.__all__)


def test_a_misspelt_input_of_a_model(model):
    with pytest.raises(TypeError, match=r"Did you mean 'image'\?"):
        model(images=X, index=np.int32([0]))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, _: px.add(x, x.T),
        lambda x, _: px.multiply(x, x.T),
        lambda x, _: px.layer_norm(x, 1e-5),
        lambda x, _: px.linear_v2(x, x),
        lambda x, _: px.dropout(x, mode="up", is_test=True),
        lambda x, _: px.nonzero(x, size=-1),
        lambda x, _: px.adamw(x, x.T, 0.1, x, x, None, 0.9, 0.9),
        lambda x, _: px.SelectedRows([0], x, 1),
        lambda x, _: px.grad.relu_grad(x, x.T),
        lambda x, _: xp.sum(x, axis=2),
        lambda x, _: xp.vecdot(x, x.T),
        lambda x, model: model(x),
        lambda x, model: model(x.T, np.int32([0])),
        lambda x, model: model.apply({}, x, np.int32([0])),
        lambda x, model: model.with_outputs("nothing"),
        lambda x, _: px.load(b"no model"),
    ],
)
def test_a_mistake_ends_at_the_callers_line(call, transform, model):
    error = caught(lambda: transform(lambda x: call(x, model))(X))
    assert files_of(error) == {__file__}
    assert traceback.extract_tb(error.__traceback__)[-1].lineno == call.__code__.co_firstlineno


def test_so_does_a_bad_value(model):
    most, index = jnp.int32([2**31 - 1]), np.int32([0])
    px.gather(X, index), px.add(most, -most)  # The calls below are like these, and so are cached.
    for call in (lambda: px.gather(X, index + 2), lambda: px.add(most, most)):
        assert files_of(caught(call)) == {__file__}
    assert files_of(caught(lambda: model(X, index + 2))) == {__file__}


def test_jax_traceback_filtering_brings_the_frames_back(model):
    before = jax.config.jax_traceback_filtering
    jax.config.update("jax_traceback_filtering", "off")
    try:
        assert any(x.endswith("shapes.py") for x in files_of(caught(lambda: px.add(X, X.T))))
        assert any(x.endswith("arguments.py") for x in files_of(caught(lambda: model(X))))
    finally:
        jax.config.update("jax_traceback_filtering", before)


@pytest.mark.parametrize("kind", [TypeError, ValueError, IndexError])
def test_a_bug_keeps_its_traceback_and_its_words(kind, monkeypatch):
    def bug(*_, **__):
        raise kind("planted")

    b = Builder()
    model = b.model(b.flip(x=b.input("x", (5, 1, 7)), axis=[0]))
    monkeypatch.setattr("phijax.core.op.call_promoted", bug)
    x = np.ones((5, 1, 7), "float32")
    for call in (
        lambda: px.flip(x, [2]),
        lambda: xp.flip(x, axis=2),
        lambda: px.sqrt(x),
        lambda: px.bernoulli(x),
        lambda: model(x),
    ):
        error = caught(call)
        assert "planted" in str(error)
        assert "It takes" not in str(error)
        assert any(name.endswith("op.py") for name in files_of(error))


@pytest.mark.parametrize("declare", [op, host_op])
def test_the_frames_of_a_users_own_op_stay(declare):
    @declare
    def mine(x: Tensor):
        raise ArgumentValueError("x", "nothing", "something")

    frames = traceback.extract_tb(caught(lambda: mine(X)).__traceback__)
    assert [frame.name for frame in frames] == ["caught", "<lambda>", "mine"]
