"""One step of each optimizer. `tests/ops/test_optimizers.py` has many, and master weights.

Paddle rounds most attributes to float32, so these are numbers that it holds exactly.
"""

import jax
import numpy as np

import phijax as px
from tests.records.record import REALS, Fixed, Record, S, Sample, V, bad, in_numpy
from tests.support import FLOATS, HALVES


def _positive(*shape):
    return S(*shape, within=(1, 3))


def _power(*shape, within=(0.3, 0.7)):
    """Equal numbers that are never of half precision."""

    def adapt(x):
        return np.full(x.shape, x.flat[0], "float32" if x.dtype.name in HALVES else x.dtype)

    return S(*shape, within=within, adapt=adapt)


X, SQUARES, SMALL = S(2, 3), _positive(2, 3), S(2, 3, within=(-0.5, 0.5))
RATE, POWER, POWERS = S(1, within=(0.1, 0.5)), _power(1), _power(2, 3)
YES, NO = Fixed([True]), Fixed([False])
BETAS = (0.75, 0.875, 0.125)
ADAM = (X, X, RATE, X, SQUARES, None, POWER, POWER, None)
AMSGRAD = (*ADAM[:5], SQUARES, *ADAM[6:])
LAMB = (X, X, RATE, X, SQUARES, POWER, POWER, None)
XS, ALL_SQUARES, RATES, ALL_POWERS = [X, S(4)], [SQUARES, _positive(4)], [RATE] * 2, [POWER] * 2


def in_place(name, adapt=lambda *args: args):
    """Paddle overwrites the state, and refuses to do so where a gradient is wanted."""

    def call(paddle, *args):
        if paddle.in_dynamic_mode():
            args = jax.tree.map(lambda x: x.detach() if paddle.is_tensor(x) else x, args)
        results = getattr(paddle._C_ops, f"{name}_")(*adapt(*args))
        # In a graph, it gives True for an optional result.
        return [
            results[0].get_defining_op().result(i) if x is True else x
            for i, x in enumerate(results)
        ]

    return call


def _record(op, *calls, errors=(), adapt=lambda *args: args, **options):
    samples = [call if isinstance(call, Sample) else Sample(*call) for call in calls]
    in_paddle = in_place(op.__name__, adapt)
    return Record(op, FLOATS, samples, errors=list(errors), in_paddle=in_paddle, **options)


def _with_rescaled_grad(param, grad, *rest):
    """Paddle's CPU kernel ignores `rescale_grad`, which its GPU kernel applies."""
    if rest[-1] != 1:
        grad = jax.tree.map(lambda x: x * rest[-1], grad)
    return param, grad, *rest[:-1], 1.0


def _with_scaled_rate(param, grad, rate, *rest):
    """Paddle's CPU kernel applies `lr_ratio` to the decay alone, and its GPU kernel to both."""
    return param, grad, rate if rest[10] == 1 else rate * rest[10], *rest[:10], 1.0, *rest[11:]


def _lars(paddle, param, grad, velocity, rates, master, *attributes):
    """Eagerly, Paddle has it only in the old calling convention."""
    if not paddle.in_dynamic_mode():
        return in_place("lars_momentum")(paddle, param, grad, velocity, rates, master, *attributes)
    lists = jax.tree.map(lambda x: x.detach(), [param, grad, velocity, rates, param, velocity])
    names = "mu", "lars_coeff", "lars_weight_decay", "epsilon", "multi_precision", "rescale_grad"
    pairs = [x for pair in zip(names, attributes, strict=True) for x in pair]
    paddle._legacy_C_ops.lars_momentum(*lists, *pairs)
    return *lists[4:], None


def _averaging(counts, window, most, least):
    return X, X, X, X, *(Fixed([count]) for count in counts), window, most, least


def _scaling(found, good, bad, scale=_positive(1), stops=False):  # noqa: B008
    counts = (Fixed([count], "int32") for count in (good, bad))
    return XS, found, scale, *counts, 3, 2, 2.0, 0.5, stops


