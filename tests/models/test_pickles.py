"""`load_params`, against `paddle.save`."""

import os
import pickle

import jax.numpy as jnp
import numpy as np
import pytest

import phijax as px
from tests.support import assert_same


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pdparams"


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_a_state_dict(paddle, small, path, protocol):
    state = small[0].state_dict()
    paddle.save(state, str(path), protocol)
    loaded = px.load_params(path)
    assert [*loaded] == [*state]
    for name, tensor in state.items():
        assert_same(loaded[name], tensor.numpy())
    assert [*px.load_params(str(path), graph_names=True)] == [x.name for x in state.values()]


@pytest.mark.parametrize("protocol", [2, 4])
def test_nested_and_raw_tensors(paddle, path, protocol):
    tensor, matrix = paddle.to_tensor([1.5, -2.0]), np.arange(6, dtype="int32").reshape(2, 3)
    saved = {
        "tensors": [tensor, (tensor.astype("bfloat16"), tensor.get_tensor())],
        "numpy": [np.asfortranarray(matrix), matrix.astype(">i4"), matrix[:0], np.float32(3)],
        "plain": {"epoch": 3, "rate": 0.1, "name": "é", 5: None, "done": True, "big": 2**70},
    }
    paddle.save(saved, str(path), protocol)
    loaded = px.load_params(path)
    assert loaded["plain"] == saved["plain"]
    first, (half, raw) = loaded["tensors"]
    assert half.dtype == jnp.bfloat16
    assert first.tolist() == half.tolist() == raw.tolist() == [1.5, -2]
    for ours, theirs in zip(
        loaded["numpy"], [matrix, matrix, matrix[:0], np.float32(3)], strict=True
    ):
        assert_same(ours, theirs)


def test_a_tensor_in_parts(path):
    parts = {"w@@.0": np.arange(4, dtype="float32"), "w@@.1": np.float32([4, 5])}
    parts["UnpackBigParamInfor@@"] = {"w": {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}}
    path.write_bytes(pickle.dumps(parts, 2))
    assert {k: x.tolist() for k, x in px.load_params(path).items()} == {"w": [[0, 1, 2], [3, 4, 5]]}


@pytest.mark.parametrize("protocol", [2, 4])
def test_no_code_runs(path, protocol):
    witness = path.with_name("witness")
    for call in ((os.mkdir, (str(witness),)), (eval, (f"open({str(witness)!r}, 'w')", {}))):
        payload = type("Payload", (), {"__reduce__": lambda _, call=call: call})
        path.write_bytes(pickle.dumps({"w": payload()}, protocol))
        with pytest.raises(px.ModelError, match=r"model\.pdparams asks .*code"):
            px.load_params(path)
    assert not witness.exists()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pickle.dumps(np.array([{}]), 4), "type 'O8', which is not numeric"),
        (pickle.dumps({"w": np.array([2**40])}, 4), "needs 64 bits: .*w: .*JAX_ENABLE_X64"),
        (pickle.dumps({"w": np.zeros(99)}, 4)[:-99], "is damaged"),
        (b"\x80\4\x8e" + (2**60).to_bytes(8, "little") + b".", "is damaged"),
        (b"\x80\4})" + b"\x85" * 99_999 + b"Ns.", "neither text nor an integer"),
        (b"\x80\4)" + b"\x85" * 99_999 + b".", "more than 32 deep"),
        (b"\x80\4]\x94h\0a.", "more than 32 deep"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(path, data, message):
    path.write_bytes(data)
    with pytest.raises(px.ModelError, match=rf"model\.pdparams .*{message}"):
        px.load_params(path)


def test_arrays_cannot_outgrow_the_file(path):
    recipe = np.zeros(999).__reduce__()
    twin = type("Twin", (), {"__reduce__": lambda _: recipe})
    path.write_bytes(pickle.dumps([twin(), twin()], 4))
    with pytest.raises(px.ModelError, match="larger than the file"):
        px.load_params(path)


def test_a_shared_part_is_made_once(path):
    shared = [np.zeros(2, "float32")]
    for _ in range(30):
        shared = [shared] * 9
    path.write_bytes(pickle.dumps(shared, 4))
    loaded = px.load_params(path)
    assert loaded[0] is loaded[8]
