"""Each pass alone: what it makes of a graph, and that the graph still computes the same."""

import dataclasses
import functools
import re
import textwrap
import warnings

import jax
import numpy as np
import pytest

import phijax as px
from phijax.lowering.backends import backend_for
from phijax.model.dialect import operations
from phijax.model.dialect.operations import record_for
from phijax.model.ir.graph import Block, Node, Value, copy
from phijax.model.ir.verifier import InvalidGraph, verify
from phijax.model.passes import elementwise, pipelines
from phijax.model.passes.affine import fold_affine
from phijax.model.passes.attention import fuse_attention
from phijax.model.passes.constants import fold_constants
from phijax.model.passes.copies import fuse_copies
from phijax.model.passes.keys import thread_keys
from phijax.model.passes.layout import to_channels_last
from phijax.model.passes.means import fuse_means
from phijax.model.passes.preparation import split_preparation
from phijax.model.passes.products import fuse_products
from phijax.model.passes.pruning import prune
from phijax.model.passes.sequences import fuse_sequences
from phijax.model.passes.simplification import simplify
from phijax.model.passes.single_assignment import single_assignment
from tests.models.graphs import Builder
from tests.models.support import assert_matches


def fuse_elementwise(graph):
    return elementwise.fuse_elementwise(graph, backend_for("cpu"))


@pytest.fixture
def b():
    return Builder()


def statements(graph):
    """The printed graph, without types, attributes and the lines for parameters."""
    lines = [line for line in str(graph).splitlines()[1:] if "takes" not in line]
    text = re.sub(r": \w+\[[^]]*\]", "", textwrap.dedent("\n".join(lines)))
    return text.splitlines()


def ops_of(graph):
    return [node.op for node in graph.body.walk()]


@pytest.fixture
def check(b, monkeypatch):
    def run(passes, *outputs):
        """The graph after these passes, which must give what the ops gave one by one."""
        monkeypatch.setattr(pipelines, "pipeline", lambda *_: passes)
        model = b.model(*outputs)
        assert_matches(model(*b.arrays), [b.values[x] for x in outputs])
        verify(functools.reduce(lambda graph, step: step(graph), passes, model.graph), record_for)
        return model.graph.with_body(model._program.plan("fused", False, "cpu").body)

    return run


def test_the_print_of_a_graph(b):
    x, w = b.input("x", (2, 3)), b.weight("w", (3, 4))
    y = b.scale(x=b.matmul(x=x, y=w), scale=np.float32([0.5]))
    branches = [b.block(lambda: [b.relu(x=y)]), b.block(lambda: [y])]
    (out,) = b.control("if", branches, condition=b.input("flag", np.array(True)))
    assert str(b.graph(out)) == textwrap.dedent("""\
        graph:
          takes x: float32[2, 3]
          takes flag: bool[]
          takes w: float32[3, 4]
          v0: float32[2, 4] = matmul(x=x, y=w)
          v1: float32[2, 4] = scale(x=v0, scale=[0.5])
          if0: float32[2, 4] = if(condition=flag)
            then:
              v0'1: float32[2, 4] = relu(x=v1)
              gives v0'1
            else:
              gives v1
          gives if0""")


def test_single_assignment(b):
    x, flag = b.input("x", (2,)), b.input("flag", np.array(True))
    overwrite = Block((Node("relu", {"x": x}, (x,)),))
    b.nodes += [
        Node("exp", {"x": x}, (x,)),
        Node("if", {"condition": flag}, (), (overwrite, Block(()))),
    ]
    b.nodes.append(copy(out := Value("out"), x))
    assert statements(
        single_assignment(b.graph(x).with_body(Block(tuple(b.nodes), (x, flag), (out,))))
    ) == [
        "x'1 = exp(x=x)",
        "x'2 = if(condition=flag)",
        "  then:",
        "    x'3 = relu(x=x'1)",
        "    gives x'3",
        "  else:",
        "    gives x'1",
        "gives x'2",
    ]


