"""A graph neural network as Paddle exports it, with sizes that differ from call to call."""

import numpy as np
import pytest

import phijax as px
from tests.models.support import assert_gradients_match, assert_matches, gradients, paddle_gradients
from tests.support import random_array

pytestmark = pytest.mark.slow


def test_outputs_and_gradients(paddle, tmp_path):
    geometric = paddle.geometric

    class Network(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.features, self.scores = paddle.nn.Linear(3, 4), paddle.nn.Linear(3, 1)

        def forward(self, x, src, dst, graph_ids):
            score = self.scores(x)
            weights = paddle.tanh(geometric.send_uv(score, score, src, dst, "sub"))
            x = geometric.send_ue_recv(self.features(x), weights, src, dst, "mul", "mean")
            x = geometric.send_u_recv(x, dst, src, "sum", out_size=paddle.shape(x)[0])
            return geometric.segment_max(x, graph_ids)

    paddle.seed(0)
    layer, spec = Network(), paddle.static.InputSpec
    specs = [spec([None, 3]), *(spec([None], "int64") for _ in range(3))]
    paddle.jit.save(layer, str(tmp_path / "model"), specs)
    edges = np.random.default_rng(0).integers(6, size=(2, 20))
    inputs = [random_array((6, 3), "float32"), *edges, np.array([0, 0, 0, 1, 1, 1])]
    model, expected = px.load(tmp_path), layer(*map(paddle.to_tensor, inputs))
    assert_matches(model(*inputs), expected.numpy())
    assert_gradients_match(
        gradients(model, model.params, inputs), paddle_gradients(paddle, layer, [expected])
    )
