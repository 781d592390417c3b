"""What `benchmarks.models` times in a process of its own. Each command prints JSON."""

import contextlib
import functools
import importlib
import json
import runpy
import statistics
import sys
import time
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.models.peers import PEERS, openvino, paddle_inference, predict

FREE_PEERS = "OpenVINO", "ONNX Runtime"
TOKENS = 40
_WIDENINGS = 0, 4, 1, 7, 2, 5, 3, 6


def seconds(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    np.asarray(job())
    return time.perf_counter() - start


def first_calls(graph: str, shape: str) -> dict[str, float]:
    start = time.perf_counter()
    importlib.import_module("jax").devices()
    started = time.perf_counter()
    model = importlib.import_module("phijax").load(graph)
    times = {"starting JAX": started - start, "load": time.perf_counter() - started}
    x = np.zeros(json.loads(shape), "float32")
    return times | {"first call": seconds(functools.partial(model, x))}


def new_shapes(graph: str, shape: str, folder: str) -> dict[str, float]:
    """The median call at a size that is new, and for phijax how much less the next one takes."""
    import phijax as px

    sizes = json.loads(shape)
    axis = 1 if len(sizes) == 3 else 3  # a sequence's length, or an image's width
    free = (-1, 3, -1, -1) if axis == 3 else (-1, -1, sizes[2])
    models: dict[str, Any] = {"phijax": px.load(graph)}
    for peer in FREE_PEERS:
        with contextlib.suppress(Exception):  # Each has errors of its own. Its cell stays empty.
            models[peer] = PEERS[peer](Path(graph), free, Path(folder))
    times = {}
    for name, model in models.items():
        shapes = ([n + 32 * i * (a == axis) for a, n in enumerate(sizes)] for i in _WIDENINGS)
        calls = (functools.partial(model, np.zeros(own, "float32")) for own in shapes)
        _, *pairs = ((seconds(call), seconds(call)) for call in calls)
        times[name] = statistics.median(new for new, _ in pairs)
        times.setdefault("of that, added", statistics.median(new - old for new, old in pairs))
    return times


def scan(library: str, folder: str) -> int:
    """The process's peak MiB, for a whole A4 page at 300 dpi."""
    np.asarray(_loader(library)(Path(folder))(np.ones((1, 3, 3520, 2496), "float32")))
    status = Path("/proc/self/status").read_text("ascii")
    return int(status.partition("VmHWM:")[2].split()[0]) // 1024


def _loader(library: str) -> Callable[[Path], Any]:
    if library == "phijax":
        import phijax as px

        return px.load

    def load(folder: Path) -> Any:
        graph = next(x for x in folder.glob("inference.*") if x.suffix in (".json", ".pdmodel"))
        if library == "OpenVINO":
            model: Any = openvino(graph, (-1, 3, -1, -1), folder)
        else:
            package = "phijax" if library == "phijax.inference" else "paddle"
            predictor = paddle_inference(graph, library == "oneDNN", package)
            model = functools.partial(predict, predictor)
        if (characters := folder / "characters.txt").exists():  # A predictor declares no shapes.
            classes = len(characters.read_bytes().splitlines()) + 2
            model.outputs = [types.SimpleNamespace(shape=[classes])]
        return model

    return load


def decode(library: str, folder: str, heads: str, size: str, caches: str) -> float:
    """The median time of a token, for each of which the cache is one longer."""
    model = _loader(library)(Path(folder))
    state = [np.ones((1, 1, int(heads) * int(size)), "float32")]
    state += [np.zeros((1, int(heads), 1, int(size)), "float32")] * int(caches)

    def step() -> Any:
        state[:] = model(*state)
        return state[0]

    return statistics.median(seconds(step) for _ in range(TOKENS))


def ocr(library: str, *arguments: str) -> None:
    """`examples/ocr.py` as it stands, with another library's models behind `px.load`."""
    if library == "phijax.inference":
        importlib.import_module("phijax").load = _loader(library)
    elif library != "phijax":
        sys.modules["phijax"] = types.SimpleNamespace(load=_loader(library), Model=object)
    sys.argv = ["ocr.py", *arguments]
    runpy.run_path("examples/ocr.py", run_name="__main__")


if __name__ == "__main__":
    commands: dict[str, Any] = {f.__name__: f for f in (first_calls, new_shapes, scan, decode, ocr)}
    print(json.dumps(commands[sys.argv[1]](*sys.argv[2:])))
