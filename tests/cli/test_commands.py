"""The `phijax` command."""

import io
import json
import os
import re
import resource
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest

from phijax import ops
from phijax.cli import main
from tests.models.graphs import Builder
from tests.models.programs import Program
from tests.models.support import (
    IDS,
    PADDLE2,
    X,
    archived,
    assert_matches,
    edit_ops,
    infer,
    published,
)
from tests.support import random_array


@pytest.fixture
def phijax(capsys):
    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def test_inspect_needs_neither_weights_nor_support(phijax, folder):
    edit_ops(
        folder, lambda ops: next(op for op in ops if op["#"] == "1.scale").update({"#": "1.odd"})
    )
    (folder / "model.pdiparams").unlink()
    status, text, _ = phijax("inspect", folder)
    assert status == 0
    assert "Inputs:\n  x: float32[?, 4]\n  ids: int64[?]\n" in text
    assert "Parameters:\n  12 numbers in 4 arrays\n" in text
    assert text.endswith("Unsupported:\n      1 odd\n")

    report = json.loads(phijax("inspect", folder, "--json")[1])
    assert report["inputs"][0] == {"name": "x", "shape": [None, 4], "dtype": "float32"}
    assert (len(report["parameters"]), len(report["buffers"])) == (4, 3)
    assert (report["ops"]["batch_norm"], report["unsupported"]) == (1, {"odd": 1})


def test_inspect_says_where_a_graph_breaks(phijax):
    status, text, _ = phijax("inspect", PADDLE2 / "DetectorHead")
    assert status == 0
    assert " = nonzero: the shape of its result depends on values\n" in text
    report = json.loads(phijax("inspect", PADDLE2 / "DetectorHead", "--json")[1])
    assert {"nonzero", "nms"} <= {found["op"] for found in report["breaks"]}
    assert json.loads(phijax("inspect", PADDLE2 / "Cell", "--json")[1])["breaks"] == []


def test_run(paddle, phijax, folder):
    np.save(folder / "x=1.npy", np.asfortranarray(X.astype(">f4")))
    np.save(folder / "ids.npy", IDS)
    inputs = ("--input", f"ids={folder / 'ids.npy'}", "--input", f"x={folder / 'x=1.npy'}")
    status, text, _ = phijax("run", folder, *inputs, "--output", folder / "out.npz")
    assert (status, text) == (0, "fetch_name_0: float32[4, 2]\nfetch_name_1: int64[4]\n")
    y, ids = infer(paddle, folder, X, IDS)
    with np.load(folder / "out.npz") as saved:
        assert_matches(saved["fetch_name_0"], y)
        np.testing.assert_array_equal(saved["fetch_name_1"], ids, strict=True)


def test_run_keeps_an_output_that_is_declared_wrongly(paddle, phijax, tmp_path):
    program = Program(paddle)
    program.op("exp", {"X": program.feed(IDS)}, {"Out": (y := program.variable([4], "int64"))})
    program.fetch(y)
    np.save(tmp_path / "ids.npy", IDS)
    given = f"v2={tmp_path / 'ids.npy'}"
    phijax("run", program.save(tmp_path), "--input", given, "--output", tmp_path / "out.npz")
    assert_matches(np.load(tmp_path / "out.npz")[y], np.exp(IDS))


@pytest.fixture
def run_cell(phijax, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((9, 9, 3), "float32"))
    given = ("--input", f"x={tmp_path / 'x.npy'}")
    return lambda output: phijax("run", PADDLE2 / "Cell", *given, "--output", output)


def test_a_full_disk_costs_no_old_output(run_cell, tmp_path):
    output, limits = tmp_path / "out.npz", resource.getrlimit(resource.RLIMIT_FSIZE)
    assert run_cell(output)[0] == 0
    before = output.read_bytes()
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        status, _, error = run_cell(output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, output.read_bytes()) == (1, before)
    assert error.endswith(f"File too large: '{output}'\n")
    assert sorted(os.listdir(tmp_path)) == ["out.npz", "x.npy"]


