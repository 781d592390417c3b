"""`@tuned` and `variant` on definitions of every form. Each variant here is off by 100, to show."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.core.variants import require, variant

X = np.arange(6, dtype="float32").reshape(2, 3)


def make(family, **options):
    def affine(bias, x, terms, *, gain=1.0):
        out = gain * x + sum(terms) + (0 if bias is None else bias)
        return out, {"double": 2 * out}

    def types(bias, x, terms, *, gain=1.0):
        return x, {"double": x}

    is_native = family == "native"
    tuned = (
        px.lowering.tuned(result=types, batched=("x", "terms")) if is_native else px.lowering.tuned
    )
    function, batches = tuned(affine), []

    @variant(family, function, **options)
    def _(result, bias, x, terms, *, gain):
        require(gain > 0, "the gain is negative")
        assert result[1]["double"].shape == x.shape
        batches.append(len(x))
        return jax.tree.map(lambda out: out + 100, affine(bias, x, terms, gain=gain))

    return function, batches


@pytest.mark.parametrize(
    ("family", "opaque"), [("cpu", False), ("cpu", True), ("native", True)], ids=str
)
def test_trees_none_and_keywords_reach_a_variant(family, opaque):
    function, _ = make(family, opaque=opaque)

    def run(x, gain):
        return function(None, x, (x, 2 * x), gain=gain)

    out, others = jax.jit(lambda x: run(x, 2.0))(X)
    assert (out.tolist(), others["double"].tolist()) == (
        (5 * X + 100).tolist(),
        (10 * X + 100).tolist(),
    )
    assert jax.jit(lambda x: run(x, -1.0))(X)[0].tolist() == (2 * X).tolist()
    with px.lowering.use("xla"):
        assert jax.jit(lambda x: run(x, 2.0))(X)[0].tolist() == (5 * X).tolist()
    gradient = jax.grad(lambda x: sum(out.sum() for out in jax.tree.leaves(run(x, 2.0))))(X)
    assert (gradient == 15).all()
    (choice,) = px.lowering.explain(lambda x: run(x, 2.0), X, platform="cpu")
    assert choice.call == "affine(None, float32[2,3], (float32[2,3], float32[2,3]), gain=2.0)"
    assert choice.variant == family


def test_a_variant_needs_a_tuned_definition():
    for definition in ("affine", jnp.sin):
        with pytest.raises(TypeError, match="expected a function under @tuned"):
            variant("cpu", definition)


def test_vmap_gives_a_native_kernel_a_larger_batch():
    function, batches = make("native")
    many = np.stack([X, 2 * X, 3 * X, 4 * X], 1)
    out, _ = jax.jit(jax.vmap(lambda x: function(X[0], x, (X, X[:1])), 1))(many)
    np.testing.assert_array_equal(out, many.swapaxes(0, 1) + X + 2 * X[0] + 100)
    assert batches == [8]
    out, _ = jax.jit(jax.vmap(lambda bias: function(bias, X, ())))(X)
    np.testing.assert_array_equal(out, X[:, None] + X)


def test_a_native_kernel_is_for_cpus_and_is_not_exported():
    function, batches = make("native")
    program = jax.jit(lambda x: function(None, x, ())[0])
    assert jax.export.export(program)(X).call(X).tolist() == X.tolist()
    assert px.lowering.explain(program, X, platform="cuda")[0].variant == "xla"
    mesh = jax.sharding.Mesh(jax.devices()[:2], ("rows",))
    assert not batches
    sharded = jax.device_put(X, jax.NamedSharding(mesh, jax.P("rows")))
    assert program(sharded).tolist() == (X + 100).tolist()
    assert batches[-1] == len(X) // 2
    per_shard = jax.shard_map(program, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
    assert jax.jit(per_shard)(X).tolist() == (X + 100).tolist()