def test_pruning(b):
    x = b.input("x", (2,))
    blocks = [b.block(lambda: [b.exp(x=x), b.sin(x=x)]) for _ in range(2)]
    _, kept = b.control("if", blocks, condition=b.input("flag", np.array(True)))
    b.cos(x=kept)
    assert ops_of(prune(b.graph(kept))) == ["if", "sin", "sin"]


def test_constants(b):
    x = b.input("x", (2, 3))
    size = b.full(shape=[], value=3.0, dtype=np.dtype("int64"))
    shape = b.stack(
        x=[
            size,
            b.slice(input=b.shape64(input=x), axes=[0], starts=[0], ends=[1], decrease_axis=[0]),
        ]
    )
    assert statements(fold_constants(b.graph(b.reshape(x=x, shape=shape))))[-2:] == [
        "v4 = reshape(x=x, shape=[3, v2])",
        "gives v4",
    ]


def test_keys(b):
    x = b.input("x", (2,))
    y = b.dropout(x=b.dropout(x=b.dropout(x=x), seed=7, fix_seed=True), is_test=True)
    assert statements(single_assignment(thread_keys(b.graph(y)))) == [
        "key'1, key'2 = next_key(key=key)",
        "v0 = dropout(x=x, key=key'2)",
        "key'3 = seeded_key(seed=7)",
        "v1 = dropout(x=v0, seed=7, fix_seed=True, key=key'3)",
        "v2 = dropout(x=v1, is_test=True)",
        "gives v2",
    ]


def test_a_state_for_each_example_is_a_plain_fill(b, check):
    x, dtype = b.input("x", (7, 3, 4)), np.dtype("float32")
    state = b.full_batch_size_like(
        input=x, shape=[2, 5, -1], dtype=dtype, value=1.5, input_dim_idx=1, output_dim_idx=2
    )
    assert ops_of(check([simplify], state)) == ["shape64", "slice", "full"]


def test_simplification(b, check):
    x = b.transpose(
        x=b.transpose(x=b.input("x", (2, 6, 3, 3)), perm=[1, 0, 2, 3]), perm=[1, 0, -2, -1]
    )
    x = b.dropout(x=b.scale(x=x), p=0.25, is_test=True, mode="downscale_in_infer")
    x = b.transpose(x=b.reshape(x=x, shape=[0, 2, 3, 3, 3]), perm=[0, 2, 1, 3, 4])
    x = b.legacy_matmul(x=b.reshape(x=x, shape=[-1, 6, 3, 3]), y=b.weight("w", (3, 2)), alpha=2.0)
    x = b.matmul_with_flatten(x=x, y=b.weight("fc", (36, 4)))
    assert ops_of(check([simplify], x)) == [
        "scale",
        "channel_shuffle",
        "matmul",
        "scale",
        "flatten",
        "matmul",
    ]


def test_images_stay_channels_last(b, check):
    x = b.conv2d(input=b.input("x", (2, 3, 6, 5)), filter=b.weight("w", (4, 3, 1, 1)))
    x = b.add(x=b.relu(x=x), y=b.weight("bias", (4, 1, 1)))
    left, right = b.split_with_num(x=b.pool2d(x=x, kernel_size=[2, 2]), num=2, axis=1)
    x = b.softmax(x=b.concat(x=[right, left, b.input("y", b.values[left])], axis=1), axis=-1)
    graph = check(
        [to_channels_last], b.depthwise_conv2d(input=x, filter=b.weight("d", (6, 1, 1, 1)))
    )
    transposed = [node.arguments["x"].name for node in graph.body.nodes if node.op == "transpose"]
    assert transposed == ["x", "y", "v7"]


@pytest.mark.parametrize("images", [2, 1], ids=["the batch stays", "the batch changes"])
def test_sequences_become_images_with_no_copy(b, check, images):
    x = b.transpose(x=b.input("x", (2, 12, 4)), perm=[0, 2, 1])
    x = b.conv2d(input=b.reshape(x=x, shape=[images, 4, -1, 3]), filter=b.weight("w", (5, 4, 2, 2)))
    x = b.unsqueeze(x=b.flatten(x=x, start_axis=2), axis=[-2])
    x = b.squeeze(x=b.conv2d(input=x, filter=b.weight("v", (5, 5, 1, 3))), axis=[2])
    graph = check([to_channels_last], b.transpose(x=x, perm=[0, 2, 1]))
    assert "transpose" not in ops_of(graph)


