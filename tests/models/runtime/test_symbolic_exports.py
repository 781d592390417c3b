"""Models through `jax.export` with symbolic sizes, beside Paddle at several of them."""

import jax
import numpy as np
import pytest

import phijax as px
from phijax.model.runtime.graph_breaks import graph_breaks
from tests.models import support
from tests.models.graphs import Builder
from tests.models.support import PADDLE2, assert_matches, infer, published
from tests.support import random_array, strict_modes

SHAPES = {
    "Transformer": ["b, n"],
    "Lstm": ["b, n, 3", "b"],
    "Cell": ["b, n, 3"],
    "CountedLoop": ["b, n, 4"],
    "Branches": ["b, 2, 4, 4"],
    "Images": ["b, 4, 6, 6"],
}


def export(model, *shapes, constraints=()):
    scope = jax.export.SymbolicScope(constraints)
    types = [
        jax.ShapeDtypeStruct(
            jax.export.symbolic_shape(shape, scope=scope), jax.dtypes.canonicalize_dtype(spec.dtype)
        )
        for shape, spec in zip(shapes, model.inputs, strict=True)
    ]
    with strict_modes():
        program = jax.export.export(jax.jit(model))(*types)
    return lambda *inputs: program.call(*jax.device_put(inputs))


@pytest.mark.parametrize(
    "name", [x if x == "Cell" else pytest.param(x, marks=pytest.mark.slow) for x in SHAPES]
)
def test_networks_of_paddle_2(name):
    program = export(px.load(PADDLE2 / name), *SHAPES[name])
    for inputs, outputs in support.recorded_calls(name):
        assert_matches(program(*inputs), outputs)


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_networks_of_paddle_3(zoo, exported, name):
    layer, prefix = exported(name)
    program, inputs = export(px.load(prefix), *SHAPES[name]), layer.calls[-1]
    assert_matches(program(*inputs), [y.numpy() for y in zoo.run(layer, inputs)])


@pytest.mark.slow
def test_a_live_layer_that_computes_with_its_sizes(paddle):
    nn, functional = paddle.nn, paddle.nn.functional

    class Pyramid(nn.Layer):
        def __init__(self):
            super().__init__()
            self.conv, self.attention = nn.Conv2D(2, 4, 3, 2, 1), nn.MultiHeadAttention(4, 2)

        def forward(self, x):
            y = self.conv(x)
            batch, channels, height, width = y.shape
            tokens = self.attention(
                y.reshape([batch, channels, height * width]).transpose([0, 2, 1])
            )
            y = (tokens / width).transpose([0, 2, 1]).reshape([batch, -1, height, width])
            coarse = functional.adaptive_avg_pool2d(y, 2)
            parts = [functional.interpolate(z, x.shape[2:], mode="bilinear") for z in (y, coarse)]
            return paddle.concat(parts, 1)[..., : x.shape[3] // 2 + 1]

    layer = Pyramid().eval()
    model = px.from_paddle(layer, paddle.static.InputSpec([None, 2, None, None]))
    program = export(model, "b, 2, h, w")
    for shape in [(1, 2, 5, 8), (2, 2, 9, 3)]:
        x = random_array(shape, "float32")
        assert_matches(program(x), layer(paddle.to_tensor(x)).numpy())


@pytest.mark.slow
def test_a_cache_of_fixed_size(paddle):
    class Step(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.keys = paddle.nn.Linear(2, 2)

        def forward(self, cache, x, position):
            cache = cache * 1
            cache[:, position : position + x.shape[1]] = self.keys(x)
            return cache

    layer, specs = Step().eval(), [([1, 6, 2], "float32"), ([1, None, 2], "float32"), ([], "int64")]
    model = px.from_paddle(layer, *(paddle.static.InputSpec(*spec) for spec in specs))
    assert not graph_breaks(model.graph)
    x, cache = random_array((1, 6, 2), "float32"), np.zeros((1, 6, 2), "float32")

    def loss(params):
        def step(cache, i):
            return model.apply(params, cache, jax.lax.dynamic_slice_in_dim(x, i, 2, 1), i), None

        out = jax.lax.scan(step, cache, np.arange(0, 6, 2, "int32"))[0]
        return (out * support.cotangent(out, 0)).sum(), out

    gradients, out = jax.jit(jax.grad(loss, has_aux=True))(model.params)
    expected = layer.keys(paddle.to_tensor(x))
    assert_matches(out, expected.numpy())
    assert_matches(
        [*gradients.values()][::-1], [*support.paddle_gradients(paddle, layer, [expected]).values()]
    )
    program = export(model, "1, 6, 2", "1, n, 2", "", constraints=["n <= 6"])
    assert_matches(program(program(cache, x[:, :5], 0), x[:, 5:], 5), expected.numpy())


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "shape", "sizes"),
    [
        ("ocr_det", "b, 3, 32 * h, 32 * w", [(1, 3, 32, 64), (2, 3, 96, 32)]),
        ("ocr_cls", "b, 3, 48, w", [(1, 3, 48, 192), (2, 3, 48, 75)]),
        ("ocr_rec", "b, 3, 32, w + 7", [(1, 3, 32, 9), (2, 3, 32, 101)]),
    ],
)
def test_published_models(paddle, name, shape, sizes):
    program = export(px.load(published(name)), shape)
    for x in (random_array(size, "float32") for size in sizes):
        assert_matches(program(x), infer(paddle, published(name), x))


def test_a_loop_whose_shapes_depend_on_the_size_is_refused():
    with pytest.raises(ValueError, match=r"\[b, 4\]\): while: .* with numbers for those sizes"):
        export(px.load(PADDLE2 / "GrowingLoop"), "b, 4")


def test_a_refusal_names_the_node_and_leaves_the_model_as_it_was():
    b = Builder()
    model = b.model(b.topk(x=b.input("x", (2, 3)), k=2), b.shape(input=b.inputs[0]))
    message = r"topk: x: .* 'n' >= '2' is inconclusive, .* In the node v0 = topk\(x: float32\[2, n"
    with pytest.raises(ValueError, match=message):
        export(model, "2, n")
    x = np.array([[1, 4, 2, 3]], "float32")
    largest, shape = export(model, "b, n", constraints=["n >= 2"])(x)
    assert (largest.tolist(), shape.tolist(), shape.dtype) == ([[4, 3]], [1, 4], "int32")


@pytest.mark.parametrize(
    ("compare", "step"), [("less_than", 3), ("less_equal", 2), ("less_than", 0)]
)
def test_trips_are_counted_only_where_steps_are_equal(compare, step):
    """A counter that doubles, for a step of 0, looks like one that adds 1 in its first trips."""
    b = Builder()
    x, one = b.input("x", (5,)), b.full(shape=[1], value=1, dtype=np.dtype("int64"))
    size = b.shape64(input=x)

    def trip(_, i, x):
        i = b.scale(x=i, scale=1 if step else 2, bias=step)
        return getattr(b, compare)(x=i, y=size), i, b.scale(x=x, scale=2.0)

    state = [b.less_equal(x=one, y=size), one, x]
    model = b.model(*b.control("while", [b.block(trip, *state)], state=state)[1:])
    program = export(model, "n")
    for n in (1, 7, 20):
        i, trips = 1, 0
        while not trips or i < n + (compare == "less_equal"):
            i, trips = i + (step or i), trips + 1
        counter, out = program(np.ones(n, "float32"))
        assert (counter.item(), out[0]) == (i, 2**trips)
