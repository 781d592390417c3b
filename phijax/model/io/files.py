"""Finds a model's two files, and replaces them safely."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from phijax.model.errors import ModelError, reading
from phijax.model.io.legacy import read_legacy
from phijax.model.io.pir import read_pir
from phijax.model.ir import Graph
from phijax.model.passes.normal_form import normalize

PathLike = str | os.PathLike[str]

WEIGHTS = ".pdiparams"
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
        return normalize(_READERS[path.suffix](path.read_bytes()))


def save_pair(path: Path, graph: Graph, write_weights: Callable[[BinaryIO], None]) -> None:
    """Writes the graph to `path`, and the weights beside it.

    Both are complete on the disk before either gets its name. Two names cannot change at once, so
    another model's graph steps aside first: a crash may leave half a pair, but not a wrong one.
    """
    is_same_model = _holds(path, graph)
    for other in (path.with_suffix(suffix) for suffix in _READERS):
        if other != path and other.exists() and not is_same_model:
            raise FileExistsError(f"{other} would no longer match its weights: save elsewhere")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=path.parent) as folder:
        new_graph, new_weights = Path(folder, "graph"), Path(folder, "weights")
        _write(new_graph, lambda file: file.write(graph.source))
        _write(new_weights, write_weights)
        moves = [(new_weights, path.with_suffix(WEIGHTS)), (new_graph, path)]
        if not is_same_model:
            old = [file for _, file in reversed(moves) if file.is_file()]
            moves[:0] = [(file, Path(folder, f"old{file.suffix}")) for file in old]
        with contextlib.ExitStack() as undo:
            for source, target in moves:
                if not is_same_model:
                    undo.callback(_move_back, source, target)
                os.replace(source, target)
            undo.pop_all()


def _move_back(source: Path, target: Path) -> None:
    if not source.exists():
        os.replace(target, source)


def _holds(path: Path, graph: Graph) -> bool:
    try:
        return read_graph(path).source == graph.source
    except (ModelError, OSError):
        return False


def _write(path: Path, write: Callable[[BinaryIO], object]) -> None:
    with path.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
