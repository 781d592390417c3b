"""The records that ops register, and whether what they declare is true."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pytest
from jax import Array

import phijax as px
from phijax.core.errors import ArgumentValueError
from phijax.core.op import host_op, op
from phijax.core.parameters import Ints, Tensor
from phijax.core.randomness import key_for_seed
from phijax.core.registry import record_of
from tests.records import RECORDS

OPS = px.ops.public_ops()
SAMPLES = {record.name: record for record in RECORDS}
TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


def test_every_export_has_a_record_with_its_signature():
    assert list(OPS) == px.ops.__all__
    for name, record in OPS.items():
        assert record is record_of(getattr(px, name))
        assert record.name == name
        assert list(record.parameters) == list(inspect.signature(getattr(px, name)).parameters)
        assert record.draws or "key" not in record.parameters or "query" in record.parameters, name
        assert not record.draws or record.parameters[record.draws.key].is_extension, name
        size = record.parameters.get("size")
        assert record.data_dependent or not (size and size.is_extension), name
    assert all(record_of(getattr(px.grad, name)).name == name for name in px.grad.__all__)


def test_parameters_and_results():
    x, axis = OPS["concat"].parameters.values()
    assert (x.required, x.takes_list, x.takes_ints) == (True, True, False)
    assert (axis.required, axis.default, axis.takes_list, axis.takes_ints) == (0, 0, 0, 1)
    assert [p.name for p in OPS["pad"].parameters.values() if p.is_extension] == ["mode"]
    assert OPS["split"].results == (("out", True),)
    assert OPS["rnn"].results == (("out", False), ("dropout_state_out", False), ("state", True))
    assert (OPS["relu"].grad, OPS["exp"].grad) == (px.grad.relu_grad, None)


def test_a_users_op_takes_no_name():
    @op
    def relu(x: Tensor) -> Array:
        return x

    assert record_of(relu) is not px.ops.public_ops()["relu"] is record_of(px.relu)
    with pytest.raises(TypeError, match="declared with op or host_op"):
        record_of(np.abs)
    with pytest.raises(TypeError, match="lay_out"):
        op(lay_out="axis")(relu)


class Parts(NamedTuple):
    first: Any
    rest: list[Array]


def test_a_host_op_takes_any_annotations():
    @host_op(data_dependent=True, layout="shape")
    def take_apart(x: Sequence[Array], sizes: Ints, other=None) -> Parts:
        raise ArgumentValueError("x", "more", "less")

    record = record_of(take_apart)
    assert [(p.takes_list, p.takes_ints) for p in record.parameters.values()] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    assert record.results == (("first", False), ("rest", True))
    assert (record.data_dependent, record.layout, record.draws) == (True, "shape", None)
    with pytest.raises(ValueError, match=r"^take_apart: x"):
        take_apart([], [])


@pytest.mark.parametrize(
    "name", [name for name, x in OPS.items() if px.SelectedRows in x.overloads]
)
def test_ops_with_a_sparse_overload_take_selected_rows(name):
    x = px.SelectedRows([2, 0], np.float32([[1, 4], [9, 16]]), 3)
    arguments = {"add_n": ([x, x],), "clip_by_norm": (x, 2.0), "multiply": (x, 2.0)}.get(name, (x,))
    if "grad" in OPS[name].parameters:
        call = next(calls_of(name))
        arguments = (call | {"grad": px.SelectedRows([1], call["grad"][:1], 2)}).values()
    jax.eval_shape(lambda: getattr(px, name)(*arguments))


def calls_of(name):
    """The arguments of each sample, by name."""
    record = SAMPLES[name]
    for sample in record.samples:
        arrays = sample.arrays(record.main_dtype)
        yield dict(sample.bind(inspect.signature(record.op).bind)(*arrays).arguments)


def as_image(x):
    return x.reshape((1,) * (4 - x.ndim) + x.shape)


def in_both_layouts(record, arguments):
    """The arguments for NCHW and for NHWC, or None if the rule does not cover them."""
    arrays = {name: x for name, x in arguments.items() if isinstance(x, np.ndarray)}
    if record.draws and record.draws.when(arguments):
        return None
    if record.layout == "pointwise":
        if any(x.ndim > 4 for x in arrays.values()):
            return None
        images = {name: as_image(x) for name, x in arrays.items()}
        return arguments | images, arguments | {n: x.transpose(TO_LAST) for n, x in images.items()}
    name = next(iter(record.parameters))
    images = jax.tree.leaves(arguments[name])
    if record.layout == "axis":
        if not 0 < images[0].ndim <= 4:
            return None
        axis = arguments.get("axis", record.parameters["axis"].default) % images[0].ndim
        axis += 4 - images[0].ndim
        first = arguments | {name: jax.tree.map(as_image, arguments[name]), "axis": axis}
        changes = {"axis": TO_FIRST[axis]}
    else:
        is_first = arguments.get("data_format", "NCHW") == "NCHW"
        if images[0].ndim != 4 or not is_first or arguments.get("mode") == "element":
            return None
        first, changes = arguments, {"data_format": "NHWC"}
    last = jax.tree.map(lambda x: x.transpose(TO_LAST), first[name])
    return first, first | changes | {name: last}


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("layout", ["pointwise", "data_format", "axis"])
def test_declared_layouts_hold(layout):
    names, pairs = [], []
    for name in (name for name, record in OPS.items() if record.layout == layout):
        found = filter(None, (in_both_layouts(OPS[name], call) for call in calls_of(name)))
        names.append(name)
        pairs.append(next(found, None))
        assert pairs[-1], f"no sample of {name} tests its layout"

    @jax.jit  # One program compiles much faster than hundreds.
    def run(zero):
        def call(name, arguments):
            first = next(iter(OPS[name].parameters))
            traced = jax.tree.map(lambda x: jax.lax.select(zero, x, x), arguments[first])
            return getattr(px, name)(**arguments | {first: traced})

        return [
            [call(name, side) for side in pair] for name, pair in zip(names, pairs, strict=True)
        ]

    for name, (first, last) in zip(names, jax.device_get(run(False)), strict=True):
        for a, b in zip(jax.tree.leaves(first), jax.tree.leaves(last), strict=True):
            assert a.ndim == 4 or layout == "data_format", name
            b = b.transpose(TO_FIRST) if b.ndim == 4 else b
            np.testing.assert_allclose(b, a, rtol=1e-12, atol=1e-12, err_msg=name, strict=True)


@pytest.mark.parametrize("name", [name for name, r in OPS.items() if r.layout == "shape"])
def test_shape_readers_need_no_values(name):
    function = getattr(px, name)
    assert np.array_equal(function(jax.ShapeDtypeStruct((2, 3), int)), function(np.ones((2, 3))))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    "seed", [np.int32([7]), np.int32(-7), np.int64([2**40 + 5]), np.int64(-3), np.uint32(2**31)]
)
def test_a_traced_seed_draws_as_the_eager_op(seed):
    x, draws = np.ones(64, "float32"), OPS["dropout"].draws

    @jax.jit
    def traced(seed):
        arguments = {"x": x, "seed_tensor": seed}
        assert draws.when(arguments)
        return px.dropout(**arguments, key=key_for_seed(draws.seed_of(arguments)))

    assert np.array_equal(traced(seed), px.dropout(x, seed))
    assert np.array_equal(traced(seed), px.dropout(x, seed=seed.item(), fix_seed=True))
    assert draws.seed_of({"x": x, "seed": 3}) is None
    assert not draws.when({"x": x, "is_test": True})