RECORDS = [
    _record(
        px.sgd,
        (X, RATE, X, None, False),
        (S(), RATE, S(), None, False),
        errors=[
            bad("grad: expected shape [2, 3], received [3]", X, RATE, S(3)),
            bad("learning_rate: expected one number", X, X, RATE),
            bad("master_param: expected an array, since multi_precision", X, RATE, X, None, True),
            bad("master_param: expected None without multi_precision", X, RATE, X, X),
            bad("master_param: expected shape [2, 3]", X, RATE, X, S(3), True),
            bad("grad: expected the dense shape [3]", S(3), 0.1, grad=px.SelectedRows([0], [1], 2)),
        ],
    ),
    _record(
        px.momentum,
        (X, X, X, RATE, None, 0.75, False, "l2_decay", 0.25, False, 1.0),
        (X, X, X, RATE, None, 0.75, True, "", 0.25, False, 0.5),
        errors=[
            bad("velocity: expected shape [2, 3]", X, X, S(2), RATE),
            bad("expected one of ['', 'l2_decay']", X, X, X, RATE, regularization_method="l1"),
        ],
        adapt=_with_rescaled_grad,
    ),
    _record(
        px.merged_momentum,
        (XS, XS, XS, RATES, None, 0.75, True, ["l2_decay", ""], [0.25, 0.5], False, 1.0),
        (XS, XS, XS, [RATE], None, 0.75, False, [], [], False, 0.5),
        errors=[
            bad("grad: expected 2 items, one for each param, received 1", XS, [X], XS, RATES),
            bad("velocity[1]: expected shape [4]", XS, XS, [X, X], RATES),
            bad("regularization_coeff: expected 2", XS, XS, XS, RATES, None, 0.5, False, [""] * 2),
            bad("a list of strings", XS, XS, XS, RATES, regularization_method="l2_decay"),
        ],
        adapt=_with_rescaled_grad,
    ),
    Record(
        px.lars_momentum,
        FLOATS,
        [
            Sample(XS, XS, XS, RATES, None, 0.75, 0.5, [0.25, 0.125], 0.125, False, 0.5),
            Sample([X], [X], [X], [RATE], None, 0.75, 0.5, [0.0], 0.0, False, 1.0),
        ],
        in_paddle=_lars,
        errors=[bad("lars_weight_decay: expected 2 items", XS, XS, XS, RATES, None, 1, 1, [1] * 3)],
    ),
    _record(px.asgd, (X, X, RATE, X, X, _positive(1), None, False)),
    _record(
        px.rprop,
        (X, X, X, SQUARES, None, V([0.75, 2.5]), V([0.5, 1.25]), False),
        errors=[
            bad("learning_rate: expected shape [2, 3]", X, X, X, RATE),
            bad("etas: expected shape [2]", X, X, X, X, etas=[0.5]),
        ],
    ),
    _record(px.adagrad, (X, X, SQUARES, RATE, None, 0.125, False)),
    _record(px.adadelta, (X, X, SQUARES, SQUARES, RATE, None, 0.75, 0.125, False)),
    _record(
        px.rmsprop,
        (X, SQUARES, X, X, RATE, SMALL, None, 0.125, 0.75, 0.5, True, False),
        (X, SQUARES, X, X, RATE, SMALL, None, 0.125, 0.75, 0.5, False, False),
        errors=[bad("mean_grad: expected an array, since centered", X, X, X, X, 1, centered=True)],
    ),
    _record(
        px.adam,
        (*ADAM, None, *BETAS, False, 1000, False, False, False),
        (*AMSGRAD, NO, *BETAS, True, 1000, False, True, True),
        (*AMSGRAD, YES, *BETAS, False, 1000, False, False, True),
        errors=[
            bad("moment2_max: expected an array, since amsgrad is set", *ADAM, amsgrad=True),
            bad("beta2_pow: expected one number", *ADAM[:7], X),
            bad("skip_update: expected the dtype bool", *ADAM, 0.9, error=TypeError),
            bad("and hyperparameters by keyword", *ADAM[:8], 0.9),
            bad(
                "beta2_pow: expected the dtype float32 or float64, received float16",
                *ADAM[:7],
                Fixed([0.999], "float16"),
                error=TypeError,
            ),
        ],
    ),
    _record(
        px.adamw,
        (*AMSGRAD, NO, *BETAS, 1.0, 0.25, True, False, 1000, False, False, True),
        (*ADAM, None, *BETAS, 0.5, 0.25, True, False, 1000, False, True, False),
        (*ADAM, None, *BETAS, 0.5, 0.25, False, False, 1000, False, False, False),
        (*ADAM, YES, *BETAS, 1.0, 0.25, True, False, 1000, False, False, False),
        adapt=_with_scaled_rate,
    ),
    _record(
        px.merged_adam,
        *(
            (XS, XS, RATES, XS, ALL_SQUARES, peaks, ALL_POWERS, ALL_POWERS, None, *BETAS, *flags)
            for peaks, flags in [(None, [False] * 3), (ALL_SQUARES, [False, True, True])]
        ),
        errors=[bad("beta2_pow: expected 2 items", XS, XS, RATES, XS, XS, None, RATES, [POWER])],
    ),
    _record(px.adamax, (X, X, RATE, X, SQUARES, POWER, None, *BETAS, False)),
    _record(
        px.nadam,
        (X, X, RATE, POWERS, POWERS, POWERS, X, SQUARES, None, *BETAS, 0.25, False),
        errors=[bad("beta2_pow: expected shape [2, 3]", X, X, RATE, POWERS, POWER, POWERS, X, X)],
    ),
    _record(
        px.radam,
        *(
            (X, X, RATE, POWERS, POWERS, _power(2, 3, within=rho), X, SQUARES, None, *BETAS, False)
            for rho in [(1, 2), (9, 10)]  # The variance is trusted, and it is not.
        ),
    ),
    _record(
        px.lamb,
        (*LAMB, NO, 0.25, *BETAS, False, False),
        (*LAMB, None, 0.0, *BETAS, False, False),
        (*LAMB, None, 0.0, *BETAS, True, False),
        (*LAMB, YES, 0.25, *BETAS, False, False),
    ),
    _record(
        px.average_accumulates,
        _averaging((3, 2, 20), 0.25, 8, 2),
        _averaging((4, 2, 20), 0.25, 8, 2),
        _averaging((3, 2, 99), 0.25, 4, 2),
        _averaging((3, 2, 7), 0.25, 2**62, 5),
        _averaging((3, 2, 16383), 0.25, 8, 2),
        _averaging((7, 2, 16383), 0.25, 8, 2),
        errors=[
            bad("max_average_window: expected at least min_", *_averaging((0, 0, 0), 0.5, 1, 2)),
            bad("in_num_updates: expected an integer", X, X, X, X, 0, 0, 0.0, 1, error=TypeError),
        ],
    ),
    _record(
        px.check_finite_and_unscale,
        (XS, _positive(1)),
        errors=[bad("x: expected a list of arrays", X, 2.0, error=TypeError)],
    ),
    _record(
        px.update_loss_scaling,
        _scaling(NO, 2, 1),
        _scaling(NO, 1, 0),
        _scaling(YES, 2, 0),
        _scaling(YES, 0, 1, S(1, within=(3, 9))),
        _scaling(YES, 0, 1, S(1, within=(1.1, 1.9))),
        _scaling(YES, 1, 1, stops=True),
        errors=[
            bad("incr_every_n_steps: expected 1 or more", XS, NO, 2.0, 0, 0, 0),
            bad("found_infinite: expected one number", XS, [True, False], 2.0, 0, 0),
        ],
    ),
    Record(
        px.clip_by_norm,
        REALS,
        [Sample(X, 1.5), Sample(X, 512.0), Sample(V([0, 0]), 1.0)],
        lambda x, limit: in_numpy(lambda x: x * limit / max(np.linalg.norm(x), limit))(x),
        [bad("max_norm: expected values in [0, inf]", X, -1.0)],
    ),
]
