"""The choice among definitions and variants, and kernels under transformations."""

import json

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.lowering.cpu.native.target import is_supported
from phijax.lowering.gpu import measured
from tests.support import HAS_INTERPRETER, PAD_MODES, assert_close, needs_interpreter, random_array

Z = jax.ShapeDtypeStruct((512,), "complex64")


def kernel_count(function, *args):
    lowered = jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",))
    return lowered.as_text().count("custom_call @mosaic_gpu")


def variants(function, *args, platform="cuda"):
    choices = px.lowering.explain(function, *args, platform=platform)
    return {choice.call.partition("(")[0]: choice.variant for choice in choices}


def loss(x):
    framed = px.pad(px.expand(x, [2, -1]), [0, 0, 1, 2], mode="reflect")
    return (px.abs(framed) ** 3).sum()


@pytest.mark.parametrize(
    ("mode", "platform", "variant"),
    [
        ("auto", "cpu", "cpu"),
        ("auto", "cuda", "xla"),
        ("xla", "cpu", "xla"),
        ("xla", "cuda", "xla"),
        ("pallas", "cpu", "cpu"),
        ("pallas", "cuda", "pallas"),
        pytest.param("interpret", "cpu", "pallas", marks=needs_interpreter),
    ],
)
def test_what_each_mode_runs(mode, platform, variant):
    with px.lowering.use(mode):
        assert variants(px.angle, Z, platform=platform) == {"angle": variant}
        text = jax.jit(px.angle).trace(Z).lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.atan2" in text) == (variant == "xla")
    assert ("mosaic_gpu" in text) == ((variant, platform) == ("pallas", "cuda"))


def test_modes_nest_and_retrace_a_jitted_function():
    function = jax.jit(lambda z: px.angle(z))
    with px.lowering.use("pallas"):
        assert kernel_count(function, Z) == 1
        with px.lowering.use("xla"):
            assert kernel_count(function, Z) == 0
        assert px.lowering.current() == "pallas"


def test_bad_modes():
    with pytest.raises(ValueError, match=r"expected one of .*'gpu'"), px.lowering.use("gpu"):
        pass


@pytest.mark.skipif(HAS_INTERPRETER, reason="this JAX has the interpreter")
def test_a_mode_that_this_jax_lacks():
    with pytest.raises(RuntimeError, match=r"JAX 0\.11\.2 or newer"), px.lowering.use("interpret"):
        pass


def test_the_backward_pass_uses_kernels_in_the_mode_of_its_forward_pass():
    @jax.jit  # Its derivative is traced after the block has ended.
    def in_mode(x):
        with px.lowering.use("pallas"):
            return loss(x)

    x = jnp.ones(200)
    assert kernel_count(in_mode, x) == 2
    assert kernel_count(jax.grad(in_mode), x) == 5
    assert set(variants(jax.grad(in_mode), x).values()) == {"pallas"}


def test_explain_gives_the_reason():
    def reasons(function, *args):
        with px.lowering.use("pallas"):
            return " ".join(map(str, px.lowering.explain(function, *args, platform="cuda")))

    assert "xla (no pallas variant: complex64 is not covered)" in reasons(
        lambda z: px.pad(z, [1, 1]), Z
    )
    assert "xla (no pallas variant: none is written)" in reasons(px.as_real, Z)
    assert "xla (vmap batches the definition)" in reasons(jax.vmap(px.abs), jnp.ones((2, 3)))
    assert "xla (a size is symbolic or 0)" in reasons(px.abs, jnp.ones(0))


def _on_cpu(function, *args, **kwargs):
    (choice,) = px.lowering.explain(function, *args, platform="cpu", **kwargs)
    return choice


@pytest.mark.skipif(not is_supported(), reason="no kernels are written for this kind of machine")
def test_explain_gives_a_native_kernels_own_reason(x64):
    x, mesh = jnp.ones((64, 64), "float32"), jax.sharding.Mesh(jax.devices()[:2], "batch")
    assert _on_cpu(px.matmul, x, y=x, transpose_y=True).variant == "native"
    assert "no native variant: a side is too short" in _on_cpu(px.matmul, x, x[:, :1]).reason
    assert "no native variant: it is for float32" in _on_cpu(px.softmax, x.astype(float)).reason
    rows = jax.P("batch")
    mapped = jax.shard_map(px.softmax, mesh=mesh, in_specs=rows, out_specs=rows)
    assert _on_cpu(mapped, x).variant == "native"
    assert "@phijax_" in jax.jit(mapped).lower(x).as_text()
    assert _on_cpu(jax.vmap(px.softmax), x.reshape(2, 32, 64)).variant == "native"
    sharded = jax.device_put(x, jax.NamedSharding(mesh, rows))
    is_native = 'target="phijax_' in jax.jit(px.softmax).lower(sharded).compile().as_text()
    assert (_on_cpu(px.softmax, sharded).variant == "native") == is_native


