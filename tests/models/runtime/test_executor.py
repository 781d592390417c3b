"""A plain call runs as launches of native kernels, and gives what the traced graph gives."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import phijax as px
from phijax.lowering.cpu.native.target import is_supported, use_target
from phijax.model.profiling import nodes_left_to_xla
from tests.models.graphs import Builder
from tests.models.random_graphs import RandomGraph
from tests.models.support import assert_matches, published

pytestmark = pytest.mark.skipif(
    not is_supported(), reason="no kernels are written for this machine"
)


def network():
    b = Builder()
    x = b.conv2d(
        input=b.input("x", (2, 3, 9, 8)), filter=b.weight("w", (20, 3, 3, 3)), paddings=[1]
    )
    x = b.pool2d(x=b.hardswish(x=x), kernel_size=[2, 2])
    x = b.transpose(x=b.reshape(x=x, shape=[0, 20, -1]), perm=[0, 2, 1])
    x = b.layer_norm(
        x=x, scale=b.weight("scale", (20,)), bias=b.weight("bias", (20,)), begin_norm_axis=2
    )
    return b.model(b.softmax(x=b.matmul(x=x, y=b.weight("m", (20, 7)))))


def image(i):
    return np.random.default_rng(i).standard_normal((1 + i % 3, 3, 6 + i, 31 - i), "float32")


def traced(model, *arrays):
    with px.lowering.use("xla"):
        return model(*arrays)


def test_a_new_shape_compiles_nothing(compilations):
    model = network()
    model(image(0))
    compilations.clear()
    results = [model(image(i)) for i in range(1, 6)]
    assert not compilations
    for i, y in enumerate(results, 1):
        assert_matches(y, traced(model, image(i)))
    assert compilations


@pytest.mark.parametrize("name", ["ocr_det", "ocr_cls", "ocr_rec"])
@pytest.mark.slow
def test_ocr_leaves_nothing_to_xla_and_stays_in_bounds(name):
    model = px.load(published(name))
    x = np.random.default_rng(0).random((2, 3, 32, 192), "float32")
    with use_target(checked=True):
        assert_matches(model(x), traced(model, x))
    assert not nodes_left_to_xla(model)


@pytest.mark.parametrize(
    "seed", [*range(1000, 1015), *(pytest.param(i, marks=pytest.mark.sweep) for i in range(600))]
)
def test_a_random_graph_in_checked_mode(seed):
    graph = RandomGraph(seed)
    model = graph.model(*graph.outputs)
    with use_target(checked=True):
        ours = model(*graph.arrays)
    for got, want in zip(*map(jax.tree.leaves, (ours, traced(model, *graph.arrays))), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        scale = np.abs(np.asarray(want)[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(got, want, atol=1e-4 * scale)


def test_a_node_with_no_kernel_is_left_to_xla_and_named():
    b = Builder()
    x = b.lgamma(x=b.exp(x=b.matmul(x=b.input("x", (3, 4)), y=b.weight("w", (4, 4)))))
    model = b.model(y := b.matmul(x=x, y=b.weight("v", (4, 2))))
    assert_matches(model(*b.arrays), b.values[y])
    (left,) = nodes_left_to_xla(model)
    assert "= lgamma: kernels have no rule for lgamma" in left
    (named,) = (x for x in px.lowering.explain(model, *b.arrays) if "a plain call" in x.reason)
    assert "= lgamma(" in named.call
    assert named.variant == "xla"


def embedder():
    b = Builder()
    ids = b.input("ids", np.ones((2, 300), "int64"))
    words = b.embedding(x=ids, weight=b.weight("words", (5, 4)), padding_idx=2)
    places = b.embedding(x=b.cumsum(x=ids, axis=-1), weight=b.weight("places", (2000, 4)))
    return b.model(b.gather(x=b.add(x=words, y=places), index=np.int64([3, 0, 3]), axis=2))


def test_lookups_compile_nothing(compilations):
    model, rng = embedder(), np.random.default_rng(0)
    words, places = (np.asarray(model.params[name]) for name in ("words", "places"))
    for length in (300, 301, 317):
        compilations.clear()
        ids = rng.integers(5, size=(2, length))
        expected = words[ids] * (ids != 2)[..., None] + places[ids.cumsum(1)]
        assert_matches(model(ids), expected[..., [3, 0, 3]])
    assert not compilations


@pytest.mark.parametrize("word", [-1, 5])
def test_a_lookup_out_of_range(word):
    model, ids = embedder(), np.ones((2, 300), "int64")
    expected = model(ids)
    with pytest.raises(IndexError, match=f"received {word}"):
        model(np.where(np.arange(300) == 7, word, ids))
    assert_matches(model(ids), np.asarray(expected))


def test_results_outlive_the_next_calls_of_many_threads():
    model = network()
    expected = [traced(model, image(i)) for i in range(3)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda i: model(image(i % 3)), range(240)))
    for i, y in enumerate(results):
        assert_matches(y, expected[i % 3])


def test_a_result_that_is_a_view_does_not_follow_the_input():
    b = Builder()
    model = b.model(b.reshape(x=b.input("x", (64, 1024)), shape=[-1]))
    x = np.asarray(jax.numpy.ones((64, 1024))).copy()
    y = model(x)
    x[:] = 0
    assert (y == 1).all()


def test_a_call_stays_on_the_device_of_its_arrays():
    model = network()
    for x in (jax.device_put(image(0), jax.devices()[1]), jax.numpy.asarray(image(0))) * 2:
        y = model(x)
        assert (y.device, y.committed) == (x.device, x.committed)


def test_a_plain_call_under_a_mesh():
    model, expected = network(), traced(network(), image(0))
    with jax.set_mesh(jax.make_mesh((4,), ("batch",))):
        assert_matches(model(image(0)), np.asarray(expected))


def test_the_arena_is_freed_with_its_model(small_heap):
    model = network()
    model(image(0))
    ((arena, _),) = model._program.plan("fused", True, "cpu")._launcher._arenas._idle
    memory = weakref.ref(arena.base)
    del model, arena
    gc.collect()
    assert memory() is None


def test_sizes_stay_known_after_a_graph_break(compilations):
    b = Builder()
    x = b.input("x", (4, 6))
    sizes, found = b.shape64(input=x), b.nonzero(condition=x)
    y = b.scale(x=x, scale=b.cast(x=b.numel(x=found), dtype=np.dtype("float32")))
    for _ in range(10):
        y = b.lgamma(x=b.abs(x=b.reshape(x=b.flatten(x=y), shape=sizes)))
    model = b.model(y)
    compilations.clear()
    assert_matches(model(*b.arrays), b.values[y])
    assert len(compilations) < 10
