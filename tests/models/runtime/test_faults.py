"""A model computes at its file's widths, and fails where Paddle does, however it is called."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from phijax.model.passes.normal_form import normalize

INT64, FLOAT32, FLOAT64 = map(np.dtype, ("int64", "float32", "float64"))
TABLE = np.arange(1000, dtype="float32")[:, None]


def through_grad(model):
    def run(*inputs):
        def loss(scale):
            out = model.apply(jax.tree.map(lambda w: w * scale, model.params), *inputs)
            return scale * out.sum(), out

        return jax.grad(loss, has_aux=True)(1.0)[1]

    return run


def through_vmap(model):
    return lambda *inputs: jax.vmap(model)(*(np.stack([x, x]) for x in inputs))[1]


CALLS = {
    "plain": lambda model: model,
    "jit": lambda model: lambda *inputs: jax.jit(model.apply)(model.params, *inputs),
    "grad": through_grad,
    "jit of grad": lambda model: jax.jit(through_grad(model)),
    "vmap": through_vmap,
    "jit of vmap": lambda model: lambda *xs: jax.jit(jax.vmap(model))(*(x[None] for x in xs))[0],
}
WITH_EXPORT = CALLS | {
    "export": lambda model: lambda *xs: jax.export.export(jax.jit(model))(*xs).call(*xs)
}


@pytest.mark.parametrize("way", WITH_EXPORT)
def test_a_hash_has_64_bits(b, way):
    hashed = b.scale(x=b.input("a", np.array([30000])), scale=100003, bias=8)
    rows = b.embedding(x=b.remainder(x=hashed, y=np.array(1000)), weight=b.weight("table", TABLE))
    assert WITH_EXPORT[way](b.model(rows))(np.array([30000])).tolist() == [[8]]


@pytest.mark.parametrize("way", WITH_EXPORT)
def test_float64_within(b, way):
    wide = b.scale(x=b.cast(x=b.input("x", np.float32([1, 61])), dtype=FLOAT64), bias=1.7e9)
    out = b.subtract(
        x=b.multiply(x=wide, y=b.weight("one", np.ones(1))),
        y=b.weight("start", np.array([1.7e9 + 0.5])),
    )
    result = WITH_EXPORT[way](b.model(out))(np.float32([1, 61]))
    assert (result.dtype, result.tolist()) == (FLOAT32, [0.5, 60.5])


@pytest.mark.parametrize("way", WITH_EXPORT)
def test_ops_that_jax_traces_again_when_it_lowers_them(b, way):
    x = b.multiply(
        x=b.cast(x=b.input("x", np.float32([3, 1, 2])), dtype=FLOAT64),
        y=b.weight("w", np.array([1e-9])),
    )
    steps = b.scale(x=b.cumsum(x=b.argsort(x=b.sigmoid(x=x)), axis=0), scale=1.0)
    out = b.scale(x=b.subtract(x=steps, y=np.array([0.5, 1, 1.5])), scale=4e9)
    np.testing.assert_allclose(WITH_EXPORT[way](b.model(out))(*b.arrays), [1, 3, 6], 1e-5)


def test_the_gradient_of_what_is_wide_within(b):
    x = b.cast(x=b.input("x", np.float32([3])), dtype=FLOAT64)
    model = b.model(b.multiply(x=b.square(x=x), y=b.weight("w", np.array([0.1]))))
    for gradient in (jax.grad, lambda f, a: jax.jit(jax.grad(f, a))):
        by_w, by_x = gradient(lambda p, x: model.apply(p, x)[0], (0, 1))(
            model.params, np.float32([3])
        )
        assert (by_w["w"].dtype, by_x.dtype) == (FLOAT32, FLOAT32)
        np.testing.assert_allclose([by_w["w"], by_x], [[9], [0.6]], 1e-7)


def test_host_inputs_keep_their_digits(b):
    t, r, n = (
        b.input(name, x)
        for name, x in zip(
            "trn",
            [1.7e9 + np.array([0, 1, 61]), np.array([0.275, 0.3]), np.array([2**40 + 5])],
            strict=True,
        )
    )
    later, earlier = (b.slice(input=t, axes=[0], starts=[s], ends=[e]) for s, e in ((1, 3), (0, 2)))
    outputs = (
        b.subtract(x=later, y=earlier),
        b.ceil(x=b.scale(x=r, scale=40.0)),
        b.remainder(x=n, y=np.array(16)),
    )
    model = b.model(*outputs)
    for results in (
        model(*b.arrays),
        jax.jit(lambda: model(*b.arrays))(),
        model(*(x.tolist() for x in b.arrays)),
    ):
        assert [y.tolist() for y in results] == [[1, 60], [11, 12], [5]]


def fails(way, model, inputs, kind, message):
    """Within a compiled program, an error reaches the caller as one of JAX's."""
    expected = (jax.errors.JaxRuntimeError, ValueError) if "jit" in way else kind
    with pytest.raises(expected, match=message):
        jax.block_until_ready(CALLS[way](model)(*inputs))


