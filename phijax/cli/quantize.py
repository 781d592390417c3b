"""`phijax quantize`."""

import collections

from phijax.cli.inputs import read_inputs
from phijax.cli.messages import Failure, running_model
from phijax.model import load


def quantize(model: str, inputs: list[str], output: str, tolerance: float) -> None:
    """The first file of each input makes one sample, the second ones another, and so on."""
    files = collections.defaultdict(list)
    for option in inputs:
        files[option.partition("=")[0]].append(option)
    if len({len(options) for options in files.values()}) != 1:
        raise Failure("--input: expected at least one NAME=FILE.npy, and as many for each name")
    samples = [read_inputs(list(options)) for options in zip(*files.values(), strict=True)]
    loaded = load(model)
    with running_model():
        quantized = loaded.quantize(samples, tolerance=tolerance)
    quantized.save(output)