def test_a_pipe_is_written_and_not_replaced(run_cell, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert run_cell(pipe)[0] == 0
        (y,) = np.load(io.BytesIO(reader.read())).values()
    assert (y.shape, pipe.is_fifo()) == ((9, 9, 4), True)


def test_an_archive_is_inspected(phijax, folder, tmp_path):
    assert "(PIR 4)" in phijax("inspect", archived(folder, tmp_path / "model.tgz"))[1]


def test_bench_names_what_is_compiled_for_each_shape(phijax):
    b = Builder()
    x = b.input("x", (3,))
    with mock.patch("phijax.cli.bench.load", return_value=b.model(b.lgamma(x=x))):
        text = phijax("bench", "model", "--shape", "x=3", "--seconds", 0, "--nodes", 0)[1]
    assert re.search(r"Compiled for each shape: \S+ = lgamma: kernels have no rule", text)


def test_bench(phijax, folder):
    np.save(folder / "ids.npy", IDS)
    inputs = ("--shape", "x=4,4", "--input", f"ids={folder / 'ids.npy'}")
    status, text, _ = phijax("bench", folder, *inputs, "--seconds", 0, "--nodes", 99)
    assert status == 0
    assert re.search(r"First call: [\d.]+ ms\nSteady: +[\d.]+ ms \(the median of 3 calls", text)
    times, nodes = zip(*re.findall(r"^ +([\d.]+) ms +\d+%  (.*)", text, re.MULTILINE), strict=True)
    assert f"Costliest of {len(nodes)} nodes" in text
    assert list(times) == sorted(times, key=float, reverse=True)
    assert any("= embedding(" in node and "int64[4]" in node for node in nodes)


def test_bench_takes_a_loop_as_one_node(phijax):
    options = ("--shape", "x=1,4,3", "--seconds", 0, "--nodes", 99)
    assert phijax("bench", PADDLE2 / "Cell", *options)[1].count(" = while(") == 1


def test_export_leaves_free_sizes_symbolic(paddle, phijax, folder):
    status, text, _ = phijax("export", folder, "--output", folder / "out")
    assert status == 0
    assert "Inputs:\n  x: float32[n0, 4]\n  ids: int64[n0]\nOutputs:\n" in text
    program = jax.export.deserialize(bytearray((folder / "out").read_bytes()))
    for count in (1, 4):
        inputs = X[:count], IDS[:count]
        with jax.enable_x64(True):
            assert_matches(program.call(*inputs), infer(paddle, folder, *inputs))


def test_export_of_pooling_and_resizing_at_any_size(paddle, phijax, tmp_path):
    program = Program(paddle)
    x = program.feed(np.zeros((1, 2, 0, 0), "float32"))
    program.block.vars[-1].type.dense_tensor.tensor.dims[2:] = [-1, -1]
    window = {"ksize": [3, 2], "strides": [2, 3], "paddings": [1, 0], "ceil_mode": True}
    for op, attributes in [
        ("pool2d", {"pooling_type": "max", **window, "ceil_mode": False}),
        ("pool2d", {"pooling_type": "avg", **window}),
        ("pool2d", {"pooling_type": "avg", "exclusive": False, **window}),
        ("pool2d", {"pooling_type": "avg", "ksize": [1, 1], "adaptive": True}),
        (
            "nearest_interp_v2",
            {"scale": [2.0, 4.0], "interp_method": "nearest", "align_corners": False},
        ),
    ]:
        program.op(op, {"X": x}, {"Out": (y := program.variable())}, **attributes)
        program.fetch(y)
    assert phijax("export", program.save(tmp_path), "--output", tmp_path / "out")[0] == 0
    exported = jax.export.deserialize(bytearray((tmp_path / "out").read_bytes()))
    for sizes in ((4, 5), (7, 4)):
        image = random_array((1, 2, *sizes), "float32", 0)
        assert_matches(exported.call(image), infer(paddle, tmp_path, image))


@pytest.mark.slow
def test_export_of_a_published_recogniser(paddle, phijax, tmp_path):
    text = phijax("export", published("ocr_rec"), "--output", tmp_path / "out")[1]
    assert "x: float32[n0, 3, 32, n3]" in text
    assert "Where:\n  n3 >= 32" in text
    exported = jax.export.deserialize(bytearray((tmp_path / "out").read_bytes()))
    x = random_array((2, 3, 32, 50), "float32", 0)
    assert_matches(exported.call(x), infer(paddle, published("ocr_rec"), x))


def test_export_takes_sizes_platforms_and_a_seed(paddle, phijax, tmp_path, monkeypatch):
    program = Program(paddle)
    x, y = program.feed(X), program.variable()
    program.block.vars[-2].type.dense_tensor.tensor.dims[:] = [-1, -1]
    program.op("dropout", {"X": x}, {"Out": y}, dropout_prob=0.5, is_test=False)
    program.fetch(y)
    monkeypatch.chdir(tmp_path)
    options = ("--shape", f"{x}=2*k,50", "--platform", "cpu", "--platform", "cuda")
    options += ("--constraint", "k <= 3")
    text = phijax("export", program.save(tmp_path), *options)[1]
    assert f"(cpu, cuda)\nInputs:\n  {x}: float32[2*k, 50]\n  seed: uint32[]\n" in text
    exported = jax.export.deserialize(bytearray((tmp_path / "model.stablehlo").read_bytes()))
    first, second = (exported.call(np.ones((2, 50), "float32"), np.uint32(i)) for i in (0, 1))
    assert set(np.ravel(first)) == {0, 1}
    assert (first != second).any()
    assert text.endswith("Where:\n  k <= 3\n")
    with pytest.raises(ValueError, match="shape") as failure:
        exported.call(np.ones((8, 50), "float32"), np.uint32(0))
    assert "constraint k <= 3" in f"{failure.value} {failure.value.__cause__}"


def test_ops(phijax):
    assert phijax("ops", "log1")[1] == "log10(x)\nlog1p(x)\n"
    assert "\nflash_attn(" in phijax("ops", "attention")[1]
    assert phijax("ops", "a?s")[1] == "abs(x)\n"
    assert len(phijax("ops")[1].splitlines()) == len(ops.public_ops())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required: COMMAND"),
        (["inspect", "nowhere"], "nowhere: no such model"),
        (["ops", "nothing"], "no op matches 'nothing'"),
        (["bench", "."], "x: float32[?, 4] has free sizes: give --shape x="),
        (["bench", ".", "--shape", "y=1"], "--shape y: the inputs are x: "),
        (["bench", ".", "--shape", "x=-1,4"], "--shape x: expected numbers"),
        (["bench", ".", "--shape", "x=1,3", "--shape", "ids=1"], "x: expected the shape [?, 4]"),
        (["export", ".", "--shape", "x=n,3"], "x: expected the shape [?, 4]"),
        (["export", ".", "--shape", "x=n,(("], "syntax error"),
        (["export", PADDLE2 / "DetectorHead"], "cannot be one program, because of the node"),
        (["run", "."], "expected the inputs (x: "),
        (["run", ".", "--input", "x.npy"], "expected NAME=FILE.npy"),
        (["run", ".", "--input", "x=gone.npy"], "gone.npy"),
        (["run", ".", "--input", "x=model.json"], "model.json is damaged, or is not a .npy file"),
        (["run", ".", "--input", "x=objects.npy"], "objects.npy is damaged, or is not a .npy file"),
        (["run", ".", "--input", "x=x.npy", "--input", "ids=x.npy"], "ids: expected the dtype"),
    ],
)
def test_an_error_is_one_line(phijax, folder, monkeypatch, arguments, message):
    monkeypatch.chdir(folder)
    np.save("x.npy", X)
    np.save("objects.npy", np.array([{}]))
    status, out, error = phijax(*arguments)
    assert (bool(status), out, error.count("\n")) == (True, "", 1)
    assert message in error


def test_as_a_module_and_without_paddle(folder):
    command = [sys.executable, "-X", "importtime", "-m", "phijax", "inspect", folder]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert "(PIR 4)" in run.stdout
    assert "paddle" not in run.stderr
