"""`from_paddle` captures what people write, and never gives a model that differs from its layer."""

import contextlib
import gc
import importlib
import random
import weakref

import jax
import numpy as np
import pytest

import phijax as px
from tests.models.support import (
    assert_gradients_match,
    assert_matches,
    gradients,
    infer,
    paddle_gradients,
)

RNG = np.random.default_rng(0)
X, OTHER = RNG.standard_normal((4, 4), "float32"), RNG.standard_normal((7, 4), "float32")
PATTERNS = ["distillation", "views_of_other_shapes", "diagonal_filled", "constant_as_a_list"]
PATTERNS += ["branches_of_two_ranks", "pylayer", "second_derivative", "fourth_derivative", "config"]
PATTERNS += ["shapes_compared", "short_permutation", "numbers_have_no_gradient"]
PATTERNS += ["copies_have_no_gradient", "prior_from_outside"]
WRITES = ["write_to_an_item_of_a_row", "write_through_a_slice", "view_sees_a_later_write"]
WRITES += ["write_through_a_view_in_a_branch"]


UNWARNED = pytest.mark.filterwarnings("error:The model of")
MISSED_BY_PADDLE = pytest.mark.filterwarnings("ignore:.* does not train as the layer does")


@pytest.fixture(scope="module")
def written(paddle):
    return importlib.import_module("tests.models.written_layers")


def assert_same(paddle, model, layer, x):
    """In outputs and gradients."""
    outputs = paddle.utils.flatten(layer.eval()(paddle.to_tensor(x)))
    assert_matches(model(x), [y.numpy() for y in outputs])
    theirs = paddle_gradients(paddle, layer, outputs)
    trained = {k: theirs[w.name] for k, w in layer.named_parameters() if not w.stop_gradient}
    assert_gradients_match(gradients(model, model.params, [x]), trained)


@pytest.mark.broad
@UNWARNED
@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_at_another_batch_size(paddle, written, name):
    layer = written.Written(getattr(written, name))
    model = px.from_paddle(layer, X)
    patches = importlib.import_module("phijax.model.formats.live.patches")
    with patches.decomposed_gradients() if "derivative" in name else contextlib.nullcontext():
        assert_same(paddle, model, layer, OTHER)


@MISSED_BY_PADDLE
@pytest.mark.parametrize("name", WRITES)
def test_a_write_through_a_view(paddle, written, name):
    """Paddle's own gradient misses such a write. These are linear, so differences are exact."""
    layer = written.Written(getattr(written, name))
    model = px.from_paddle(layer, X)

    def outputs(step):
        layer.fc.weight.set_value(np.asarray(model.params["fc.weight"]) + step)
        return [y.numpy() for y in paddle.utils.flatten(layer(paddle.to_tensor(OTHER)))]

    def apply(weight):
        return jax.tree.leaves(model.apply(model.params | {"fc.weight": weight}, OTHER))

    values, changes = jax.jvp(apply, [model.params["fc.weight"]], [X])
    assert_matches(values, outputs(0))
    assert_matches(changes, [*map(np.subtract, outputs(X), outputs(0))])


@MISSED_BY_PADDLE
@pytest.mark.parametrize("name", ["view_sees_a_later_write", "pylayer"])
def test_paddle_inference_runs_what_was_mended(paddle, written, tmp_path, name):
    model = px.from_paddle(written.Written(getattr(written, name)), X)
    model.save(tmp_path / "model")
    assert_matches(model(OTHER), infer(paddle, tmp_path, OTHER))


@pytest.mark.slow
@UNWARNED
@pytest.mark.parametrize("name", ["third_derivative", "third_derivative_of_silu"])
def test_a_derivative_that_paddle_lacks_or_has_wrong(written, name):
    def function(y):
        others = 0 if "silu" in name else jax.nn.elu(y, 0.5) + jax.nn.softplus(2 * y) / 2
        return jax.nn.silu(y) + others

    model = px.from_paddle(written.Written(getattr(written, name)), X)
    derivative = lambda x: function(x @ model.params["fc.weight"])  # noqa: E731
    for _ in range(3):
        derivative = jax.grad(lambda x, lower=derivative: lower(x).sum())
    np.testing.assert_allclose(model(OTHER), jax.jit(derivative)(OTHER), atol=1e-4)


