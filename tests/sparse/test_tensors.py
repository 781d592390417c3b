"""The tensors themselves: bad input, dtypes, large shapes, dispatch, and other libraries."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from jax.experimental import sparse as jax_sparse

import phijax as px
from phijax.sparse import SparseCooTensor, SparseCsrTensor
from tests.sparse.support import FORMS, array, dense, tensor, traced
from tests.support import assert_close, strict_modes

pytestmark = pytest.mark.usefixtures("x32")
sp = px.sparse


def matrix(form="coo", shape=(4, 5), seed=0):
    return tensor(form, shape, seed, dtype="float32")


def cloud(form="coo"):
    return tensor(form, (1, 4, 5, 2), dense_axes=1, dtype="float32")


KERNEL = array((3, 3, 2, 2), dtype="float32")
BAD_CALLS = [
    (lambda: SparseCooTensor([[0, 3]], [1, 2], [3]), IndexError, r"\[0, 3\), received 3"),
    (lambda: SparseCooTensor([[0], [-1]], [1], [3, 3]), IndexError, r"indices\[1\].*received -1"),
    (lambda: SparseCooTensor(np.int64([[2**32]]), [1], [3]), IndexError, "indices"),
    (lambda: SparseCooTensor([[0.0]], [1], [3]), TypeError, "indices: expected an integer"),
    (lambda: SparseCooTensor([[0]], [1, 2], [3]), ValueError, r"values: expected shape \[1\]"),
    (lambda: SparseCooTensor([[0], [0]], [1], [3]), ValueError, "1 to 1 sparse axes"),
    (lambda: SparseCooTensor([[0]], [1], [2**31]), OverflowError, "JAX_ENABLE_X64"),
    (lambda: SparseCsrTensor([0, 2, 1, 2], [0, 1], [1, 2], [3, 2]), ValueError, "rise from 0"),
    (lambda: SparseCsrTensor([1, 2], [0, 1], [1, 2], [1, 2]), ValueError, "rise from 0"),
    (lambda: SparseCsrTensor([0, 1], [0, 1], [1, 2], [1, 2]), ValueError, "2 entries in all"),
    (lambda: SparseCsrTensor([0, 1], [2], [1], [1, 2]), IndexError, "cols"),
    (lambda: SparseCsrTensor([0, 1], [0], [1], [2, 2]), ValueError, r"crows: expected shape \[3\]"),
    (lambda: matrix().with_values([1.0]), ValueError, "with_values: values"),
    (lambda: sp.relu(np.ones(2)), TypeError, "relu: x: expected a sparse tensor"),
    (lambda: sp.add(matrix(), matrix(shape=(5, 4))), ValueError, r"add: y: expected shape"),
    (lambda: sp.add(matrix(), np.ones(4)), ValueError, "add: y: expected a shape that"),
    (lambda: matrix() + np.ones(5), TypeError, "add: y: expected a sparse tensor"),
    (lambda: px.exp(matrix()), TypeError, "exp: x: expected an array"),
    (lambda: sp.coalesce(matrix(), size=1), ValueError, "coalesce: size: expected at least"),
    (lambda: jax.jit(sp.to_sparse_coo)(np.ones(2)), ValueError, "pass size="),
    (lambda: jax.jit(sp.matmul)(matrix(), matrix().T), ValueError, "pass size="),
    (lambda: jax.jit(sp.conv3d)(cloud(), KERNEL), ValueError, "pass size="),
    (lambda: sp.cast(matrix(shape=(200, 1)), "int8"), TypeError, "holds 200"),
    (lambda: sp.matmul(matrix(), np.ones((4, 2))), ValueError, r"\[4, 5\] and \[4, 2\]"),
    (lambda: sp.masked_matmul(np.ones((4, 2)), np.ones((2, 4)), matrix()), ValueError, "product"),
    (lambda: sp.reshape(matrix(), [3, -1]), ValueError, "20 elements"),
    (lambda: sp.transpose(matrix(), [0]), ValueError, "perm: expected 2 axes"),
    (lambda: sp.conv3d(matrix(), KERNEL), ValueError, "only dense axis"),
    (lambda: sp.conv3d(cloud(), KERNEL[:, :, :1]), ValueError, "conv3d: kernel"),
    (lambda: sp.maxpool(cloud(), 9), ValueError, "holds the window"),
    (lambda: sp.maxpool(cloud(), 2, strides=0), ValueError, "strides: expected 1 or more"),
    (lambda: sp.mv(sp.to_sparse_csr([[2**16]]), [2**16]), OverflowError, "JAX_ENABLE_X64"),
    (lambda: SparseCooTensor([[0, 0]], [2**30] * 2, [1]).to_dense(), OverflowError, "X64"),
    (lambda: sp.asarray(np.ones(2)), TypeError, "asarray: obj: expected a sparse array"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_traced_indices_out_of_range_are_dropped():
    def results(indices, crows, values):
        coo = SparseCooTensor(indices, values, (2, 2))
        csr = SparseCsrTensor(crows, indices[1], values, (2, 2))
        return [(x.to_dense(), x @ jnp.eye(2), sp.values(sp.softmax(x))) for x in (coo, csr)]

    indices, values = np.array([[0, 0, 2, 1], [1, -1, 0, 9]]), np.float32([1, np.nan, 3, np.nan])
    coo, csr = traced(results, indices, np.array([0, 2, 4]), values)
    assert [x.tolist() for x in coo] == [[[0, 1], [0, 0]]] * 2 + [[1, 0, 0, 0]]
    assert [x.tolist() for x in csr] == [[[0, 1], [3, 0]]] * 2 + [[1, 1, 0, 0]]


def test_too_few_pairs_give_no_partial_sums():
    x = sp.to_sparse_coo(np.ones((2, 2), "float32"))
    assert np.isnan(traced(lambda x: sp.matmul(x, x, size=7).values[:4], x)).all()


def test_concrete_indices_need_no_size_under_jit():
    x, y = matrix("messy coo"), matrix("csr", seed=1)
    out = traced(lambda values: sp.add(x.with_values(values), y), x.values)
    assert out.nnz == np.count_nonzero(dense(x) + dense(y))


def test_entries_keep_their_order():
    x = SparseCooTensor([[0] * 4, [3, 0, 3, 1]], [[1.0], [2.0], [3.0], [-4.0]], (1, 5, 1))
    assert sp.relu(x).values.ravel().tolist() == [4, 2, 0]
    convolve = lambda x: sp.conv3d(x, np.ones((3, 1, 1)), subm=True).values.ravel()  # noqa: E731
    assert traced(convolve, x).tolist() == [4, -2, -2, 0]


def test_dense_ops_and_operators_dispatch_on_storage():
    x, y, w = matrix("csr"), matrix("messy coo", seed=1), array((5, 4), dtype="float32")
    a, b = dense(x), dense(y)
    pairs = [(px.sin(y), np.sin(b)), (2 * x - y, 2 * a - b), (-x * y, -a * b), (x.T, a.T)]
    pairs += [(x @ w, a @ w), (w @ y, w @ b), (px.matmul(x, w.T, transpose_y=True), a @ w)]
    for actual, expected in pairs:
        assert_close(dense(actual), expected)
    assert_close(dense(pickle.loads(pickle.dumps(y))), b)


@pytest.mark.parametrize("dtype", ["bfloat16", "complex64", "int16"])
def test_other_dtypes(dtype):
    a, w = np.array([[1, 0, 2], [0, 0, 3]]).astype(dtype), np.ones((3, 2), dtype)
    x = sp.cast(sp.to_sparse_csr(a), "int8")
    assert_close([x @ w, dense(x + x.T.T)], [(a @ w).astype(dtype), a + a])
    assert (x.cols.dtype, sp.sum(x).values.tolist()) == ("int8", [6])


def test_strict_modes():
    def loss(x, w, points):
        y = sp.batch_norm(sp.conv3d(points, KERNEL, size=9), w[0], w[1], is_test=False).out
        return (sp.softmax(sp.sin(x)) @ w).sum() + sp.sum(y).values.sum()

    arguments = matrix("messy csr"), jnp.ones((5, 2)), cloud("padded coo")
    with strict_modes():
        assert jax.eval_shape(jax.grad(loss, 1), *arguments).shape == (5, 2)


def test_layers_with_one_key_share_a_rulebook():
    def network(x, key):
        y = sp.relu(sp.conv3d(x, KERNEL, subm=True, key=key))
        return sp.conv3d(sp.conv3d(y, KERNEL, subm=True, key=key), KERNEL[:1], subm=True, key=key)

    for key, count in (("", 3), ("a", 2)):
        jaxpr = jax.make_jaxpr(network, 1)(cloud(), key)
        assert [x.params.get("name") for x in jaxpr.eqns].count("_find_neighbors") == count
    assert_close(network(cloud(), "a").values, network(cloud(), "").values)
    assert not sp.maxpool(network(cloud(), "a"), 2).rulebooks


def test_batch_norm_spans_devices_with_unequal_counts():
    parts = [sp.to_sparse_coo(np.float32(x)[:, None], 1, size=3) for x in ([1, 0, 0], [2, 0, 6])]

    def normalise(x):
        return sp.sync_batch_norm(x, [0.0], [1.0], is_test=False, momentum=0.5, axis_name="i")

    out = jax.vmap(normalise, axis_name="i")(jax.tree.map(lambda *xs: jnp.stack(xs), *parts))
    assert_close([out.mean_out[0], out.variance_out[1]], list(np.float32([[1.5], [0.5 + 7 / 3]])))


def test_positions_beyond_32_bits():
    n, at = 10**6, np.array([[999_999, 3, 999_999], [999_998, 5, 999_998]])
    x = SparseCooTensor(at, [1.0, 2.0, 3.0], (n, n))

    def function(x):
        grid = sp.reshape(sp.coalesce(x, size=2), [1, 10**4, 10**4, 10**4, 1])
        points = SparseCooTensor(grid.indices[:4], grid.values[:, None], grid.shape)
        return grid.indices, sp.conv3d(points, np.ones((3, 3, 3, 1, 1)), subm=True).values

    expected = np.unravel_index([3 * n + 5, n * n - 2], [1, 10**4, 10**4, 10**4, 1])
    for indices, values in (function(x), traced(function, x)):
        assert (indices.tolist(), values.tolist()) == (np.stack(expected).tolist(), [[2], [4]])


LARGE = {
    "matmul": lambda x, w: x @ w,
    "masked_matmul": lambda x, w: sp.masked_matmul(w, w.T, x).values,
    "subm_conv": lambda x, kernel: sp.conv3d(x, kernel, subm=True).values,
    "conv": lambda x, kernel: sp.conv3d(x, kernel, 1, strides=2, size=10**5).values,
}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["auto", pytest.param("xla", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", LARGE)
def test_large_problems_need_a_few_times_their_own_memory(name, mode):
    if "conv" in name:
        make, shape = SparseCooTensor, (1, 1400, 1600, 40, 16)
        floats, integers = [(10**5, 16), (3, 3, 3, 16, 16)], [(4, 10**5)]
    else:
        make, shape = SparseCsrTensor, (10**6, 10**6)
        floats, integers = [(10**7,), (10**6, 16)], [(10**6 + 1,), (10**7,)]

    def loss(values, w, *indices):
        return (LARGE[name](make(*indices, values, shape), w) ** 2).sum()

    types = [jax.ShapeDtypeStruct(x, "float32") for x in floats]
    types += [jax.ShapeDtypeStruct(x, "int32") for x in integers]
    with px.lowering.use(mode):
        sizes = jax.jit(jax.grad(loss, (0, 1))).lower(*types).compile().memory_analysis()
    own = sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    assert sizes.temp_size_in_bytes < 5 * own


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("library", ["scipy", "jax", "torch", "paddle"])
def test_other_libraries(library, request):
    eye = np.eye(2, dtype="float32")
    if library == "scipy":
        like, to_array = scipy.sparse.csc_matrix(eye), lambda x: x.toarray()
    elif library == "jax":
        like, to_array = jax_sparse.BCOO.fromdense(eye, nse=3), lambda x: x.todense()
    elif library == "torch":
        like, to_array = (
            pytest.importorskip("torch").tensor(eye).to_sparse(),
            lambda x: x.to_dense(),
        )
    else:
        like = request.getfixturevalue("paddle").to_tensor(eye).to_sparse_coo(2)
        to_array = lambda x: x.to_dense()  # noqa: E731
    assert_close(dense(sp.asarray(like)), eye)
    for x in [*map(matrix, FORMS[2:7]), matrix("csr", (2, 3, 4))]:
        theirs = sp.to_library(x, like)
        assert_close([to_array(theirs), dense(back := sp.asarray(theirs))], [dense(x)] * 2)
        assert type(back) is type(x) or x.ndim == 3
