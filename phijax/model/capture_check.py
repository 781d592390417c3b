"""Compares a captured graph with its eager layer, on the example and at other sizes."""

import contextlib
import dataclasses
import re
import textwrap
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phijax.core.dtypes import INEXACT, HostArray
from phijax.core.width import x64
from phijax.model.dialect.operations import parameters_of, record_named
from phijax.model.formats.live.autograd import cotangent_for
from phijax.model.formats.live.call import Sample
from phijax.model.formats.live.eager import SEED, Eager, Outcome
from phijax.model.formats.live.source_lines import account_of
from phijax.model.ir.gradient_paths import count_paths
from phijax.model.ir.graph import (
    Graph,
    Node,
    Value,
    shape_text,
    shapes_agree,
    values_in,
)
from phijax.model.ir.nesting import Slot, template_of
from phijax.model.model import Model
from phijax.model.passes.pruning import prune
from phijax.model.passes.rewriter import Replacement, Rewriter, rewrite_statements
from phijax.model.weights import Params

# Relative to a result's largest value. They are there to find a wrong graph, not lost digits.
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 5e-2
_GRADIENT_TOLERANCE = 2e-2  # One unit on the other side of a ReLU moves a gradient that far.
_NUDGE = 8  # epsilons, by which inputs and weights move to show how much rounding matters
_NEW = "new "  # It starts the name of a weight as a call leaves it.


class Obstacle(Exception):
    """Why one way of tracing gave no right graph, and the name of the value where that shows."""

    def __init__(self, description: str, value: str = "") -> None:
        super().__init__(description)
        self.value = value


