"""The benchmarks compute the right things and draw the right conclusions. Nothing here is timed."""

import io
import json
import subprocess
import sys

import pytest

from benchmarks import ways
from benchmarks.cpu import network_cases, tensor_cases
from benchmarks.gpu import __main__ as gpu
from benchmarks.gpu import kernels, ptx, stage, variants
from benchmarks.harness import report, timing
from benchmarks.harness.cases import cases
from benchmarks.harness.jobs import memory_of, tasks
from benchmarks.training_steps import __main__ as training_steps
from benchmarks.training_steps.libraries import check
from benchmarks.training_steps.networks import NETWORKS

pytestmark = [pytest.mark.usefixtures("x32"), pytest.mark.slow]


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.name)
def test_each_case_is_right_at_its_full_size(case):
    for task in tasks(case):
        result = task.jax_job(case.phijax)()
        task.check("phijax", result)
        largest = max(x.nbytes for x in [*task.inputs, *task.expected, *task.jax_program(None)[1]])
        assert 3e6 <= largest <= 25e6


@pytest.mark.parametrize(
    "case",
    [*tensor_cases.most_used(), *tensor_cases.chains(), *tensor_cases.hard()],
    ids=lambda case: case.name,
)
def test_each_tensor_case_is_right_and_needs_little_memory(case):
    for task in tasks(case):
        task.check("phijax", task.jax_job(case.phijax)())
        sizes = memory_of(task)
        assert sizes.temp_size_in_bytes <= 3 * max(
            sizes.argument_size_in_bytes, sizes.output_size_in_bytes
        )


@pytest.mark.sweep
@pytest.mark.parametrize("case", network_cases.layers(), ids=lambda case: case.name)
def test_each_layer_agrees_with_plain_jax_at_its_full_size(case):
    for task in tasks(case):
        task.check("phijax", task.jax_job(case.phijax)())


def test_a_wrong_result_is_caught():
    task = next(tasks(next(case for case in cases() if case.name == "abs float32")))
    with pytest.raises(AssertionError, match="disagrees"):
        task.check("phijax", task.expected[0] * 1.001)


def test_the_gpu_command_is_rehearsed_on_the_cpu(tmp_path):
    path = tmp_path / "report.md"
    command = [sys.executable, "-m", "benchmarks.gpu", "--rehearse", "--rounds", "1"]
    rows = ["bitwise_xor int8", "small transformer", "relu, gradient", "causal attention of 512"]
    subprocess.run([*command, "--report", path, "-k", "test_a_training_step", *rows], check=True)
    text = path.read_text(encoding="utf-8")
    assert text.count("Passed after") == 4
    assert "1 passed" in text
    assert all(f"| {row}" in text for row in rows)


def test_a_stage_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr(gpu, "_SECONDS_TO_STOP", 1)
    text, code = io.StringIO(), "import time; print('a row', flush=True); time.sleep(600)"
    assert not gpu.run_stage([sys.executable, "-c", code], 4, text)
    assert text.getvalue().startswith("a row\n\nOut of time")


def test_a_table_goes_on_past_a_failure(capsys):
    with pytest.raises(SystemExit, match="1 rows failed"):
        stage.print_table(
            ["Row", "Time"], {"bad": lambda: 1 / 0, "good": lambda: lambda: ["7"]}, [""]
        )
    *_, bad, good = capsys.readouterr().out.splitlines()
    assert (bad[:33], good) == ("| bad | failed: ZeroDivisionError", "| good | 7 |")


def test_a_gradient_measures_the_backward_kernel_alone():
    _, task = tasks(next(case for case in cases() if case.name == "abs float32"))
    calls = dict(variants.applicable(task, [task.out_grad, *task.inputs]))
    assert calls["pallas"] == ["abs_grad(float32[2048,1024], float32[2048,1024])"]


@pytest.mark.parametrize(
    ("alone", "chained", "entries"),
    [(0.8, 0.9, {"abs(float32[tiled])": "pallas"}), (0.8, 1.5, {}), (0.99, 0.99, {})],
)
def test_a_kernel_enters_the_table_if_it_leads_alone_and_in_a_chain(
    alone, chained, entries, tmp_path
):
    path, others = tmp_path / "table.json", {"angle(complex64[tiled])": "pallas"}
    path.write_text(json.dumps({"card": others | {"abs(float32[tiled])": "cuda"}, "other": others}))
    calls = dict.fromkeys(["xla", "pallas"], ("abs(float32[4096])",))
    result = kernels.Measurement({"xla": 1, "pallas": alone}, {"xla": 1, "pallas": chained}, calls)
    kernels.update_table(path, "card", result)
    assert json.loads(path.read_text()) == {"card": others | entries, "other": others}


def test_reading_access_widths_from_ptx():
    text = "ld.global.nc.v4.b32 {a}, [p];\nld.shared.v4.b64 a;\nst.global.b8 [p], a;\n"
    assert (ptx.widest_access(text, "ld"), ptx.widest_access(text, "st")) == (128, 8)


def test_a_stalled_burst_is_measured_again(monkeypatch):
    bursts = iter([0.00799, 0.016, 0.0003, 0.0091])
    monkeypatch.setattr(timing, "_median", lambda job, burst: next(bursts))
    assert timing.race({"a": int, "b": int}, 1, rest=0) == {"a": 0.0003, "b": 0.0091}


def test_each_way_of_calling_agrees_with_pytorch():
    torch = pytest.importorskip("torch")
    ((case, axes),) = ways.sample("layer_norm, small")
    jobs = ways.jobs_for(next(tasks(case)), axes, "bfloat16", torch)
    assert ways.tabulate({"case": dict.fromkeys(jobs, 1.0) | {"vmap": 2.0}}).endswith("| 0.50x |")


@pytest.mark.filterwarnings("ignore:Sparse")
def test_the_sparse_cases_agree_with_their_peers(paddle):
    pytest.importorskip("torch")
    from benchmarks import sparse

    for name, make in sparse.cases():
        if name.endswith(("power law, small, with gradient", "2000 x 16, with gradient")):
            sparse.check(name, make())


def test_the_layer_of_experts_agrees_with_pytorch():
    pytest.importorskip("torch")
    from benchmarks import experts

    assert len(experts.jobs_for(tokens=5, experts=4, trains=True)) == 4


def test_the_report(tmp_path):
    peers = dict.fromkeys(report.PEERS, 0.004)
    times = {"win": peers | {"phijax": 0.0005}, "loss": peers | {"phijax": 0.008}}
    times["loss"] |= {"eager": 0.005, "copy": 0.0045}
    text = report.speed({"suite": times})
    assert "| suite, jit | 2 | 2.00x | 2.00x | 2.00x | 2.00x | 2.00x | 1 | 1 |" in text
    assert "| suite, eager | 1 | 0.80x | 0.80x | 0.80x | 0.80x | 0.80x | 1 | 0 |" in text
    assert text.endswith("| 4.5 | 0.50x | 0.80x (copy) |")
    report.chart(times, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").stat().st_size


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("residual block", (2, 64, 9, 9)),
        ("inverted bottleneck", (2, 24, 9, 9)),
        ("transformer block", (2, 9, 64)),
        ("block of matmul, softmax, matmul", (2, 9, 64)),
    ],
)
def test_a_training_step_agrees_with_pytorch(name, shape):
    torch = pytest.importorskip("torch")
    network = next(network for network in NETWORKS if network.name == name)
    check(training_steps.steps_for(network._replace(shape=shape), torch, None))
