"""Arrays of other libraries, on their way in and back."""

import ctypes
import dataclasses
import gc
import inspect
import struct

import array_api_strict as strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from phijax.core import dlpack
from phijax.core.conversion import snapshot
from tests.records import RECORDS
from tests.support import ALL, HALVES, assert_same, random_array

pytestmark = pytest.mark.usefixtures("x32")


class Bare:
    """An array with nothing but the protocol: no shape, no dtype, no `__array__`."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class Legacy(Bare):
    """An array from before DLPack had versions."""

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture(params=["paddle", "torch"])
def framework(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["numpy", "strict", "paddle", "torch"])
def library(request):
    known = {"numpy": np, "strict": strict}
    return known.get(request.param) or request.getfixturevalue(request.param)


def aligned(library, values):
    """A tensor over memory that XLA would use as it is."""
    assert values.nbytes >= 1 << 17
    return library.from_dlpack(snapshot(values))


def halved(framework, values):
    return framework.asarray(np.float32(values)).to(framework.bfloat16)


def check_record(record):
    for sample in record.samples[:1] if is_decorated(record.op) else record.samples:
        arrays = sample.arrays(record.narrow_dtype)
        op = sample.bind(record.op)
        results = [jax.tree.leaves(op(*given)) for given in (map(Bare, arrays), arrays)]
        for ours, expected in zip(*results, strict=True):
            assert_same(ours, expected, repr(sample))


def is_decorated(op):
    """Whether `@op` reads all of its arguments."""
    while hasattr(op, "__wrapped__"):
        if op.__code__.co_filename.endswith("dispatch_cache.py"):
            return True
        op = op.__wrapped__
    return False


@pytest.mark.sweep
@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_every_op_and_kernel_computes_the_same(record):
    check_record(record)


@pytest.mark.parametrize(
    "record", [r for r in RECORDS if not is_decorated(r.op)], ids=lambda record: record.name
)
def test_ops_that_read_their_own_arguments(record):
    sample = record.samples[0]
    arrays = sample.arrays(record.narrow_dtype)
    if "size" in inspect.signature(record.op).parameters:  # It traces, and so need not compile.
        sample = type(sample)(*sample.args, **sample.kwargs | {"size": 8})
    op = sample.bind(record.op)
    programs = [jax.make_jaxpr(lambda x=x: op(*x))() for x in (list(map(Bare, arrays)), arrays)]
    assert str(programs[0]) == str(programs[1])
    for ours, expected in zip(programs[0].consts, programs[1].consts, strict=True):
        if not jax.dtypes.issubdtype(ours.dtype, jax.dtypes.prng_key):
            assert_same(ours, expected)


def test_operands_lists_and_attributes(library):
    x, tensor = np.float32([[1, -2, 3], [4, 5, -6]]), library.asarray
    for _ in range(2):
        assert_same(px.add(tensor(x), jnp.ones(3)), x + 1)
        assert_same(px.grad.abs_grad(tensor(x), tensor(x)), abs(x))
        assert_same(px.concat([tensor(x), x], tensor(1)), np.hstack([x, x]))
        assert_same(px.abs([[tensor(x)], [x]]), abs(np.array([[x], [x]])))
        assert_same(px.reshape(tensor(x), tensor([3, 2])), x.reshape(3, 2))
        assert_same(px.reshape(x, [tensor([3]), tensor(2)]), x.reshape(3, 2))
        assert_same(px.sum(x, [1], keepdim=tensor(True)), x.sum(1, keepdims=True))
        assert_same(px.scale(x, tensor(2.0)), 2 * x)
        assert_same(px.full([1], tensor(True)), np.array([True]))
        assert_same(px.arange(tensor(3)), np.int32([0, 1, 2]))
        assert_same(px.expand_as(1.0, tensor(x)), np.ones_like(x))
        assert_same(px.shape(tensor(x)), np.int32([2, 3]))
    assert_same(px.SelectedRows(tensor([1, 0]), tensor(x), 2).to_dense(), x[::-1])
    assert_same(jax.grad(lambda w: px.sum(px.multiply(w, tensor(x))))(x), x)
    assert_same(jax.jit(lambda w: px.abs([w, tensor(x)]))(x), abs(np.array([x, x])))
    with pytest.raises(ValueError, match="reshape: shape: expected integers"):
        px.reshape(x, [tensor(6.5)])  # Paddle's own __index__ truncates.
    with pytest.raises(IndexError, match="gather: index"):
        px.gather(x, tensor([2]))


def test_there_and_back_in_every_dtype(library, x64):
    for dtype in ALL if library is not strict else sorted(set(ALL) - set(HALVES)):
        for shape in [(2, 3), (), (0, 2)]:
            x, like = random_array(shape, dtype), library.asarray([1.0])
            theirs = px.to_library(px.asarray(x), like)
            assert type(theirs) is type(like)
            assert (tuple(theirs.shape), theirs.dtype) == (shape, getattr(library, dtype, dtype))
            assert_same(px.asarray(theirs), x)


def test_a_paddle_tensor_has_no_device_id(paddle):
    x = paddle.to_tensor([1.0, -2.0])
    assert x.__dlpack_device__()[1] is None
    assert_same(px.asarray(x), np.float32([1, -2]))


def test_bfloat16_keeps_its_values(framework):
    values = np.array([[1.5, -2, 3], [4, 5, 256]], "bfloat16")
    x = halved(framework, values)
    assert_same(px.asarray(x), values)
    assert_same(px.abs(x[:, ::2]), abs(values[:, ::2]))
    assert_same(px.asarray([x, x]), np.stack([values, values]))
    assert_same(px.asarray(Legacy(x)), values)
    assert_same(px.scale(1.0, x[0, 0]), np.float32(1.5))
    assert px.to_library(px.abs(x), x).to(framework.float32).tolist() == abs(values).tolist()


def test_floats_of_8_bits(torch):
    for name in dlpack._CODES:
        x = torch.tensor([0.5, 4]).to(getattr(torch, name))
        assert (px.asarray(x).dtype.name, px.asarray(x).tolist()) == (name, [0.5, 4])
        assert px.to_library(px.asarray(x), x).dtype == x.dtype


def test_views(library):
    values = np.arange(24, dtype="float32").reshape(4, 6)
    views = [lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[:, 3], lambda x: x[2, 1]]
    if library.__name__ != "torch":  # It has no negative strides.
        views.append(lambda x: x[::-1, ::-2])
    for view in views:
        assert_same(px.asarray(view(library.asarray(values))), view(values))
        assert_same(px.assign(view(library.asarray(values))), view(values))
    repeated = library.broadcast_to(library.asarray(values[0]), (4, 6))
    assert_same(px.asarray(repeated), np.tile(values[0], (4, 1)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Variable:
    """As Flax's `nnx.Param`: a pytree that passes on the attributes of its array."""

    value: jax.Array

    def __jax_array__(self):
        return self.value

    def __array__(self, *_, **__):
        return np.asarray(self.value)

    def __getattr__(self, name):
        return getattr(self.value, name)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_objects_that_stand_for_jax_arrays(transform):
    def function(x, index):
        return px.concat([px.gather(x, index), x, px.abs([x])[0]])

    x, index = jax.device_put((np.arange(77, dtype="float32"), np.array([5, 2], "int32")))
    # The dispatch cache takes the last call for the one before.
    for box in (Variable, lambda x: x, Variable):
        assert transform(function)(box(x), box(index)).tolist() == [5, 2, *range(77), *range(77)]


