"""Opens a model's files."""

from phijax.model.io.files import PathLike, find_graph, read_graph, weights_beside
from phijax.model.model import Model, check_support


def load(path: PathLike) -> Model:
    """Opens a model that Paddle exported for inference.

    Args:
        path: Its folder, the prefix of its files, its `.json` or `.pdmodel`, or its `.pdiparams`.
    """
    path = find_graph(path)
    graph = read_graph(path)
    check_support(graph, path)
    return Model(graph, weights_beside(path, graph), path)