class Reference:
    """What a layer gives in one mode.

    Attributes:
        failure: Why it could not be called. Then nothing can be compared.
    """

    def __init__(self, eager: Eager, is_training: bool) -> None:
        self._eager, self._is_training = eager, is_training
        self._cases: list[tuple[Sample, Outcome]] = []
        self.failure = ""
        first = next(filter(self._add, eager.call.first_samples()), None)
        if first is not None:
            for samples in eager.call.resized_samples(first):
                if [*filter(self._add, samples)]:
                    break
            self.failure = ""

    def _add(self, sample: Sample) -> bool:
        try:
            with _exactly():
                self._cases.append((sample, self._eager(sample, self._is_training)))
        except Exception as error:  # It is the layer's own, or any of Paddle's.
            self.failure = self.failure or account_of(error)
            return False
        return True

    def check(self, graph: Graph, weights: Params) -> None:
        """Raises the first difference that shows, on the samples that `graph` takes."""
        with _exactly():
            model = _as_model(graph, weights)
            for sample, outcome in self._cases:
                if all(
                    shapes_agree(a.shape, b.shape)
                    for a, b in zip(graph.inputs, sample, strict=True)
                ):
                    self._compare(graph, model, sample, outcome)

    def doubtful_gradients(self, graph: Graph, weights: Params) -> dict[str, tuple[int, int]]:
        """The inputs and weights whose gradient may differ, with its paths here and in the layer.

        Ops have Paddle's gradients. So where the values agree, a trace can only have cut a path,
        kept one too many, or mistaken the `backward` of a `PyLayer`.
        """
        sample, outcome = self._cases[0]
        if not (outcome.is_repeatable and outcome.paths):
            return {}
        tracked = self._tracked(graph).values()
        starts = [i in tracked for i in range(len(graph.outputs))]
        ours = count_paths(graph.body, starts, _conditions(graph, weights, sample))
        names = (x.name for x in (*graph.inputs, *graph.weights))
        own = {name: ours[x] for name, x in zip(names, graph.body.parameters, strict=False)}
        has_pylayer = "with_backward" in graph.body.ops
        return {
            name: (own[name], theirs)
            for name, theirs in outcome.paths.items()
            if name in own and (own[name] != theirs or has_pylayer)
        }

    def gradient_difference(self, graph: Graph, weights: Params, by: Collection[str]) -> str:
        """On the example, in words, or none. This compiles, which takes longer than a capture."""
        sample = self._cases[0][0]
        with _exactly():
            try:
                ours = _gradients(graph, weights, sample, self._tracked(graph), by)
                theirs = self._eager(sample, self._is_training, by=by).gradients
            except (NotImplementedError, OSError, RuntimeError, ValueError):
                return ""  # One of the two has no gradient, and says so when it is asked for it.

            def gaps(nudged: Mapping[str, HostArray]) -> Iterator[str]:
                for name in by:
                    if gap := _gap(ours[name], theirs[name], nudged[name], _GRADIENT_TOLERANCE):
                        yield f"its gradient by {name} {gap}"

            nudged = self._nudged(sample, by) if any(gaps(theirs)) else None
            return next(gaps(nudged.gradients if nudged else theirs), "")

    def _tracked(self, graph: Graph) -> dict[str, int]:
        """The positions of the outputs that the layer gives as tensors."""
        outcome = self._cases[0][1]
        tensors = outcome.outputs.keys() - outcome.untracked
        return {name: i for name, i in _positions(graph)[1].items() if name in tensors}

    def _compare(self, graph: Graph, model: Model, sample: Sample, outcome: Outcome) -> None:
        on = f"on {', '.join(shape_text(x.shape) for x in sample)}"
        try:
            results = _call(model, sample)
        except (ArithmeticError, AssertionError, IndexError, TypeError, ValueError) as error:
            cause = str(error).split("): ", 1)[-1].partition(". In the node")
            node = re.search(r"%\d+", cause[2])
            failure = textwrap.shorten(cause[0], 300)
            raise Obstacle(f"{on}, the model fails: {failure}", node[0] if node else "") from None
        constants, positions = _positions(graph)
        ours = constants | {name: results[i] for name, i in positions.items()}
        if unlike := sorted(outcome.outputs.keys() ^ {x for x in ours if not x.startswith(_NEW)}):
            raise Obstacle(f"{on}, only one of the model and the layer gives {unlike[0]}")
        theirs = self._expected(graph, outcome)
        if not any(self._gaps(ours, theirs, theirs, outcome.is_repeatable)):
            return
        nudged = self._nudged(sample) or outcome
        gaps = self._gaps(ours, theirs, self._expected(graph, nudged), outcome.is_repeatable)
        for name, gap in gaps:
            value = self._first_wrong_label(graph, model, sample, nudged)
            value = value or (graph.body.results[positions[name]] if name in positions else None)
            raise Obstacle(f"{on}, the model's {name} {gap}", getattr(value, "name", ""))

    def _expected(self, graph: Graph, outcome: Outcome) -> dict[str, HostArray]:
        """The outputs and the new weights. A call in inference gives none of those."""
        if not self._is_training:
            return outcome.outputs
        weights = self._eager.weights
        kept = {name: weights[name] for name in graph.updated if name in weights}
        return outcome.outputs | {_NEW + k: x for k, x in (kept | outcome.updates).items()}

    def _gaps(
        self,
        ours: Mapping[str, HostArray],
        theirs: Mapping[str, HostArray],
        nudged: Mapping[str, HostArray],
        has_values: bool,
    ) -> Iterator[tuple[str, str]]:
        arrays = (*theirs.values(), *self._eager.weights.values())
        is_half = any(x.dtype in INEXACT and x.itemsize < 4 for x in arrays)
        tolerance = _TOLERANCE if self._eager.is_on_cpu and not is_half else _HALF_TOLERANCE
        for name, expected in theirs.items():
            actual = ours[name] if name in ours else self._eager.weights[name.removeprefix(_NEW)]
            if gap := _gap(
                actual, expected, nudged.get(name, expected), tolerance if has_values else np.inf
            ):
                yield name, gap

    def _nudged(self, sample: Sample, by: Collection[str] = ()) -> Outcome | None:
        """What the layer gives if only rounding differs, which decides ties and may build up."""
        random = np.random.default_rng(0)

        def nudge(x: HostArray) -> HostArray:
            if x.dtype not in INEXACT:
                return x
            step = _NUDGE * float(jnp.finfo(x.dtype).eps) * random.uniform(-1, 1, x.shape)
            return np.asarray(np.where(x == np.round(x), x, x * (1 + step))).astype(x.dtype)

        weights = {name: nudge(x) for name, x in self._eager.weights.items()}
        with contextlib.suppress(Exception):  # The layer may refuse those values.
            return self._eager(
                [*map(nudge, sample)], self._is_training, weights, labels=True, by=by
            )
        return None

    def _first_wrong_label(
        self, graph: Graph, model: Model, sample: Sample, nudged: Outcome
    ) -> Value | None:
        """The first output of a sublayer that differs."""
        theirs = self._eager(sample, self._is_training, labels=True).labelled
        labels = {name: graph.labels[name] for name in theirs if name in graph.labels}
        arrays = _probe(graph, model.params | model.buffers, sample, [*labels.values()])
        ours = dict(zip(labels, arrays, strict=True))
        gaps = self._gaps(ours, {name: theirs[name] for name in labels}, nudged.labelled, True)
        return next((labels[name] for name, _ in gaps), None)


