"""Writes the chosen quantizers into a model's file, in Paddle's ONNX style.

That style has one symmetric scale for an activation. So ordinary ops around each quantizer give the
channels their own steps and zeros.
"""

from typing import Any

import numpy as np

from phijax.core.dtypes import HostArray
from phijax.model.calibration.grids import HIGHEST, LOWEST, Choice
from phijax.model.calibration.statistics import LEAST_ROW_SCALE
from phijax.model.formats.editors import Editor
from phijax.model.ir.graph import Node
from phijax.model.passes.patterns import result_of

_ATTRIBUTES = {"quant_axis": -1, "bit_length": 8, "qmin": LOWEST, "qmax": HIGHEST, "round_type": 0}
_ATTRIBUTES |= {"is_test": True, "only_observer": False}


class Writer:
    """It keeps the `weights` that it has added or changed."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self.weights: dict[str, HostArray] = {}

    def add(self, choice: Choice) -> None:
        editor, (site, grid, weights) = self._editor, choice
        name, step = f"{site.layers[0].weights.name}.input", grid.step.max()
        readers = [(self._op(layer.node), 0) for layer in site.layers]
        sums = [(self._op(node), i) for node, i in site.sums]
        first, position = min(readers + sums, key=lambda pair: editor.position(pair[0]))

        def affine(x: Any, op: str, role: str, y: HostArray, neutral: int) -> Any:
            if (y == neutral).all():
                return x
            return editor.insert(
                first, op, [x, self._weight(f"{name}@{role}", choice.by_channel(y))]
            )

        x = editor.operand(first, position)
        if site.by_row:
            rows = editor.row_maxima(first, editor.insert(first, "abs", [x]))
            rows = editor.insert(
                first, "add", [rows, self._weight(f"{name}@least", LEAST_ROW_SCALE)]
            )
            x = editor.insert(first, "divide", [x, rows])
        x = affine(x, "multiply", "equaliser", step / grid.step, 1)
        x = affine(x, "add", "shift", grid.zero * step, 0)
        scales = self._scales(name, np.array([step * HIGHEST]))
        x = editor.insert(first, "quantize_linear", [x, *scales], **_ATTRIBUTES)
        x = editor.insert(first, "dequantize_linear", [x, *scales], **_ATTRIBUTES)
        for (op, _), layer, (levels, scale, correction) in zip(
            readers, site.layers, weights, strict=True
        ):
            own = layer.weights.name
            self.weights[own] = layer.as_stored(levels).astype("float32")
            scales = self._scales(own, scale.ravel()[:: layer.patch] * HIGHEST / step)
            editor.dequantize(op, scales, layer.axis)
            editor.rewire(op, 0, x)
            shifted = (levels * scale * grid.zero.reshape(layer.groups, 1, -1, 1)).sum((2, 3))
            bias = choice.by_channel(correction - shifted.ravel()[:: layer.patch])
            if site.by_row:
                editor.apply_to_result(op, "multiply", rows)
            if bias.any():
                editor.apply_to_result(op, "add", self._weight(f"{own}@correction", bias))
        if sums:
            x = affine(x, "multiply", "unequaliser", grid.step / step, 1)
            x = affine(x, "add", "unshift", -grid.zero * grid.step, 0)
        for op, i in sums:
            editor.rewire(op, i, x)

    def _op(self, node: Node) -> Any:
        return self._editor.maker_of(result_of(node).name)

    def _weight(self, name: str, array: HostArray) -> Any:
        self.weights[name] = array
        return self._editor.weight(name, array)

    def _scales(self, name: str, scale: HostArray) -> list[Any]:
        return [
            self._weight(f"{name}@scale", scale.astype("float32")),
            self._weight(f"{name}@zero_point", np.zeros(len(scale), "float32")),
        ]