def test_reshapes_that_touch_the_channels_keep_their_layout(b, check):
    x = b.conv2d(input=b.input("x", (1, 3, 1, 4)), filter=b.weight("w", (4, 3, 1, 1)))
    check(
        [to_channels_last],
        b.flatten(x=x, start_axis=1, stop_axis=2),
        b.squeeze(x=x, axis=[0]),
        b.unsqueeze(x=x, axis=[1]),
        b.reshape(x=x, shape=[1, 2, 8]),
    )


def batch_norm(b, x, channels):
    given = {
        name: b.weight(f"{name}{len(b.nodes)}", (channels,))
        for name in ("mean", "variance", "scale", "bias")
    }
    return b.batch_norm(x=x, **given, data_format="NHWC")


@pytest.mark.parametrize("product", ["conv2d", "conv2d_transpose", "matmul", "matmul transposed"])
def test_affine_layers_fold(b, check, product):
    x = b.input("x", (2, 4, 4, 3))
    if product == "conv2d":
        x = b.conv2d(input=x, filter=b.weight("w", (5, 3, 2, 2)), data_format="NHWC")
    elif product == "conv2d_transpose":
        x = b.conv2d_transpose(x=x, filter=b.weight("w", (3, 5, 2, 2)), data_format="NHWC")
    else:
        is_transposed = product != "matmul"
        x = b.matmul(
            x=x, y=b.weight("w", (5, 3) if is_transposed else (3, 5)), transpose_y=is_transposed
        )
    x = batch_norm(b, b.add(x=x, y=b.weight("b", (1, 1, 1, 5))), 5)
    x = b.scale(
        x=b.multiply(x=b.weight("gain", (1,)), y=x), scale=3.0, bias=0.5, bias_after_scale=False
    )
    assert ops_of(check([fold_affine], x)) == [product.split()[0], "add"]


def test_what_does_not_fold(b, check):
    x = b.conv2d(
        input=b.input("x", (2, 4, 4, 3)), filter=b.weight("w", (1, 3, 1, 1)), data_format="NHWC"
    )
    shared = b.conv2d(input=x, filter=b.weight("v", (4, 1, 1, 1)), data_format="NHWC")
    by_row = b.multiply(
        x=b.conv2d(input=x, filter=b.weights[-1], data_format="NHWC"), y=b.weight("r", (4, 1))
    )
    widened = b.multiply(x=b.matmul(x=x, y=b.weight("m", (1, 1))), y=b.weight("c", (4,)))
    graph = check([fold_affine], shared, batch_norm(b, shared, 4), by_row, widened)
    assert ops_of(graph).count("multiply") == 3


@pytest.mark.parametrize("form", ["scaled queries", "scaled scores", "masked", "one head of keys"])
def test_attention(b, check, form):
    heads = 1 if form == "one head of keys" else 3
    q, k, v = (
        b.input(n, s)
        for n, s in zip("qkv", [(2, 3, 5, 4), (2, heads, 7, 4), (2, heads, 7, 6)], strict=True)
    )
    if form == "scaled queries":
        scores = b.matmul(x=b.scale(x=q, scale=3.0), y=b.transpose(x=k, perm=[0, 1, 3, 2]))
    else:
        scores = b.divide(x=b.matmul(x=q, y=k, transpose_y=True), y=np.float32([0.25]))
    if form == "masked":
        scores = b.add(x=b.input("mask", np.float32([0, 0, -np.inf, 2, 0, 0, -1e9])), y=scores)
    graph = check([fuse_attention], b.matmul(x=b.softmax(x=scores), y=v))
    assert set(ops_of(graph)) == {"transpose", "fused_scaled_attention"}