def _gap(actual: HostArray, expected: HostArray, nudged: HostArray, tolerance: float) -> str:
    """In words, or none. One number may come with or without axes, as branches may give it."""
    if nudged.shape != expected.shape:
        return ""
    if actual.shape != expected.shape and not actual.size == expected.size == 1:
        return "has the shape {}, and the layer's {}".format(
            *map(shape_text, (actual.shape, expected.shape))
        )
    wide = complex if "c" in (actual.dtype.kind, expected.dtype.kind) else float
    ours, theirs, moved = (x.ravel().astype(wide) for x in (actual, expected, nudged))
    with np.errstate(all="ignore"):
        noise = np.nanmax(abs(moved - theirs), initial=0)
        scale = abs(theirs[np.isfinite(theirs)]).max(initial=0) if expected.dtype in INEXACT else 0
        limit = tolerance * (scale + 1e-3) + 4 * noise
        is_wrong = ~((ours == theirs) | (abs(ours - theirs) <= limit) | np.isnan(theirs))
    if tolerance == np.inf or not is_wrong.any():
        return ""
    return f"has {ours[is_wrong][0]:.6g} where the layer's has {theirs[is_wrong][0]:.6g}"


@contextlib.contextmanager
def _exactly() -> Iterator[None]:
    """With Paddle's dtypes, and where JAX has a CPU on that, which compiles least."""
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        device = None
    with (
        x64(True),
        jax.default_device(device),
        jax.default_matmul_precision("highest"),
        jax.transfer_guard("allow"),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".* runs unoptimised")
        yield


def _as_model(graph: Graph, weights: Params) -> Model:
    """It takes and gives flat lists, and draws as the layer does in `Eager`."""

    def draw(rewriter: Rewriter, node: Node) -> Replacement:
        draws = record_named(node.op).draws
        if not (draws and draws.key in node.arguments):
            return None
        is_dropout = "is_test" in parameters_of(node.op)
        changes = {"is_test": True, draws.key: None} if is_dropout else {draws.key: graph.key}
        rewriter.add(node.with_arguments(**changes))
        return ()

    flat = dataclasses.replace(prune(rewrite_statements(graph, draw)), nesting=None, updated=())
    return Model(flat, {spec.name: weights[spec.name] for spec in flat.weights})


def _call(model: Model, sample: Sample) -> list[HostArray]:
    return [np.asarray(x) for x in jax.tree.leaves(model(*sample, key=jax.random.key(SEED)))]


def _probe(
    graph: Graph, weights: Params, sample: Sample, values: Sequence[Value]
) -> list[HostArray]:
    with _exactly():
        return _call(_as_model(graph.probing(values), weights), sample) if values else []


def _conditions(graph: Graph, weights: Params, sample: Sample) -> dict[Value, bool]:
    """Those of the outermost branches."""
    values = values_in(node.arguments["condition"] for node in graph.body.nodes if node.op == "if")
    results = _probe(graph, weights, sample, values)
    return {value: bool(x.item()) for value, x in zip(values, results, strict=True)}


def _gradients(
    graph: Graph,
    weights: Params,
    sample: Sample,
    outputs: Mapping[str, int],
    by: Collection[str],
) -> dict[str, HostArray]:
    model, inputs = _as_model(graph, weights), [x.name for x in graph.inputs]
    given = {**weights, **dict(zip(inputs, sample, strict=True))}

    def loss(moving: dict[str, Any]) -> Any:
        params = model.params | {k: x for k, x in moving.items() if k not in inputs}
        arrays = (moving.get(name, given[name]) for name in inputs)
        results = jax.tree.leaves(model.apply(params, *arrays, key=jax.random.key(SEED)))
        own = ((name, results[i]) for name, i in outputs.items())
        floats = ((name, y) for name, y in own if jnp.issubdtype(y.dtype, jnp.floating))
        return sum(((y * cotangent_for(k, y.shape, y.dtype)).sum() for k, y in floats), 0.0)

    return {k: np.asarray(x) for k, x in jax.grad(loss)({k: given[k] for k in by}).items()}


def _positions(graph: Graph) -> tuple[dict[str, HostArray], dict[str, int]]:
    """By name: the outputs that are constants, and where the others and the new weights lie."""
    assert graph.nesting
    first = len(graph.outputs) - len(graph.updated)
    numbers, positions = {}, {_NEW + name: i for i, name in enumerate(graph.updated, first)}

    def note(path: str, x: Any) -> None:
        if isinstance(x, Slot):
            positions[path] = x.index
        elif isinstance(x, int | float | np.ndarray):
            numbers[path] = np.asarray(x)

    template_of(graph.nesting.result, note, "out")
    return numbers, positions
