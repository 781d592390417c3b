"""Reads a model's graph and weights, and saves them as a set."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from phijax.core.dtypes import HostArray
from phijax.core.width import is_wide
from phijax.model.formats.legacy.quantizers import loosely_declared
from phijax.model.formats.legacy.reader import read_legacy
from phijax.model.formats.pir.reader import read_pir
from phijax.model.formats.sources import as_saved, in_int8, level_specs
from phijax.model.formats.storage.atomic import Writer, replace_files
from phijax.model.formats.storage.layouts import GRAPHS, WEIGHTS, find_weights, graph_at, prefix_of
from phijax.model.formats.storage.signatures import CHECKPOINT_KINDS, HEAD, kind_of
from phijax.model.formats.storage.stores import DISK, Store, opened
from phijax.model.formats.weights.pickles import unpickle
from phijax.model.formats.weights.tensors import read_weights, write_weights
from phijax.model.ir.errors import ModelError, Refusal, expect
from phijax.model.ir.graph import Graph, TensorSpec
from phijax.model.passes.normal_form import normalize

PathLike = str | os.PathLike[str]

ArraysFor = Callable[[Sequence[TensorSpec]], Iterable[tuple[str, HostArray]]]
_INFO = ".pdiparams.info"
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*{\s*"')


def read_graph(path: Path, store: Store = DISK) -> Graph:
    """Without a known suffix, its first bytes tell the format."""
    with opened(store, path, "a Paddle graph") as file:
        data = file.read()
        is_pir = path.suffix == ".json" or (path.suffix not in GRAPHS and _JSON.match(data))
        graph = read_pir(data) if is_pir else read_legacy(data)
        # A graph of Paddle 3's own has flags, so a file beside it is from an earlier export.
        if graph.has_nominal_sizes and path.suffix in GRAPHS:
            graph = _with_info(graph, path.with_suffix(_INFO), store)
        return normalize(graph)


def _with_info(graph: Graph, path: Path, store: Store) -> Graph:
    """As for `paddle.jit.load`, a weight whose entry does not say `trainable` is a buffer."""
    if not store.is_file(path):
        return graph
    with opened(store, path, "a description of weights", ["pickle"]) as file:
        data = file.read()
        frozen = {
            name
            for name, entry in expect(unpickle(data), dict, "its contents").items()
            if not expect(entry, dict, "a weight").get("trainable") or entry.get("stop_gradient")
        }
    return dataclasses.replace(graph, trainable=graph.trainable - frozen, weights_info=data)


def read_arrays(
    graph: Graph, path: Path, store: Store, weights: Path | None = None
) -> dict[str, Any]:
    """The weights for the graph file `path`. Those with 64 bits stay on the host, as they are.

    Args:
        weights: Their file, or the folder with a file for each. By default, they are beside it.
    """
    files = find_weights(graph.weights, path, store, weights)
    loose = loosely_declared(graph)
    return {
        spec.name: x if is_wide(x.dtype) else jax.device_put(x)
        for file in sorted(files, key=store.position)
        for spec, x in _arrays_in(file, store, files[file], path.name, loose)
    }


def _arrays_in(
    path: Path, store: Store, specs: Sequence[TensorSpec], graph: str, loose: set[str]
) -> Iterator[tuple[TensorSpec, HostArray]]:
    with opened(store, path, "a file of weights", CHECKPOINT_KINDS) as file:
        if kind_of(file.peek(HEAD)[:HEAD]):
            raise Refusal(
                f"is a checkpoint, and no {WEIGHTS}: open it with phijax.load_params, and give "
                "that to model.with_weights"
            )
        arrays = read_weights(file, store.size(path), specs, graph, loose)
        yield from zip(specs, arrays, strict=True)


def _graph_to_save(path: PathLike, like: Path) -> Path:
    """Where a model from the graph file `like` goes, so that loading `path` finds it."""
    is_named_folder, path = os.fspath(path).endswith(("/", os.sep)), Path(path)
    like = like if like.suffix in GRAPHS else Path("model.pdmodel")
    if is_named_folder or (path.is_dir() and not graph_at(path, DISK)):
        return path / like.name
    return Path(f"{prefix_of(path)}{like.suffix}")


def save(path: PathLike, graph: Graph, origin: Path, arrays_for: ArraysFor) -> None:
    """Writes the graph, and beside it the weights, with their `.info` if there was one.

    Over the same model only the weights change, so that is one step.
    """
    graph = as_saved(graph, origin)
    graph, levels = in_int8(graph, arrays_for(level_specs(graph)))
    arrays = (levels.get(name, x) for name, x in arrays_for(graph.weights))
    path = _graph_to_save(path, origin).with_suffix(".json" if graph.is_pir else ".pdmodel")
    found = _graph_or_none(path)
    is_same_graph = found is not None and found.source == graph.source
    for other in (path.with_suffix(suffix) for suffix in GRAPHS):
        if other != path and other.exists() and not is_same_graph:
            raise FileExistsError(f"{other} would no longer match its weights: save elsewhere")
    info = graph.weights_info
    writers: dict[Path, Writer | None] = {
        path.with_suffix(WEIGHTS): lambda file: write_weights(file, arrays),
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