def test_elementwise_ops_join(b, check):
    x, small = b.input("x", (2, 4, 3)), b.input("small", (2, 1, 3))
    gate = b.clip(x=b.add(x=x, y=np.float32([3])), min=0.0, max=6.0)
    shared = b.multiply(x=b.multiply(x=x, y=gate), y=b.sigmoid(x=small))
    graph = check([fuse_elementwise], b.lgamma(x=b.exp(x=shared)), shared)
    formulas = [
        re.findall(r"(\w+)\(", str(node.arguments.get("formula"))) for node in graph.body.nodes
    ]
    assert sorted(formulas) == [[], ["add", "clip", "multiply", "multiply"], ["exp"], ["sigmoid"]]


def test_shape_arithmetic_in_floats_stays_concrete(b):
    x = b.input("x", (4, 6))
    halves = b.ceil(x=b.scale(x=b.cast(x=b.shape64(input=x), dtype=np.dtype("float32")), scale=0.5))
    model = b.model(
        b.full(
            shape=b.cast(x=halves, dtype=np.dtype("int64")), value=1.0, dtype=np.dtype("float32")
        )
    )
    assert jax.jit(model.apply)({}, np.zeros((5, 8), "float32")).shape == (3, 4)


def test_products_take_their_neighbours(b, check):
    image = b.transpose(x=b.input("x", (2, 3, 4, 4)), perm=[0, 2, 3, 1])
    x = b.relu(
        x=b.conv2d(
            input=image, filter=b.weight("w", (8, 3, 3, 3)), paddings=[1], data_format="NHWC"
        )
    )
    scaled = b.multiply(x=b.input("excite", (2, 1, 1, 8)), y=x)
    y = b.tanh(
        x=b.scale(
            x=b.add(
                x=x,
                y=b.conv2d(input=scaled, filter=b.weight("v", (8, 8, 1, 1)), data_format="NHWC"),
            ),
            scale=0.01,
        )
    )
    y = b.add(
        x=b.matmul(x=y, y=b.weight("m", (5, 8)), transpose_y=True), y=b.weight("by row", (4, 5))
    )
    first, second, third = check([fuse_elementwise, fuse_products], y).body.nodes
    assert first.arguments["from_nchw"]
    assert second.arguments["input_scale"].name == "excite"
    assert third.op == "fused_matmul"