def test_auto_picks_a_kernel_only_where_it_was_measured(monkeypatch):
    monkeypatch.setattr(measured, "winners", lambda: {"abs(float32[tiled,tiled])": "pallas"})
    for shape, dtype, variant in [
        ((8192, 4096), "float32", "pallas"),
        ((8192, 4097), "float32", "xla"),
        ((8192, 4096), "int32", "xla"),
        ((128, 128), "float32", "xla"),
    ]:
        assert variants(px.abs, jax.ShapeDtypeStruct(shape, dtype)) == {"abs": variant}


def test_measurements_of_another_card_do_not_apply(monkeypatch, tmp_path):
    monkeypatch.setattr(measured, "TABLE", tmp_path / "table.json")
    measured.TABLE.write_text(json.dumps({"another card": {"abs(float32[tiled])": "pallas"}}))
    assert measured.winners.__wrapped__() == {}


def test_the_pallas_mode_works_without_a_gpu():
    x = random_array((200,), "float32")
    expected = jax.grad(loss)(x)
    with px.lowering.use("pallas"):
        assert_close(jax.grad(loss)(x), expected)
        with jax.disable_jit():
            assert_close(jax.grad(loss)(x), expected)


@needs_interpreter
@pytest.mark.parametrize(
    "transform",
    [
        jax.grad,
        jax.jacfwd,
        jax.hessian,
        lambda f: jax.grad(lambda x: jax.grad(f)(x) @ x),
        lambda f: lambda x: jax.vmap(jax.grad(f))(jnp.stack([x, -x])),
        lambda f: jax.grad(jax.checkpoint(f)),
        lambda f: jax.grad(lambda x: jax.lax.map(f, jnp.stack([x, 2 * x])).sum()),
        lambda f: lambda x: jax.linear_transpose(lambda y: px.pad(y, [1, 0]), x[1:])(x),
        lambda f: jax.grad(lambda x: f(px.pad(x, [1, 1], x[0]))),
    ],
    ids=["grad", "jacfwd", "hessian", "grad2", "vmap", "remat", "scan", "transpose", "pad_value"],
)
def test_kernels_under_transformations(transform):
    x = random_array((4,), "float32")
    expected = jax.jit(transform(loss))(x)
    with px.lowering.use("interpret"):
        assert_close(jax.jit(transform(loss))(x), expected)


@needs_interpreter
@pytest.mark.parametrize("op", [px.abs, px.angle])
def test_numerical_gradients_of_complex_kernels(op, x64):
    with px.lowering.use("interpret"):
        chex.assert_numerical_grads(op, (random_array((3,), "complex128"),), order=2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize(
    ("op", "shape"),
    [
        (px.abs, (256, 256)),
        (lambda x: px.angle(px.as_complex(x)), (256, 256, 2)),
        (lambda x: px.abs(px.as_complex(x)), (256, 256, 2)),
        (lambda x: px.as_real(px.conj(px.as_complex(x))), (256, 256, 2)),
        (lambda x: px.expand(x, [256, 2048]), (2048,)),
        (lambda x: px.expand(x, [256, 2048]), (256, 1)),
        *((lambda x, m=m: px.pad(x, [0, 0, 4, 4, 4, 4], mode=m), (4, 256, 256)) for m in PAD_MODES),
        *((lambda x, m=m: px.pad(x, [0, 0, 9, 9, 20, 0], mode=m), (4, 99, 99)) for m in PAD_MODES),
    ],
)
def test_temporaries_are_no_larger_than_the_largest_operand(op, shape, dtype):
    x = jax.ShapeDtypeStruct(shape, dtype)
    out_grad = jax.eval_shape(op, x)
    largest = max(np.dtype(a.dtype).itemsize * a.size for a in (x, out_grad))
    for function in (lambda x, _: op(x), lambda x, g: jax.vjp(op, x)[1](g)):
        memory = jax.jit(function).lower(x, out_grad).compile().memory_analysis()
        assert memory.temp_size_in_bytes <= largest
