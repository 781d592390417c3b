"""Measures the activations, tries each site by itself, and quantizes those that do little harm."""

import dataclasses
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from phijax.core.errors import ArgumentTypeError, ArgumentValueError
from phijax.model.arguments import read_inputs
from phijax.model.calibration.grids import Choice, choose_grid, round_weights
from phijax.model.calibration.sites import Site, find_sites, last_products
from phijax.model.calibration.statistics import Extremes, Moments, row_scales
from phijax.model.calibration.writing import Writer
from phijax.model.formats.editors import editor_for
from phijax.model.formats.files import ArraysFor
from phijax.model.formats.sources import as_read
from phijax.model.ir.errors import ModelError
from phijax.model.ir.graph import Graph, Value
from phijax.model.passes.normal_form import normalize
from phijax.model.passes.patterns import result_of
from phijax.model.passes.simplification import drop_gradient_stops
from phijax.model.trials import Arrays, Probe, Simulation, distances

T = TypeVar("T")

TOLERANCE = 0.01
# Harm is measured on about so many samples, or on more if they are small.
_FEWEST_TRIED, _NUMBERS_TRIED = 8, 2**20
_UNEVEN = 4  # the largest row by the median one, from which each is scaled at run time
_BAR = 30


def _read_samples(graph: Graph, samples: Iterable[Any], origin: Path) -> list[list[Any]]:
    if isinstance(samples, Mapping | str) or not isinstance(samples, Iterable):
        raise ArgumentTypeError(
            "samples", "an iterable of inputs, such as a list", type(samples).__name__
        )
    found = []
    for i, sample in enumerate(samples):
        named = dict(sample) if isinstance(sample, Mapping) else {}
        inputs = () if named else sample if isinstance(sample, tuple) else (sample,)
        try:  # They are copied, since a loader may fill the same buffer again.
            found.append([np.array(x) for x in read_inputs(graph, inputs, named, origin)])
        except (TypeError, ValueError) as error:
            error.add_note(
                f"In sample {i}. Each is what one call takes, with its axis of the batch."
            )
            raise
    if not any(x.size for inputs in found for x in inputs):
        raise ArgumentValueError("samples", "at least one input with elements", "none")
    return found