@pytest.mark.parametrize("way", CALLS)
def test_an_unknown_word(b, way):
    rows = b.embedding(x=b.input("ids", np.array([1, 2])), weight=b.weight("table", TABLE))
    model = b.model(b.cast(x=b.argmax(x=rows, axis=0), dtype=FLOAT32))
    assert CALLS[way](model)(np.array([3, 999])).tolist() == [1]
    message = r"in \[0, 1000\), received 1000. In the node v0 = embedding\(ids: int64\[2\], table"
    fails(way, model, [np.array([3, 1000])], IndexError, message)


def _write(b, i, values, count, dropped):
    bounds = {"starts": [i], "ends": [b.scale(x=i, bias=count)], "steps": [1], "axes": [0]}
    return b.set_value_with_tensor(x=TABLE[:4], values=values, **bounds, decrease_axes=dropped)


BAD = {
    "starts: expected indices": (lambda b, i: _write(b, i, TABLE[0], 1, [0]), 4, IndexError),
    "a slice of 2 elements": (lambda b, i: _write(b, i, TABLE[:2], 2, []), 3, ValueError),
    "one_hot": (lambda b, i: b.one_hot(x=i, num_classes=10), 10, IndexError),
    "scatter": (lambda b, i: b.scatter(x=TABLE[:4], index=i, updates=TABLE[:1]), 4, IndexError),
    "gather": (
        lambda b, i: b.gather(x=TABLE[:4], index=b.scale(x=i, scale=2**40, bias=-(2**40))),
        2,
        IndexError,
    ),
    "floor_divide": (lambda b, i: b.floor_divide(x=np.array([7]), y=i), 0, ValueError),
    "remainder": (lambda b, i: b.remainder(x=np.array([7]), y=i), 0, ValueError),
    "divide": (lambda b, i: b.divide(x=np.array([7]), y=i), 0, ValueError),
    "fit int32.*JAX_ENABLE_X64": (lambda b, i: b.multiply(x=i, y=i), 100000, ValueError),
}


@pytest.mark.parametrize("way", ["plain", "jit"])
@pytest.mark.parametrize("name", BAD)
def test_bad_values(b, name, way):
    build, value, kind = BAD[name]
    model = b.model(out := build(b, b.input("i", np.array([1]))))
    assert CALLS[way](model)(np.array([1])).tolist() == b.values[out].tolist()
    fails(way, model, [np.array([value])], kind, name)


def test_a_program_of_gradients_alone_fails_too(b):
    model = b.model(b.embedding(x=b.input("ids", np.array([1])), weight=b.weight("table", TABLE)))
    gradient = jax.jit(jax.grad(lambda params, ids: model.apply(params, ids).sum()))
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="received -7"):
        jax.block_until_ready(gradient(model.params, np.array([-7])))


@pytest.mark.parametrize("way", ["plain", "jit", "vmap"])
def test_only_the_branch_that_is_taken_can_fail(b, way):
    i, flag = b.input("i", np.array([1])), b.input("flag", np.array(True))
    blocks = [
        b.block(lambda: [b.gather(x=TABLE[:4], index=i)]),
        b.block(lambda: [b.gather(x=TABLE, index=i)]),
    ]
    model = b.model(*b.control("if", blocks, condition=flag))
    assert CALLS[way](model)(np.array([9]), np.array(False)).tolist() == [[9]]
    fails(way, model, [np.array([9]), np.array(True)], IndexError, r"\[-4, 4\), received 9")


