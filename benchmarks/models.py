"""Times loaded models on the CPU, beside Paddle Inference with and without oneDNN."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import paddle

import phijax as px
from benchmarks import report
from benchmarks.timing import Job, keep_freed_memory, race
from phijax.model.io.files import find_graph

OCR = {"ocr_det": (1, 3, 640, 640), "ocr_cls": (8, 3, 48, 192), "ocr_rec": (8, 3, 32, 320)}
RESNET = (8, 3, 224, 224)
PEERS = ("Paddle", "oneDNN")


def paddle_job(path: Path, x: np.ndarray, with_onednn: bool) -> Job:
    """With Paddle's graph optimisations on, as they are by default."""
    graph = find_graph(path)
    config = paddle.inference.Config(str(graph), str(graph.with_suffix(".pdiparams")))
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(os.cpu_count() or 1)
    (config.enable_onednn if with_onednn else config.disable_onednn)()
    predictor = paddle.inference.create_predictor(config)

    def job() -> np.ndarray:
        predictor.get_input_handle(predictor.get_input_names()[0]).copy_from_cpu(x)
        predictor.run()
        return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

    return job


def measure(path: Path, shape: tuple[int, ...], rounds: int) -> dict[str, float]:
    """Seconds. Each call goes from a NumPy array to a NumPy array."""
    x = np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")
    jax.clear_caches()
    start = time.perf_counter()
    model = px.load(path)
    loaded = time.perf_counter()
    result = np.asarray(model(x))
    times = {"load": loaded - start, "first call": time.perf_counter() - loaded}
    jobs: dict[str, Any] = {peer: paddle_job(path, x, peer == "oneDNN") for peer in PEERS}
    for job in jobs.values():
        np.testing.assert_allclose(job(), result, rtol=0, atol=1e-3 * np.abs(result).max())
    return times | race({"phijax": lambda: np.asarray(model(x)), **jobs}, rounds)


def tables(times: dict[str, dict[str, float]]) -> str:
    rows = [
        [
            name,
            *(f"{row[column] * 1e3:.3g}" for column in ("phijax", *PEERS)),
            *(f"{row[peer] / row['phijax']:.2f}x" for peer in PEERS),
            f"{row['load']:.2f} s",
            f"{row['first call']:.1f} s",
        ]
        for name, row in times.items()
    ]
    ocr = [row for name, row in times.items() if name.startswith("ocr")]
    if ocr:
        means = (statistics.geometric_mean(r[peer] / r["phijax"] for r in ocr) for peer in PEERS)
        rows.append(["OCR, geometric mean", "", "", "", *(f"{x:.2f}x" for x in means), "", ""])
    against = [f"against {peer}" for peer in PEERS]
    return report.table(["Milliseconds", "phijax", *PEERS, *against, "load", "first call"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, help="a folder with ocr_det, ocr_cls and ocr_rec")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    keep_freed_memory()

    with tempfile.TemporaryDirectory() as folder:
        resnet, layer = Path(folder, "ResNet-18"), paddle.vision.models.resnet18()
        layer.eval()
        paddle.jit.save(layer, str(resnet), [paddle.static.InputSpec([None, *RESNET[1:]])])
        paths = {options.models / name: shape for name, shape in OCR.items() if options.models}
        times = {
            f"{path.name}, {'x'.join(map(str, shape))}": measure(path, shape, options.rounds)
            for path, shape in (paths | {resnet: RESNET}).items()
        }
    print(report.setting({"JAX": jax, "Paddle": paddle}), tables(times), sep="\n\n")


if __name__ == "__main__":
    main()