def test_convolutions_that_feed_only_each_other_join(b, check):
    def conv(x, name, size, groups=1):
        filter = b.weight(name, b.rng.uniform(-0.3, 0.3, (8, 8 // groups, size, size)).astype("f"))
        given = {"paddings": [size // 2], "groups": groups, "data_format": "NHWC"}
        return b.conv2d(input=x, filter=filter, **given)

    x = b.input("x", (2, 90, 40, 8))
    block = b.add(x=x, y=conv(b.relu(x=conv(conv(x, "a", 3), "b", 3, 8)), "c", 1))
    shared = conv(block, "d", 1)
    y = b.multiply(x=shared, y=conv(shared, "e", 1))
    by_row = b.add(x=conv(y, "f", 1), y=b.weight("no kernel takes this", (40, 1)))
    passes = [fuse_elementwise, fuse_products, fuse_sequences]
    first, second = check(passes, conv(by_row, "g", 1)).body.nodes
    assert [layer["filter"].name for layer in first.arguments["layers"]] == [*"abcd"]
    assert [layer["filter"].name for layer in second.arguments["layers"]] == [*"efg"]


def test_global_pooling_is_a_mean(b, check):
    x = b.input("x", (2, 5, 4, 3))
    pool = functools.partial(b.pool2d, x=x, pooling_type="avg", data_format="NHWC")
    whole = [pool(kernel_size=[1, 1], adaptive=True), pool(kernel_size=[2], global_pooling=True)]
    others = [
        pool(kernel_size=[1, 1]),
        pool(kernel_size=[1, 2], adaptive=True),
        pool(kernel_size=[1, 1], adaptive=True, global_pooling=True),
        pool(kernel_size=[1, 1], adaptive=True, pooling_type="max"),
    ]
    assert ops_of(check([fuse_means], *whole, *others)) == ["fused_image_mean"] * 2 + ["pool2d"] * 4


def test_copies_merge(b, check):
    x = b.transpose(x=b.input("x", (2, 5, 3, 4)), perm=[2, 0, 1, 3])
    x = b.transpose(
        x=b.slice(input=x, axes=[0, 2], starts=[-1, 1], ends=[9, -1], decrease_axis=[0]),
        perm=[0, 2, 1],
    )
    small = b.input("small", (1, 2, 3, 4))
    large = b.nearest_interp(x=small, scale=[2.0, 4.0], data_format="NHWC")
    joined = b.concat(x=[large, b.add(x=large, y=b.input("y", (1, 4, 12, 4)))], axis=3)
    parts = b.split(
        x=b.channel_shuffle(x=joined, groups=2, data_format="NHWC"), sections=[3, 5], axis=-1
    )
    assert ops_of(check([fuse_elementwise, fuse_copies], x, *parts)) == [
        *(
            "fused_copy",
            "fused_elementwise",
            "fused_concat",
            "fused_shuffle",
            "fused_split",
            "fused_split",
        )
    ]


def test_work_on_weights_is_split_off(b):
    x, w = b.input("x", (2, 3)), b.weight("w", (3, 3))
    loop = b.block(
        lambda flag, y: [flag, b.matmul(x=y, y=b.exp(x=w))],
        flag := b.input("flag", np.array(False)),
        x,
    )
    _, y = b.control("while", [loop], state=[flag, x])
    preparation, rest = split_preparation(b.graph(b.reshape(x=y, shape=[-1]), b.shape64(input=w)))
    assert [node.op for node in preparation.nodes] == ["exp"]
    assert [node.op for node in rest.walk()] == ["while", "matmul", "reshape", "shape64"]


@pytest.mark.misdeclared
@pytest.mark.misdeclared
def test_a_file_may_declare_its_values_wrongly(b):
    x = b.conv2d(input=b.input("x", (2, 3, 4, 4)), filter=b.weight("w", (4, 3, 1, 1)))
    y = b.add(x=x, y=b.input("y", (2, 1, 1, 1, 4)))
    graph, lies = (
        b.graph(y),
        {v: dataclasses.replace(v, shape=v.shape[1:]) for v in (b.inputs[1], y)},
    )
    nodes = [
        Node(
            n.op,
            {k: lies.get(x, x) for k, x in n.arguments.items()},
            (lies.get(n.results[0], n.results[0]),),
        )
        for n in b.nodes
    ]
    body = Block(tuple(nodes), tuple(lies.get(x, x) for x in graph.body.parameters), (lies[y],))
    model = b.model_of(graph.with_body(body))
    with pytest.warns(RuntimeWarning, match=r"declares '\w+' as float32\[.*runs unoptimised"):
        assert_matches(model(*b.arrays), b.values[y])
    with warnings.catch_warnings(action="error"):
        assert_matches(model(*b.arrays), b.values[y])


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda nodes: nodes[::-1], "reads an unmade value"),
        (lambda nodes: (*nodes, nodes[0]), "makes a value again"),
        (lambda nodes: nodes[:1], "gives an unmade value"),
        (lambda nodes: (nodes[0].with_arguments(axis=1), nodes[1]), "has an unknown argument"),
        (lambda nodes: (nodes[0], nodes[1].with_arguments(perm=[0, 1])), r"the shape \[2, 3\]"),
    ],
)
def test_the_verifier_finds_what_a_pass_could_break(b, damage, fault):
    graph = b.graph(b.transpose(x=b.relu(x=b.input("x", (2, 3))), perm=[1, 0]))
    verify(graph, record_for)
    body = dataclasses.replace(graph.body, nodes=damage(graph.body.nodes))
    with pytest.raises(InvalidGraph, match=fault):
        verify(graph.with_body(body), record_for)


def test_a_gpu_gets_only_the_fusions_that_it_has_kernels_for(b, network):
    model, expected = network
    plan = model._program.plan("fused", False, "gpu")
    assert not [node.op for node in plan.body.nodes if node.op.startswith("fused_")]
    model._program._plans["fused", True, "cpu"] = plan
    assert_matches(model(*b.arrays), expected)


def test_no_file_can_call_what_passes_make():
    assert not operations.FUNCTIONS.keys() & operations._FROM_PASSES.keys()


@pytest.fixture
def network(b):
    x = b.conv2d(input=b.input("x", (2, 3, 8, 8)), filter=b.weight("w", (8, 3, 3, 3)), paddings=[1])
    y = b.depthwise_conv2d(
        input=b.hardswish(x=x), filter=b.weight("d", (8, 1, 3, 3)), paddings=[1], groups=8
    )
    y = b.add(
        x=x, y=b.batch_norm(x=y, mean=b.weight("mean", (8,)), variance=b.weight("variance", (8,)))
    )
    return b.model(y), b.values[y]


def variants(function, *args):
    choices = px.lowering.explain(function, *args, platform="cpu")
    return {x.variant for x in choices if x.call.startswith("fused_")}


def test_fused_models_under_every_transformation(b, network):
    (model, expected), (x,) = network, b.arrays
    assert_matches(jax.jit(model.apply)(model.params, x), expected)
    assert_matches(jax.jit(model)(x), expected)
    each = jax.vmap(model.apply, (None, 1), 1)
    assert_matches(each(model.params, np.stack([x, x], 1))[:, 1], expected)
    many = jax.tree.map(lambda w: np.stack([2 * w, w]), model.params)
    assert_matches(jax.vmap(model.apply, (0, None))(many, x)[1], expected)
    assert_matches(
        jax.export.export(jax.jit(model.apply))(model.params, x).call(model.params, x), expected
    )
    assert variants(model.apply, model.params, x) == {"native"}
    assert "native" in variants(each, model.params, x[:, None])
    with px.lowering.use("xla"):
        assert variants(model.apply, model.params, x) == {"xla"}
        assert_matches(model(x), expected)


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_batch_norm_in_training_fuses_with_its_activation(b, order):
    x, names = b.input("x", (3, 5, 4, 6)), ("mean", "variance", "scale", "bias")
    given = {name: b.weight(name, (6,)) for name in names}
    y = b.sync_batch_norm(x=x, **given, is_test=False, data_format="NHWC")
    model = b.model(b.tanh(x=b.add(x=y, y=x)))
    (_, formula) = model._program.plan("differentiable", False, "cpu").body.nodes
    assert formula.arguments["normalised"] == [0, 1, 2]

    def by_formula(p, x):
        unit = (x - x.mean((0, 1, 2))) / (x.var((0, 1, 2)) + 1e-5) ** 0.5
        return jax.numpy.tanh(unit * p["scale"] + p["bias"] + x)

    def derivatives(function, *args):
        gradient = jax.grad(lambda *args: (function(*args) ** 3).sum(), (0, 1))
        return gradient(*args) if order == 1 else jax.jvp(gradient, args, args)[1]

    ours, theirs = (
        jax.jit(functools.partial(derivatives, f))(model.params, *b.arrays)
        for f in (model.apply, by_formula)
    )
    assert_matches(ours, jax.device_get(theirs))


def test_gradients_reach_the_files_own_weights(b, network):
    (model, _), (x,) = network, b.arrays

    def by_ops(p):
        y = px.conv2d(x, p["w"], paddings=1)
        z = px.depthwise_conv2d(px.hardswish(y), p["d"], paddings=1)
        return y + px.batch_norm(z, p["mean"], p["variance"]).out

    expected = jax.device_get(jax.jit(jax.grad(lambda p: by_ops(p).var()))(model.params))
    assert_matches(jax.grad(lambda p: jax.jit(model.apply)(p, x).var())(model.params), expected)
    ours, theirs = (
        jax.jvp(f, [model.params], [model.params])[1] for f in (lambda p: model.apply(p, x), by_ops)
    )
    assert_matches(ours, np.asarray(theirs))
