"""Optimizers over many steps, beside Paddle's own; and what its CPU kernels lack."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from tests.models.support import assert_matches
from tests.ops.checks import quick_jit
from tests.records import optimizers
from tests.support import assert_close, assert_same, random_array

pytestmark = pytest.mark.usefixtures("x32")

STEPS, RATE, SHAPE = 100, 0.02, (6, 3)
START = random_array(SHAPE, "float32")
ZERO, ONE = np.zeros(SHAPE, "float32"), np.float32(1)
MOMENTS = {"moment1": ZERO, "moment2": ZERO}
POWERS = {"beta1_pow": np.float32(0.9), "beta2_pow": np.float32(0.999)}
ADAM = MOMENTS | POWERS | {"moment2_max": None}
AMSGRAD = ADAM | {"moment2_max": ZERO}
RMSPROP = {"moment": ZERO, "mean_square": ZERO, "mean_grad": ZERO}
AVERAGES = {"avg_squared_grad": "moment_out", "avg_squared_update": "inf_norm_out"}

# Paddle's class and its options, and the op's first state and options. The rest are defaults.
DENSE = [
    ("SGD", {}, {}, {}),
    ("Momentum", {"use_nesterov": True}, {"velocity": ZERO}, {"use_nesterov": True}),
    ("Adagrad", {}, {"moment": ZERO}, {}),
    ("Adadelta", {}, dict.fromkeys(AVERAGES, ZERO), {}),
    ("RMSProp", {"centered": True}, RMSPROP, {"centered": True}),
    ("Adam", {}, ADAM, {}),
    ("AdamW", {"amsgrad": True}, AMSGRAD, {"amsgrad": True}),
    ("Adamax", {}, {"moment": ZERO, "inf_norm": ZERO, "beta1_pow": np.float32(0.9)}, {}),
    (
        "NAdam",
        {},
        MOMENTS | dict.fromkeys(["momentum_decay_pow", "beta2_pow", "mu_product"], ONE),
        {},
    ),
    ("RAdam", {}, MOMENTS | dict.fromkeys(["beta1_pow", "beta2_pow", "rho"], ONE), {}),
    ("Lamb", {}, MOMENTS | POWERS, {}),
    ("Rprop", {}, {"prev": ZERO, "learning_rate": ZERO + RATE}, {}),
    ("ASGD", {}, {"d": ZERO, "y": ZERO}, {"n": 1}),
]
LAZY = {"lazy_mode": True}
# Paddle's CPU kernel of row-sparse Adam advances the powers before it reads them. Its AdamW fails.
AHEAD = {name: x * x for name, x in POWERS.items()}
SPARSE = [
    *(case for case in DENSE if case[0] in ("SGD", "Momentum", "Adagrad", "RMSProp", "Lamb")),
    ("Adam", {}, ADAM | AHEAD, {}),
    ("Adam", LAZY | {"amsgrad": True}, AMSGRAD | AHEAD, LAZY | {"amsgrad": True}),
]
each_optimizer = pytest.mark.parametrize("case", DENSE, ids=lambda case: case[0])


def train(case, grads, **start):
    """The state after a step for each gradient. As a scan, it must keep its shapes and dtypes."""
    name, _, state, options = case
    op, options = getattr(px, name.lower()), options | {"multi_precision": "master_param" in start}

    def step(state, grad):
        results = op(**{"learning_rate": RATE} | state | options, grad=grad)._asdict()
        results = {field.removesuffix("s"): x for field, x in results.items()}
        if name == "Adamax":
            results["beta1_pow_out"] = state["beta1_pow"] * 0.9
        return {key: results[AVERAGES.get(key, f"{key}_out")] for key in state}, None

    return quick_jit(lambda *args: jax.lax.scan(step, *args)[0])(
        {"param": START} | state | start, grads
    )


def in_paddle(paddle, case, backward, batches, sparse=False):
    table = paddle.nn.Embedding(*SHAPE, sparse=sparse)
    table.weight.set_value(START)
    optimizer = getattr(paddle.optimizer, case[0])(RATE, parameters=[table.weight], **case[1])
    for batch in zip(*batches, strict=True):
        backward(table, *map(paddle.to_tensor, batch))
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
    return table.weight.numpy()


def gradients(*shape):
    """They shrink, so that AMSGrad differs from Adam, and some are 0."""
    noise = np.random.default_rng(1).standard_normal((STEPS, *shape), np.float32) + 0.3
    return noise.round(1) * np.geomspace(1, 1e-2, STEPS, dtype="float32")[:, None, None]


@each_optimizer
def test_a_hundred_steps(paddle, case):
    grads = gradients(*SHAPE)
    expected = in_paddle(
        paddle, case, lambda table, g: (table.weight * g).sum().backward(), [grads]
    )
    assert_matches(np.asarray(train(case, grads)["param"]) - START, expected - START)


@pytest.mark.slow
@pytest.mark.parametrize("case", SPARSE, ids=lambda case: f"{case[0]} {' '.join(case[1])}")
def test_a_hundred_steps_with_selected_rows(paddle, case):
    """Rows repeat, and the first is never among them. Paddle loses some unless they are sorted."""
    rows, values = np.sort(np.random.default_rng(2).integers(1, 6, (STEPS, 4))), gradients(4, 3)
    expected = in_paddle(
        paddle, case, lambda table, i, g: table(i).backward(g), [rows, values], sparse=True
    )
    state = train(case, px.SelectedRows.tree_unflatten(6, (rows[:, ::-1], values[:, ::-1])))
    assert_matches(np.asarray(state["param"]) - START, expected - START)


@pytest.mark.slow
@each_optimizer
def test_master_weights_follow_single_precision(case):
    grads = gradients(*SHAPE).astype("bfloat16")
    exact = train(case, grads.astype("float32"))
    mixed = train(case, grads, param=START.astype("bfloat16"), master_param=START)
    assert_close(mixed["master_param"], exact["param"])
    assert_same(mixed["param"], mixed["master_param"].astype("bfloat16"))


@pytest.mark.parametrize("skips", [False, True])
def test_a_lazy_step_with_master_weights(skips):
    grad, half = px.SelectedRows([4, 1, 4], np.ones((3, 3), "float16"), 6), START.astype("float16")
    state = (ZERO + 1, ZERO + 1, None, *POWERS.values(), START)
    options = {"coeff": 0.5, "multi_precision": True}
    lazy = px.adamw(half, grad, 0.5, *state, skips, lazy_mode=True, **options)
    dense = px.adamw(half, grad.to_dense(), 0.5, *state, **options)
    is_stored = np.isin(np.arange(6), [1, 4])[:, None]
    master = np.where(is_stored, dense.master_param_out, 0.75 * START)
    moments = (np.where(is_stored, x, ONE) for x in dense[1:3])
    stepped = (master.astype("float16"), *moments, *dense[3:6], master)
    assert_close(lazy, (half, *state) if skips else stepped)


def test_a_skipped_step_lets_no_nan_through():
    (grad,), found = px.check_finite_and_unscale([ZERO + np.float32([1, np.nan, np.inf])], 8.0)
    assert found.tolist() == [True]
    state = (*MOMENTS.values(), *POWERS.values())
    assert_close(px.lamb(START, grad, RATE, *state, skip_update=found), (START, *state))


def test_loss_scaling_stays_finite():
    scale = np.float32([3e38])
    assert_same(px.update_loss_scaling([ZERO], False, scale, 0, 0, 1).loss_scaling, scale)
    assert px.check_finite_and_unscale([np.float16([6e4])], 0.5).found_infinite


def test_clipping_merges_rows_and_does_not_overflow():
    clipped = px.clip_by_norm(px.SelectedRows([2, 0, 2], np.float32([1e30, 3e30, 3e30]), 3), 5.0)
    assert_close(clipped.to_dense(), np.float32([3, 0, 4]))


def test_nadam_keeps_its_schedule_once_its_power_has_underflowed():
    def mu(t):
        return 0.9 * (1 - 0.96 ** (t * 0.004) / 2)

    step = px.nadam([0.0], [1.0], 1.0, 0.0, 0.999**2999, 0.5, [0.0], [0.0])
    np.testing.assert_allclose(step.mu_product_out, 0.5 * mu(3000), rtol=1e-5)


def test_rprop_sees_the_signs_of_tiny_gradients():
    step = px.rprop([0.0, 0.0], [1e-30, -1e-30], [1e-30, 1e-30], [1.0, 1.0])
    assert_close(step.learning_rate_out, np.float32([1.2, 0.5]))


def test_a_gradient_passes_through_a_step_that_has_zeros():
    def after(grad):
        return px.adam(START, grad, RATE, **ADAM, epsilon=0.5).param_out.sum()

    assert_close(jax.grad(after)(ZERO), ZERO - 2 * RATE, loosely=2)


def test_a_new_rate_does_not_recompile(caplog):
    arrays = jax.device_put((START, ZERO))
    px.momentum(*arrays, arrays[1], 0.1, mu=0.9)
    with jax.log_compiles():
        px.momentum(*arrays, arrays[1], 0.2, mu=0.8)
    assert not caplog.records


@pytest.mark.parametrize("record", optimizers.RECORDS, ids=lambda record: record.name)
def test_nothing_is_promoted_or_broadcast_implicitly(record):
    for sample in record.samples:
        with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
            results = jax.eval_shape(sample.bind(record.op), *sample.arrays("bfloat16"))
        assert jax.tree.leaves(results)[0].dtype == jnp.bfloat16


def test_lars_takes_its_plain_rate_where_a_norm_is_zero():
    zeros, ones = np.zeros(2, "float32"), np.ones(2, "float32")
    state = [zeros, ones], [ones, zeros], [zeros, zeros], [np.float32(0.5)]
    new = px.lars_momentum(*state, lars_weight_decay=[0.25]).param_out
    assert [x.tolist() for x in new] == [[-0.5, -0.5], [0.875, 0.875]]