@pytest.mark.parametrize("way", ["plain", "jit"])
@pytest.mark.parametrize("is_counted", [True, False], ids=["scan", "while"])
def test_a_fault_in_a_loop(b, way, is_counted):
    i, end = b.input("i", np.array([0])), b.input("end", np.array([8]))

    def trip(_, n, i, total):
        n, i = b.increment(x=n), b.increment(x=i)
        goes_on = b.less_than(x=n, y=np.array([8]) if is_counted else end)
        return goes_on, n, i, b.add(x=total, y=b.gather(x=TABLE[:10], index=i))

    start = [np.array([True]), np.array([0]), b.values[i], TABLE[:1]]
    body = b.block(trip, *(b.value("", x) for x in start))
    model = b.model(b.control("while", [body], state=[start[0], start[1], i, start[3]])[-1])
    assert CALLS[way](model)(np.array([0]), np.array([8])).tolist() == [[36]]
    fails(way, model, [np.array([5]), np.array([2**31 - 1])], IndexError, "received 10")


@pytest.mark.parametrize(
    "kind", ["Auto", "Explicit", "shard_map", "shard_map over one axis", "no mesh"]
)
def test_a_fault_on_one_device_of_several(b, kind):
    model = b.model(b.embedding(x=b.input("ids", np.array([1])), weight=b.weight("table", TABLE)))
    axis_type = getattr(jax.sharding.AxisType, kind, jax.sharding.AxisType.Explicit)
    mesh, rows = jax.make_mesh((2, 2), ("batch", "other"), (axis_type,) * 2), PartitionSpec("batch")
    apply = model.apply
    if kind.startswith("shard_map"):
        axes = {"batch", "other"} if kind == "shard_map" else {"batch"}
        apply = jax.shard_map(
            apply, in_specs=(PartitionSpec(), rows), out_specs=rows, axis_names=axes
        )
    total = jax.jit(lambda ids: apply(model.params, ids).sum())
    if kind == "no mesh":
        mesh = jax.sharding.Mesh(mesh.devices, mesh.axis_names)
    with contextlib.nullcontext() if kind == "no mesh" else jax.set_mesh(mesh):
        assert total(jax.device_put(jnp.array([1, 2, 3, 4]), jax.NamedSharding(mesh, rows))) == 10
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="received 1234"):
            total(
                jax.device_put(jnp.array([1, 2, 1234, 4]), jax.NamedSharding(mesh, rows))
            ).block_until_ready()


def test_an_export_fills(b):
    model = b.model(b.embedding(x=b.input("ids", np.array([1])), weight=b.weight("table", TABLE)))
    ids = np.array([5, 1000])
    np.testing.assert_equal(
        np.array(jax.export.export(jax.jit(model))(ids).call(ids)), [[5], [np.nan]]
    )


def test_a_graph_in_which_nothing_can_go_wrong_checks_nothing(b):
    model = b.model(b.argmax(x=b.matmul(x=b.input("x", (2, 3)), y=b.weight("w", (3, 4))), axis=1))
    assert "phijax_raise" not in str(jax.make_jaxpr(model.apply)(model.params, *b.arrays))


def test_an_error_has_the_node_and_the_shapes_of_the_file(b):
    x = b.conv2d(input=b.input("x", (1, 3, 6, 8)), filter=b.weight("w", (4, 3, 1, 1)))
    model = b.model(b.add(x=x, y=b.input("y", (1, 4, 6, 8))))
    message = r"In the node v1 = add\(v0: float32\[1, 4, 5, 8\], y: float32\[1, 4, 6, 8\]\)"
    with pytest.raises(ValueError, match=message):
        model(np.ones((1, 3, 5, 8), "float32"), b.arrays[1])


@pytest.mark.parametrize("seeding", ["fixed", "tensor"])
def test_a_seeded_op_draws_as_it_does_by_itself(b, seeding):
    x, seed = b.input("x", (64,)), b.input("seed", np.int32([5]))
    y = b.dropout(
        x=x, **{"seed": 7, "fix_seed": True} if seeding == "fixed" else {"seed_tensor": seed}
    )
    model = b.model_of(normalize(b.graph(y)))
    for run in (model, jax.jit(model)):
        np.testing.assert_array_equal(run(*b.arrays), b.values[y])