def test_numpy_arrays_that_dlpack_refuses():
    assert_same(px.asarray(np.array([1, 256], ">i4")), np.int32([1, 256]))
    assert_same(px.asarray(np.array([1 + 2j], ">c16")), np.complex64([1 + 2j]))
    packed = np.array([(1, 2.5), (3, 4.5)], [("a", "u1"), ("b", "f4")])
    assert_same(px.asarray(packed["b"]), np.float32([2.5, 4.5]))
    with pytest.raises((TypeError, ValueError), match="masked"):
        px.abs(np.ma.masked_array(np.ones(1 << 15, "float32"), True))


def test_lazy_conjugates_and_negations(torch):
    z = torch.tensor([1 + 2j]).conj()
    assert z.is_conj()
    assert z.imag.is_neg()
    assert_same(px.assign(z), np.complex64([1 - 2j]))
    assert_same(px.asarray(z.imag), np.float32([-2]))
    with pytest.raises(ValueError, match="asarray: copy"):
        px.asarray(z, copy=False)


def test_a_graph_is_never_cut(framework):
    x = framework.ones([2])
    x.requires_grad = True
    calls = {
        "abs: x": lambda: px.abs(x),
        "abs: x:": lambda: px.abs([2 * x]),
        r"concat: x\[1\]": lambda: px.concat([[1.0], x]),
        "scale: scale": lambda: px.scale(1.0, x[0]),
        "asarray: obj": lambda: px.asarray(x),
    }
    for argument, call in calls.items():
        with pytest.raises(ValueError, match=f"^{argument}.* requires no gradient.*detach"):
            call()
    assert px.abs(x.detach()).tolist() == [1, 1]
    assert px.shape(x).tolist() == [2]
    assert px.to_library(jnp.ones(1), like=x).tolist() == [1]