def quantize(
    graph: Graph,
    arrays_for: ArraysFor,
    given: Iterable[Any],
    origin: Path,
    tolerance: float,
    verbose: bool,
) -> tuple[Graph, Arrays]:
    """The new graph and all its weights, for the samples that are `given`."""
    graph = as_read(graph, origin)
    if not tolerance > 0:
        raise ArgumentValueError("tolerance", "a positive number", tolerance)
    weights, samples = dict(arrays_for(graph.weights)), _read_samples(graph, given, origin)
    editor, plain = editor_for(graph), drop_gradient_stops(graph)
    sites = find_sites(plain, lambda node: editor.maker_of(result_of(node).name) is not None)
    if not sites:
        raise ModelError(
            f"{origin} has nothing to quantize: no convolution or linear layer with float32 "
            "weights of its own, outside branches and loops"
        )
    numbers = sum(x.size for inputs in samples for x in inputs)
    tried = samples[:: max(min(len(samples) // _FEWEST_TRIED, numbers // _NUMBERS_TRIED), 1)]
    sites = _with_row_scales(plain, weights, sites, tried, origin)
    choices, worth = _choose(plain, weights, sites, samples, origin, verbose)
    harms = dict.fromkeys((choice.site.name for choice in choices), 0.0)
    if math.isfinite(tolerance):
        simulate = Simulation(plain, choices, last_products(plain), origin)
        exact = simulate(weights, [], tried)
        for choice in _counted(choices, "Trying layers", verbose):
            harms[choice.site.name] = np.max(distances(simulate(weights, [choice], tried), exact))
    kept, writer = _within(tolerance, harms, worth), Writer(editor)
    for choice in choices:
        if choice.site.name in kept:
            writer.add(choice)
    new = normalize(editor.read())
    new = dataclasses.replace(new, trainable=graph.trainable, nesting=graph.nesting)
    arrays = {**weights, **writer.weights}
    if verbose:
        after = [*Probe(new, new.body.results, origin)(arrays, tried)]
        before = [*Probe(graph, graph.body.results, origin)(weights, tried)]
        moves = dict(zip((x.name for x in graph.outputs), distances(after, before), strict=True))
        print(_report(sites, kept, harms, moves), file=sys.stderr)
    return new, {x.name: arrays[x.name] for x in new.weights}


def _with_row_scales(
    graph: Graph, weights: Arrays, sites: list[Site], samples: list[list[Any]], origin: Path
) -> list[Site]:
    """Where a few rows are far larger than most, as some tokens are in a transformer."""
    seen: dict[Value, list[Any]] = {site.x: [] for site in sites if site.can_scale_rows}
    for arrays in Probe(graph, [*seen], origin)(weights, samples) if seen else ():
        for scales, x in zip(seen.values(), arrays, strict=True):
            scales.extend(row_scales(x).ravel())
    uneven = {x for x, own in seen.items() if own and np.max(own) > _UNEVEN * np.median(own)}
    return [site._replace(by_row=site.can_scale_rows and site.x in uneven) for site in sites]


def _choose(
    graph: Graph,
    weights: Arrays,
    sites: Sequence[Site],
    samples: list[list[Any]],
    origin: Path,
    verbose: bool,
) -> tuple[list[Choice], dict[str, float]]:
    """Also each site's worth: the mean of its shares of the multiplications and of the weights."""
    seen = [(site, Extremes(len(samples)), [*map(Moments, site.layers)]) for site in sites]
    products, pixels = [result_of(site.layers[0].node) for site in sites], np.zeros(len(sites))
    probe = Probe(graph, [*(site.x for site in sites), *products], origin)
    for number, arrays in enumerate(probe(weights, _counted(samples, "Calibrating", verbose))):
        for i, (site, ranges, moments) in enumerate(seen):
            x, y = (np.moveaxis(arrays[j], -1 - site.trailing, -1) for j in (i, i + len(sites)))
            if not np.isfinite(x).all():
                found = f"sample {number}, which brings NaN or infinity to {site.name}"
                raise ArgumentValueError("samples", "inputs with finite activations", found)
            ranges.add(x := x / row_scales(x) if site.by_row else x)
            for own in moments:
                own.add(x)
            pixels[i] += math.prod(y.shape[:-1])
    sizes = np.array([sum(weights[x.weights.name].size for x in site.layers) for site in sites])
    shares = (sizes * pixels / max((sizes * pixels).sum(), 1) + sizes / sizes.sum()) / 2
    choices = []
    for _ in _counted(sites, "Rounding", verbose):
        site, ranges, moments = seen.pop(0)  # They are large.
        arrays = [x.as_groups(np.asarray(weights[x.weights.name])) for x in site.layers]
        if np.any(ranges.range()) and all(np.isfinite(x).all() for x in arrays):
            layers = list(zip(arrays, moments, strict=True))
            grid = choose_grid(ranges, layers, may_shift=not any(x.pads for x in site.layers))
            pairs = zip(layers, site.layers, strict=True)
            rounded = [round_weights(grid, *own, layer.patch) for own, layer in pairs]
            choices.append(Choice(site, grid, rounded))
    return choices, dict(zip((x.name for x in sites), shares.tolist(), strict=True))


def _within(tolerance: float, harms: dict[str, float], worth: dict[str, float]) -> set[str]:
    """Those that give the most for their harm. Independent errors add up by their squares."""
    kept, room = set(), tolerance**2
    finite = (name for name, harm in harms.items() if math.isfinite(harm))
    for name in sorted(finite, key=lambda name: harms[name] ** 2 / worth[name]):
        if harms[name] ** 2 <= room:
            kept.add(name)
            room -= harms[name] ** 2
    return kept


def _report(
    sites: Sequence[Site], kept: set[str], harms: dict[str, float], moves: dict[str, float]
) -> str:
    count = sum(len(site.layers) for site in sites if site.name in kept)
    lines = [f"{count} of {sum(len(site.layers) for site in sites)} layers are in int8."]
    if scaled := [site.name for site in sites if site.by_row and site.name in kept]:
        lines.append(f"Each row is scaled at run time for {', '.join(scaled)}.")
    for name in (site.name for site in sites if site.name not in kept):
        if name not in harms:
            reason = "the samples give it no range"
        elif math.isnan(harms[name]):
            reason = "it changes the shapes of later layers, as by way of a threshold"
        else:
            reason = f"alone it moves the last layer by {harms[name]:.1%}"
        lines.append(f"Left in float32: {name}, since {reason}.")
    for name, distance in moves.items():
        change = (
            "changed its shape"
            if math.isnan(distance)
            else f"moved by {distance:.1%} of its spread"
        )
        lines.append(f"On the samples, the output {name} {change}.")
    return "\n".join(lines)


def _counted(items: Sequence[T], title: str, verbose: bool) -> Iterator[T]:
    """With a progress bar, on a terminal."""
    shows = verbose and sys.stderr.isatty()
    for done, item in enumerate(items):
        if shows:
            bar = "#" * (_BAR * done // len(items))
            line = f"\r{title} [{bar:<{_BAR}}] {done}/{len(items)}"
            print(line, end="", file=sys.stderr, flush=True)
        yield item
    if shows:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
