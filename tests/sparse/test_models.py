"""Layers of `paddle.sparse.nn` load, are captured, and train."""

import jax
import numpy as np
import pytest

import phijax as px
from tests.support import assert_close

pytestmark = [pytest.mark.usefixtures("x32"), pytest.mark.filterwarnings("ignore:When training")]
GRID = (2, 6, 6, 6)


def cloud(count, seed=0):
    random = np.random.default_rng(seed)
    sites = np.sort(random.choice(np.prod(GRID), count, replace=False))
    return np.stack(np.unravel_index(sites, GRID)), random.normal(size=(count, 2)).astype("float32")


def make_layer(paddle, downsamples, pools):
    nn = paddle.sparse.nn

    class Network(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.first = nn.SubmConv3D(2, 4, 3, key="a", bias_attr=False)
            self.norm, self.relu = nn.BatchNorm(4), nn.LeakyReLU(0.1)
            self.second = nn.SubmConv3D(4, 4, 3, key="a")
            self.last = paddle.nn.Sequential(
                *[nn.Conv3D(4, 3, 3, stride=2, padding=1)] * downsamples,
                *[nn.MaxPool3D(2)] * pools,
                nn.ReLU6(),
            )

        def forward(self, indices, features):
            x = paddle.sparse.sparse_coo_tensor(indices, features, [*GRID, 2], stop_gradient=False)
            return self.last(self.second(self.relu(self.norm(self.first(x))))).values()

    paddle.seed(0)
    specs = [paddle.static.InputSpec([4, None], "int64"), paddle.static.InputSpec([None, 2])]
    with paddle.utils.unique_name.guard():
        return Network(), specs


def test_an_export_loads_and_takes_any_number_of_points(paddle, tmp_path):
    layer, specs = make_layer(paddle, downsamples=True, pools=False)
    layer.eval()
    paddle.jit.save(layer, str(tmp_path / "model"), specs)
    model = px.load(tmp_path / "model")
    assert len(model.buffers) == 2
    for inputs in (cloud(60), cloud(35, 1), cloud(60, 2)):
        assert_close(model(*inputs), layer(*map(paddle.to_tensor, inputs)).numpy(), loosely=4)
    with pytest.raises(IndexError, match=r"indices in \[0, 2\)"):
        model(inputs[0] + 1, inputs[1])


@pytest.mark.slow
@pytest.mark.parametrize("is_submanifold", [True, False])
def test_a_captured_layer_trains_as_in_paddle(paddle, is_submanifold):
    layer, _ = make_layer(paddle, not is_submanifold, not is_submanifold)
    inputs = cloud(60)
    model = px.from_paddle(layer, *inputs)

    def loss(params, *inputs):
        out, buffers = model.apply_train(params, model.buffers, *inputs)
        return (out**2).sum(), buffers

    step = jax.value_and_grad(loss, has_aux=True)
    (value, buffers), grads = (jax.jit(step) if is_submanifold else step)(model.params, *inputs)
    expected = (layer(*map(paddle.to_tensor, inputs)) ** 2).sum()
    expected.backward()
    state = layer.state_dict()
    assert_close(value, expected.numpy(), loosely=8)
    assert_close(grads, {name: state[name].grad.numpy() for name in grads}, loosely=16)
    assert_close(buffers, {name: state[name].numpy() for name in buffers}, loosely=4)
    assert (len(grads), len(buffers)) == (5 if is_submanifold else 7, 2)


@pytest.mark.filterwarnings("ignore:What you save", "ignore:no variable")
def test_the_other_functions_in_an_export(paddle, tmp_path):
    sparse = paddle.sparse

    def forward(indices, features):
        x = sparse.sparse_coo_tensor(indices, features, [*GRID, 2])
        y = sparse.add(sparse.pow(sparse.sin(x), 2), sparse.multiply(x, 3.0))
        y = sparse.slice(sparse.nn.functional.softmax(y), [1], [1], [5])
        return y.indices(), sparse.sum(y, 1).to_dense(), sparse.divide(y, 2.0).values()

    paddle.jit.save(
        paddle.jit.to_static(forward, make_layer(paddle, 0, 0)[1], full_graph=True),
        str(tmp_path / "model"),
    )
    indices, features = cloud(60)
    is_kept = (indices[1] > 0) & (indices[1] < 5)
    weights = np.exp(np.sin(features) ** 2 + 3 * features)[is_kept]
    weights /= weights.sum(1, keepdims=True)
    at, total = indices[:, is_kept] - np.c_[[0, 1, 0, 0]], np.zeros((2, 6, 6, 2), "float32")
    np.add.at(total, (at[0], at[2], at[3]), weights)
    assert_close(
        px.load(tmp_path / "model")(indices, features), (at.astype("int32"), total, weights / 2)
    )


def test_a_sparse_example_is_refused(paddle):
    with pytest.raises(TypeError, match="dense indices and values"):
        px.from_paddle(paddle.sparse.nn.ReLU(), paddle.eye(3).to_sparse_coo(2))