def test_a_later_write_does_not_reach_a_result(library):
    slow = jnp.eye(512)
    for call in (
        lambda x: px.matmul(px.matmul(slow, slow), x),  # It waits for its first operand.
        lambda x: px.asarray(x, copy=True),
        lambda x: px.asarray(x.T),
        lambda x: px.SelectedRows(range(512), x, 512).value,
    ):
        for _ in range(2):
            x = aligned(library, np.ones((512, 512), "float32"))
            out = call(x)
            x[...] = 0.0
            assert np.asarray(out).all()


def test_a_later_write_reaches_neither_a_trace_nor_a_pullback(library):
    x = aligned(library, np.ones(1 << 15, "float32"))

    def product(w):
        out = px.multiply(w, x)
        x[...] = 2 * x
        return out

    assert jax.jit(product)(1.0)[0] == 1
    assert jax.grad(lambda w: product(w)[0])(1.0) == 2


def test_asarray_shares_aligned_memory(library, small_heap):
    x = aligned(library, np.ones(1 << 15, "float32"))
    address = np.from_dlpack(x).ctypes.data
    shared = [px.asarray(x), px.asarray(x, copy=False), px.asarray(x[16:])]
    assert [y.unsafe_buffer_pointer() - address for y in shared] == [0, 0, 64]
    for obj, dtype in [(x[1:], None), (x[::2], None), (x, "int32"), ([1.0], None)]:
        with pytest.raises(ValueError, match=r"asarray: copy: .* a copy is needed"):
            px.asarray(obj, dtype=dtype, copy=False)
    del x, obj
    gc.collect()
    assert np.asarray(shared[0]).all()


def test_64_bit_values(library):
    tensor = lambda values: library.asarray(np.array(values))  # noqa: E731
    assert_same(px.asarray(tensor([-5])), np.int32([-5]))
    assert_same(px.abs(tensor([-0.5])), np.float32([0.5]))
    assert_same(px.asarray(tensor([2**40]), dtype="float32"), np.float32([2**40]))
    for call in (px.asarray, px.abs, lambda x: px.multiply(x, x)):
        for values in ([2**40 + 5], [1e300]):
            with pytest.raises(ValueError, match="JAX_ENABLE_X64=1"):
                call(tensor(values))
    with pytest.raises(ValueError, match="JAX_ENABLE_X64=1"):
        px.multiply(tensor([2**20]), 2**20)
    with jax.enable_x64(True):
        assert_same(px.abs(tensor([2**40 + 5])), np.int64([2**40 + 5]))


def test_asarray_of_python_values_and_jax_arrays():
    x, last = jnp.ones(2), jax.devices()[-1]
    assert px.asarray(x) is x
    assert px.asarray(x, copy=True).unsafe_buffer_pointer() != x.unsafe_buffer_pointer()
    assert px.asarray(x, device=last).device == px.asarray([1], device=last).device == last
    assert not px.asarray(1.0).weak_type
    assert not jax.jit(px.asarray)(1.0).weak_type
    assert_same(px.asarray(bytearray([1, 2])), np.uint8([1, 2]))
    assert_same(px.asarray([1.9, True], dtype="int8"), np.int8([1, 1]))
    assert_same(px.asarray(2**70, dtype="float32"), np.float32(2**70))
    assert jax.grad(lambda a: px.asarray([a, 2 * a], dtype="float16").sum())(1.0) == 3
    assert jax.jit(lambda x: px.expand(x, px.asarray([3, 2])))(x).shape == (3, 2)
    with jax.enable_x64(True):
        assert px.asarray([1, 2**63 + 1], dtype="uint64").tolist() == [1, 2**63 + 1]
    for obj in (300, [np.nan], np.float32([1e9])):
        with pytest.raises(OverflowError, match="asarray: obj: expected values that fit int8"):
            px.asarray(obj, dtype="int8")
    for obj in (None, [None], ["1"]):
        with pytest.raises(TypeError, match="asarray: obj: expected an array"):
            px.asarray(obj, dtype="float32")
    with pytest.raises(ValueError, match="asarray: copy"):
        px.asarray(x, dtype="int8", copy=False)