@pytest.mark.parametrize(
    "name", ["stopped_after_a_use", "scaled_without_a_gradient", "backward_differs_when_traced"]
)
def test_a_gradient_that_differs_is_said_so(paddle, written, name):
    layer = written.Written(getattr(written, name))
    with pytest.warns(RuntimeWarning, match="does not train as the layer does.*gradient by x has"):
        model = px.from_paddle(layer, X)
    assert_matches(model(OTHER), layer(paddle.to_tensor(OTHER)).numpy())
    assert layer.fc.weight.grad is None


@UNWARNED
def test_a_layer_without_gradients_has_none(written):
    model = px.from_paddle(written.Written(written.all_without_gradients), X)
    assert not any(x.any() for x in gradients(model, model.params, [X]).values())


def test_equal_paths_spare_the_gradients_and_keep_no_activations(paddle, written, monkeypatch):
    check, nodes = importlib.import_module("phijax.model.capture_check"), []
    monkeypatch.delattr(check.Reference, "gradient_difference")
    layer = paddle.nn.Sequential(written.Written(written.with_an_idle_expert), paddle.nn.Tanh())

    def note(_, __, y):
        if isinstance(y, paddle.Tensor):
            y.register_hook(hook := lambda gradient: gradient)  # It lives as long as the node.
            nodes.append(weakref.ref(hook))

    layer[0].register_forward_post_hook(paddle.jit.not_to_static(note))
    px.from_paddle(layer, X)
    assert {node() for node in nodes} == {None}


@UNWARNED
def test_a_layer_may_give_numpy_arrays(written):
    layer = written.Written(written.as_numpy)
    assert_matches(px.from_paddle(layer, X)(OTHER), layer(OTHER))


def test_a_backward_pass_that_would_crash_is_not_run(paddle, written):
    layer = written.Written(written.broadcast_beside_a_constant)
    assert_matches(px.from_paddle(layer, X)(X), layer(paddle.to_tensor(X)).numpy())


def test_the_other_branch_has_its_value(written):
    model = px.from_paddle(written.Written(written.branches_of_two_ranks), X)
    assert jax.jit(model.apply)(model.params, -abs(X)) == 0


@pytest.mark.parametrize(("name", "line"), [("covariance", "linalg.cov"), ("rows_apart", "unbind")])
def test_a_size_that_had_to_be_fixed_is_said_so(paddle, written, name, line):
    layer = written.Written(getattr(written, name))
    model = px.from_paddle(layer, X)
    assert_same(paddle, model, layer, X[::-1] * 2)
    with pytest.raises(ValueError, match=rf"(?s)had to fix the first sizes.*return .*{line}"):
        model(OTHER)


def test_a_size_that_was_declared_free_is_not_fixed(paddle, written):
    with pytest.raises(px.ModelError, match=r"(?s)on \[2, 4\], the model's out has.*linalg.cov"):
        px.from_paddle(written.Written(written.covariance), paddle.static.InputSpec([None, 4]))


@pytest.mark.slow
def test_random_ops_hide_no_fault_and_move_no_generator(paddle, written):
    layer, draws = written.Written(written.noisy), []
    for captures in (False, True):
        paddle.seed(1), random.seed(1)
        model = captures and px.from_paddle(layer, X)
        draws.append([paddle.rand([1]).item(), random.random()])
    assert draws[0] == draws[1]
    assert model.inputs[0].shape == model.graph.training.inputs[0].shape == X.shape


