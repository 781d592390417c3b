"""Finds a model's files, in each layout that Paddle has written."""

import os
from collections.abc import Sequence
from pathlib import Path

from phijax.model.errors import ModelError
from phijax.model.io.stores import DISK, Archive, Store, inside
from phijax.model.ir import TensorSpec

GRAPHS, WEIGHTS = (".json", ".pdmodel"), ".pdiparams"  # in the order that Paddle 3 prefers
# Paddle 1's files have no suffix.
_OLD_GRAPHS, _OLD_WEIGHTS = ("__model__", "model"), ("__params__", "params")
_SEPARATE_PIR = "__model__.json"  # from `paddle.jit.save(separate_parameters=True)`
_MOST_LISTED = 8


def find_graph(path: str | os.PathLike[str], store: Store = DISK) -> Path:
    """The graph file for a folder, an archive, a prefix, or either file of a model."""
    path = Path(path)
    if path.suffix in GRAPHS and store.is_file(path):
        return path
    if path.suffix in (".pdparams", ".safetensors"):
        raise ModelError(f"{path} holds weights but no graph: open it with phijax.load_params")
    prefix = prefix_of(path)
    if path.suffix not in GRAPHS and (graph := graph_at(prefix, store)):
        return graph
    if store.is_dir(path):
        return _graph_in(path, store)
    if store.is_file(weights := Path(f"{prefix}{WEIGHTS}")):
        raise FileNotFoundError(f"{weights} lacks its graph, a .json or .pdmodel")
    if not store.is_file(path):
        raise FileNotFoundError(
            f"{path}: no such model. Give a folder, a prefix, or a model's file"
        )
    if path.name not in _OLD_WEIGHTS:
        return path
    if graph := _first_file(path.parent, _OLD_GRAPHS, store):
        return graph
    raise FileNotFoundError(f"{path} lacks its graph, {' or '.join(_OLD_GRAPHS)}")


def _graph_in(folder: Path, store: Store) -> Path:
    # Hidden files are passed over: macOS adds a "._" twin to each file in an archive.
    names = sorted(name for name in store.names_in(folder) if not name.startswith("."))
    paths = [folder / name for name in names]
    graphs = [path for path in paths if path.suffix in GRAPHS and store.is_file(path)]
    paired = [graph for graph in graphs if store.is_file(graph.with_suffix(WEIGHTS))]
    if not paired and (old := _first_file(folder, (_SEPARATE_PIR, *_OLD_GRAPHS), store)):
        return old
    if not paired and (orphans := [path for path in paths if path.suffix == WEIGHTS]):
        raise FileNotFoundError(f"{orphans[0]} lacks its graph, a .json or .pdmodel")
    found = paired or [graph for graph in graphs if graph.suffix == ".pdmodel"] or graphs
    if len({graph.stem for graph in found}) > 1:
        listed = _listed([graph.name for graph in found])
        raise ModelError(f"{folder} holds several models, so name one: {listed}")
    if found:
        return found[0]
    within = list(filter(store.is_dir, paths))
    if isinstance(store, Archive) and len(within) == 1:
        return _graph_in(within[0], store)
    listed = _listed([f"{path.name}/" if store.is_dir(path) else path.name for path in paths])
    raise FileNotFoundError(
        f"{folder} holds no .json or .pdmodel graph, and no file named __model__ or model. "
        + (f"It has {listed}" if paths else "It is empty")
    )


def find_weights(
    specs: Sequence[TensorSpec], graph: Path, store: Store, given: Path | None
) -> dict[Path, Sequence[TensorSpec]]:
    """The files with the weights of `graph`, and the tensors of each.

    Args:
        given: The one file, or the folder with a file for each. By default, they are beside it.
    """
    if not specs:
        return {}
    if given and not store.is_dir(given):
        if not store.is_file(given):
            raise FileNotFoundError(f"{given}: no such file of weights")
        return {given: specs}
    folder, own = given or graph.parent, {spec.name for spec in specs}
    names = [graph.with_suffix(WEIGHTS).name] if graph.suffix else _OLD_WEIGHTS
    if not given and (path := _first_file(folder, [x for x in names if x not in own], store)):
        return {path: specs}
    files: dict[Path, Sequence[TensorSpec]] = {}
    for spec in specs:
        if (path := inside(folder, spec.name)) is None or path in files:
            raise ModelError(f"{graph} has a weight named {spec.name!r}, no file of its folder")
        files[path] = [spec]
    missing = [specs[0].name for path, specs in files.items() if not store.is_file(path)]
    if len(missing) == len(files) and not given:
        raise FileNotFoundError(f"{graph} lacks its weights, {', '.join(names)} or a file for each")
    if missing:
        raise FileNotFoundError(f"{folder} lacks weights of {graph.name}: {_listed(missing)}")
    return files


def graph_at(prefix: Path, store: Store) -> Path | None:
    return next(filter(store.is_file, (Path(f"{prefix}{suffix}") for suffix in GRAPHS)), None)


def prefix_of(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in (*GRAPHS, WEIGHTS) else path


def _first_file(folder: Path, names: Sequence[str], store: Store) -> Path | None:
    return next(filter(store.is_file, (folder / name for name in names)), None)


def _listed(names: list[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")