def test_the_way_in_from_a_device(monkeypatch):
    """The CPU stands in for a GPU, whose memory JAX takes without NumPy."""
    monkeypatch.setattr(dlpack, "_HOST_MEMORY", ())
    values = snapshot(np.ones(1 << 15, "float32"))
    assert px.asarray(Bare(values), copy=False).unsafe_buffer_pointer() == values.ctypes.data
    rows = px.SelectedRows(range(1 << 15), Bare(values), 1 << 15)
    values[:] = 0
    assert np.asarray(rows.value).all()
    assert jax.jit(lambda: px.reshape([1, 2], Bare(np.array([2, 1]))))().shape == (2, 1)
    with pytest.raises(ValueError, match="JAX_ENABLE_X64=1"):
        px.abs(Bare(np.array([2**40])))


def test_what_cannot_be_shared(torch):
    for x in (torch.eye(2).to_sparse(), torch.ones(2, device="meta")):
        with pytest.raises(TypeError, match="abs: x: expected a dense array that DLPack can share"):
            px.abs(x)


def test_results_go_back_as_copies_in_their_structure(library):
    like = library.asarray([3.0, 1.0, 3.0])
    ours = px.unique(like, return_counts=True)
    theirs = px.to_library({"found": ours, "shape": px.shape(like)}, like)
    assert type(theirs["found"].counts) is type(theirs["shape"]) is type(like)
    assert theirs["found"].inverse is None
    assert np.from_dlpack(theirs["found"].counts).tolist() == [1, 2]
    theirs["found"].out[0] = 9.0
    assert ours.out.tolist() == [1, 3]


def test_results_go_to_the_device_of_like(torch):
    class Subclass(torch.Tensor):
        pass

    mesh = jax.make_mesh((4,), ("x",))
    sharded = jax.device_put(np.arange(8), jax.NamedSharding(mesh, jax.P("x")))
    assert px.to_library(sharded, torch.ones(1).as_subclass(Subclass)).tolist() == [*range(8)]
    assert px.to_library(sharded, torch.ones(1, device="meta")).is_meta


def test_the_way_back_without_a_framework():
    like = strict.ones(1, device=strict.Device("device1"))
    assert px.to_library(jnp.ones(2), like).device == like.device
    last = jax.devices()[-1]
    assert px.to_library(np.ones(2), jax.device_put(1, last)).device == last
    with pytest.raises(TypeError, match=r"to_library: like: .* received Bare"):
        px.to_library(jnp.ones(2), Bare(np.ones(1)))
    with pytest.raises(ValueError, match="to_library: results: expected concrete arrays"):
        jax.jit(lambda x: px.to_library(x, like))(1.0)


class Reusing:
    """A producer of bfloat16 that hands out one struct again and again, as DLPack allows."""

    def __init__(self, bits):
        self.bits, self.shape = bits, (ctypes.c_int64 * 1)(len(bits))
        # DLManagedTensor: data, device, rank, type code, bits, lanes, shape, and no deleter.
        fields = bits.ctypes.data, 1, 0, 1, 4, 16, 1, ctypes.addressof(self.shape), 0, 0, 0, 0
        self.struct = ctypes.create_string_buffer(struct.pack("PiiiBBHPPQPP", *fields))

    def __dlpack__(self, **_):
        signature = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
        new_capsule = ctypes.PYFUNCTYPE(*signature)(("PyCapsule_New", ctypes.pythonapi))
        return new_capsule(ctypes.addressof(self.struct), b"dltensor", None)

    def __dlpack_device__(self):
        return 1, 0


def test_a_producers_struct_is_left_as_it_was():
    values = np.array([1.5, -2], jnp.bfloat16)
    producer = Reusing(values.view("uint16"))
    before = producer.struct.raw
    for _ in range(2):
        assert_same(px.assign(producer), values)
        assert producer.struct.raw == before