@UNWARNED
@pytest.mark.parametrize(
    ("name", "arguments"), [("fractional_max_pool2d", [3]), ("gumbel_softmax", [])]
)
def test_a_random_op_keeps_its_gradient_in_the_check(paddle, monkeypatch, name, arguments):
    """The layer is given our draws. That must neither cut its gradient nor change it."""

    class Drawing(paddle.nn.Layer):
        def forward(self, x):
            return getattr(paddle.nn.functional, name)(x, *arguments)

    reference, doubts = importlib.import_module("phijax.model.capture_check").Reference, []

    def always_in_doubt(*args, find=reference.doubtful_gradients):
        doubts.append(find(*args))
        return {"x": (1, 1)}

    monkeypatch.setattr(reference, "doubtful_gradients", always_in_doubt)
    px.from_paddle(Drawing(), np.random.default_rng(0).standard_normal((2, 1, 8, 8), "float32"))
    assert doubts == [{}, {}]


def test_a_difference_names_the_first_sublayer_that_shows_it(paddle, written):
    layer = paddle.nn.Sequential(written.Written(written.differs_when_traced), paddle.nn.Tanh())
    with pytest.raises(px.ModelError) as error:
        px.from_paddle(layer, X)
    head, what, file, code = str(error.value).splitlines()
    assert head == "Sequential cannot be captured:"
    assert what.startswith("- in eval and train mode, on [4, 4], the model's out has")
    assert "written_layers.py" in file
    assert code.strip() == "y = y * (2 if paddle.in_dynamic_mode() else 3)"


def test_one_mode_does_not_spoil_the_other(paddle, written, tmp_path):
    layer = written.Written(written.needs_labels_to_train)
    model = px.from_paddle(layer, X)
    assert_same(paddle, model, layer, OTHER)
    for own in (model, model.with_outputs("fc").astype("float16")):
        with pytest.raises(px.ModelError, match=r'(?s)no train mode.*KeyError.*\{"eval": 2\}'):
            own.apply_train(own.params, own.buffers, X)

    layer = written.Written(written.only_trains)
    model = px.from_paddle(layer, X)
    out, _ = model.apply_train(model.params, model.buffers, OTHER)
    assert_matches(out, layer(paddle.to_tensor(OTHER)).numpy())
    for call in (lambda: model(X), lambda: model.save(tmp_path / "model")):
        with pytest.raises(px.ModelError, match=r"(?s)no eval mode.*x.numpy\(\)"):
            call()


def test_a_layer_that_cannot_take_its_example_is_said_to_be_unchecked(paddle):
    with pytest.warns(RuntimeWarning, match="Embedding is unchecked in (eval|train) mode"):
        px.from_paddle(paddle.nn.Embedding(3, 2), np.array([7]))


def test_a_cache_goes_out_and_comes_back(paddle, written):
    layer, config, tokens = written.Decoder(), written.Config(), RNG.random((4, 2, 1, 4), "float32")
    empty, theirs = written.Cache(), written.Cache()
    _, cache = px.from_paddle(layer, tokens[0], empty, config)(tokens[0])
    assert empty._keys is None
    growing = written.Cache(paddle.static.InputSpec([None, None, 4]))
    step = px.from_paddle(layer, tokens[0], growing, config)
    layer(paddle.to_tensor(tokens[0]), theirs, config)
    for token in tokens[1:]:
        out, cache = step(token, cache, config)
        expected, _ = layer(paddle.to_tensor(token), theirs, config)
        assert_matches([out, cache.keys], [expected.numpy(), theirs._keys.numpy()])
    config.hidden_size = 9
    with pytest.raises(ValueError, match=r"config.hidden_size: expected 4, received 9"):
        step(token, cache, config)


