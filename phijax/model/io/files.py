"""Finds a model's files, reads its graph, and saves them as a set."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax

from phijax.model.errors import ModelError, expect, reading
from phijax.model.io.atomic import Writer, replace_files
from phijax.model.io.legacy import read_legacy
from phijax.model.io.pickles import unpickle
from phijax.model.io.pir import read_pir
from phijax.model.io.weights import read_weights
from phijax.model.ir import Graph
from phijax.model.passes.normal_form import normalize
from phijax.model.runtime.widths import is_wide

PathLike = str | os.PathLike[str]

WEIGHTS = ".pdiparams"
_INFO = ".pdiparams.info"
_READERS = {".json": read_pir, ".pdmodel": read_legacy}  # in the order that Paddle 3 prefers


def find_graph(path: PathLike) -> Path:
    """The graph file for a folder, a prefix, or either file of a model."""
    path = Path(path)
    if path.suffix in _READERS and path.is_file():
        return path
    if path.suffix == ".pdparams":
        raise ModelError(f"{path} holds weights but no graph: open it with phijax.load_params")
    prefix = _prefix_of(path)
    if path.suffix not in _READERS and (graph := _graph_at(prefix)):
        return graph
    if path.is_dir():
        return _graph_in(path)
    if Path(f"{prefix}{WEIGHTS}").exists():
        raise FileNotFoundError(f"{prefix}{WEIGHTS} lacks its graph, a .json or .pdmodel")
    raise FileNotFoundError(f"{path}: no such model. Give a folder, a prefix, or a model's file")


def _graph_in(folder: Path) -> Path:
    # Hidden files are passed over: macOS adds a "._" twin to each file in an archive.
    files = [file for file in sorted(folder.iterdir()) if not file.name.startswith(".")]
    graphs = [file for file in files if file.suffix in _READERS and file.is_file()]
    paired = [graph for graph in graphs if graph.with_suffix(WEIGHTS).exists()]
    orphans = [file for file in files if file.suffix == WEIGHTS]
    if orphans and not paired:
        return find_graph(orphans[0])
    found = paired or [graph for graph in graphs if graph.suffix == ".pdmodel"] or graphs
    if not found:
        raise FileNotFoundError(f"{folder} holds no .json or .pdmodel graph")
    if len({graph.stem for graph in found}) > 1:
        listed = ", ".join(graph.name for graph in found)
        raise ModelError(f"{folder} holds several models, so name one: {listed}")
    return found[0]


def _graph_at(prefix: Path) -> Path | None:
    graphs = (Path(f"{prefix}{suffix}") for suffix in _READERS)
    return next((graph for graph in graphs if graph.is_file()), None)


def graph_to_save(path: PathLike, like: Path) -> Path:
    """Where a model from the graph file `like` goes, so that loading `path` finds it."""
    is_named_folder, path = os.fspath(path).endswith(("/", os.sep)), Path(path)
    if is_named_folder or (path.is_dir() and not _graph_at(path)):
        return path / like.name
    return Path(f"{_prefix_of(path)}{like.suffix}")


def _prefix_of(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in (*_READERS, WEIGHTS) else path


def read_graph(path: Path) -> Graph:
    with reading(path, "a Paddle graph"):
        graph = _READERS[path.suffix](path.read_bytes())
        # A graph of Paddle 3's own has flags, so a file beside it is from an earlier export.
        if graph.has_nominal_sizes and path.with_suffix(_INFO).is_file():
            graph = _with_info(graph, path.with_suffix(_INFO))
        return normalize(graph)


def _with_info(graph: Graph, path: Path) -> Graph:
    """As for `paddle.jit.load`, a weight whose entry does not say `trainable` is a buffer."""
    with reading(path, "a description of weights"):
        data = path.read_bytes()
        frozen = {
            name
            for name, entry in expect(unpickle(data), dict, "its contents").items()
            if not expect(entry, dict, "a weight").get("trainable") or entry.get("stop_gradient")
        }
    return dataclasses.replace(graph, trainable=graph.trainable - frozen, weights_info=data)


def weights_beside(path: Path, graph: Graph) -> dict[str, Any]:
    """The arrays of the graph file `path`. Those with 64 bits stay on the host, as they are."""
    if not graph.weights:
        return {}
    weights = path.with_suffix(WEIGHTS)
    if not weights.is_file():
        raise FileNotFoundError(f"{path} lacks its weights, {weights.name}")
    with reading(weights, "a file of weights"), weights.open("rb") as file:
        return {
            spec.name: x if is_wide(x.dtype) else jax.device_put(x)
            for spec, x in zip(
                graph.weights, read_weights(file, graph.weights, path.name), strict=True
            )
        }


def save_pair(path: Path, graph: Graph, write_weights: Writer) -> None:
    """Writes the graph to `path`, and beside it the weights, with their `.info` if there was one.

    Over the same model only the weights change, so that is one step.
    """
    found = _graph_or_none(path)
    is_same_graph = found is not None and found.source == graph.source
    for other in (path.with_suffix(suffix) for suffix in _READERS):
        if other != path and other.exists() and not is_same_graph:
            raise FileExistsError(f"{other} would no longer match its weights: save elsewhere")
    info = graph.weights_info
    writers: dict[Path, Writer | None] = {
        path.with_suffix(WEIGHTS): write_weights,
        path.with_suffix(_INFO): None if info is None else lambda file: file.write(info),
        path: lambda file: file.write(graph.source),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    is_same_model = is_same_graph and found is not None and found.weights_info == info
    replace_files(writers, together=not is_same_model)


def _graph_or_none(path: Path) -> Graph | None:
    try:
        return read_graph(path)
    except (ModelError, OSError):
        return None