@UNWARNED
@pytest.mark.parametrize("has_head", [False, True])
def test_a_layer_from_jit_load(paddle, tmp_path, has_head):
    nn = paddle.nn
    saved = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1D(3), nn.Tanh())
    paddle.jit.save(saved, str(tmp_path / "model"), [paddle.static.InputSpec([None, 4])])
    layer = paddle.jit.load(str(tmp_path / "model"))
    layer = nn.Sequential(layer, nn.Linear(3, 2)) if has_head else layer
    model = px.from_paddle(layer, X)
    assert list(model.state_dict()) == list(layer.state_dict())
    whole = nn.Sequential(saved, layer[1]) if has_head else saved
    outputs = [whole.eval()(paddle.to_tensor(OTHER))]
    assert_matches(model(OTHER), outputs[0].numpy())
    ours = gradients(model, model.params, [OTHER])
    theirs = paddle_gradients(paddle, whole, outputs)
    by_values = {x.numpy().tobytes(): x.name for x in whole.parameters()}
    for key, x in model.params.items():
        if x.ndim == 2:
            assert_matches(ours[key], theirs[by_values[np.asarray(x).tobytes()]])
    assert len(ours) == len(theirs)
    model.apply_train(model.params, model.buffers, OTHER)


def test_no_reference_into_a_freed_program_is_left(paddle, tmp_path, monkeypatch):
    """Paddle keeps them in a cycle. Until that is collected, any later program may crash."""
    paddle.jit.save(
        paddle.nn.Linear(4, 3), str(tmp_path / "m"), [paddle.static.InputSpec([None, 4])]
    )
    layer, kwargs, borrowed = paddle.jit.load(str(tmp_path / "m")), paddle.pir.Block.kwargs, []

    def noting(block):
        borrowed.extend(map(weakref.ref, (values := kwargs(block)).values()))
        return values

    monkeypatch.setattr(paddle.pir.Block, "kwargs", noting)
    gc.disable()
    try:
        px.from_paddle(layer, X)
        assert {reference() is None for reference in borrowed} == {True}
    finally:
        gc.enable()


@pytest.mark.slow
@UNWARNED
@pytest.mark.parametrize("kind", ["calibrated", "trained"])
def test_quantized_layers(paddle, kind):
    from paddle.quantization import PTQ, QAT, QuantConfig, observers, quanters

    nn = paddle.nn
    paddle.seed(0)
    layer = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2))
    if kind == "calibrated":
        method = PTQ(QuantConfig(observers.AbsmaxObserver(), observers.AbsmaxObserver()))
    else:
        quanter = quanters.FakeQuanterWithAbsMaxObserver()
        method = QAT(QuantConfig(quanter, quanter))
    layer = method.quantize(layer if kind == "trained" else layer.eval())
    layer(paddle.to_tensor(OTHER))
    layer = layer if kind == "trained" else method.convert(layer)
    model = px.from_paddle(layer, X)
    assert len(model.inputs) == 1
    assert_matches(model(OTHER), layer.eval()(paddle.to_tensor(OTHER)).numpy())
    out, buffers = model.apply_train(model.params, model.buffers, 2 * OTHER)
    assert_matches(out, layer.train()(paddle.to_tensor(2 * OTHER)).numpy())
    state = {name: x.numpy() for name, x in layer.state_dict().items()}
    assert_matches(model.state_dict(model.params | buffers), state)


def test_an_old_paddle_gets_one_sentence(paddle, monkeypatch):
    monkeypatch.setattr(paddle, "__version__", "3.2.2")
    with pytest.raises(ImportError, match=r"needs Paddle 3.3 or newer, and this is 3.2.2"):
        px.from_paddle(paddle.nn.Tanh(), X)


def test_other_sizes_keep_a_batch_that_comes_second(paddle):
    """Paddle aborts where the labels have more rows than the logits' second size."""
    logits, labels = RNG.standard_normal((5, 2, 3), "float32"), np.int32([[1, 2], [2, 1]])
    inputs, layer = (logits, labels, np.int64([5, 4]), np.int64([2, 1])), paddle.nn.CTCLoss()
    expected = layer(*map(paddle.to_tensor, inputs)).numpy()
    assert_matches(px.from_paddle(layer, *inputs)(*inputs), expected)
