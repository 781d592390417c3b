"""`phijax export`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from phijax import lowering
from phijax.cli.inputs import read_shapes
from phijax.cli.messages import Failure, printable, running_model
from phijax.core.symbols import Inconclusive
from phijax.core.width import x64
from phijax.model import Model, TensorSpec, load
from phijax.model.formats.storage.atomic import replace_file
from phijax.model.runtime.graph_breaks import graph_breaks

# No file says which free sizes are equal, or what a network asks of an image's sides. These are
# tried in turn: whether the inputs share the size of an axis, the least side, and its divisor.
_GUESSES = ((False, 1, 1), (True, 1, 1), (True, 32, 1), (True, 1, 32))


def export(
    model: str, shapes: list[str], constraints: list[str], platforms: list[str], output: Path | None
) -> None:
    with x64(True):  # The program has Paddle's dtypes.
        loaded, output = load(model), output or Path("model.stablehlo")
    if breaks := graph_breaks(loaded.graph):
        raise Failure(f"{model} cannot be one program, because of the node {breaks[0]}")
    given = read_shapes(shapes, loaded.inputs)
    attempts = [_guess(loaded.inputs, given, *guess) for guess in _GUESSES]
    for sizes, limits in dict.fromkeys(attempts):
        try:
            exported = _exported(loaded, sizes, [*constraints, *limits], platforms)
            break
        except (Failure, Inconclusive) as failure:
            cause = str(failure).partition("\n")[0]
    else:
        has_symbols = any(not size.isdecimal() for shape in sizes for size in shape)
        raise Failure(f"{cause} (try --shape or --constraint?)" if has_symbols else cause)
    replace_file(output, lambda file: file.write(exported.serialize()))
    names = [*(spec.name for spec in loaded.inputs), "seed"], [x.name for x in loaded.outputs]
    print(f"{output} ({', '.join(exported.platforms)})")
    for title, labels, types in zip(
        ("Inputs:", "Outputs:"), names, (exported.in_avals, exported.out_avals), strict=True
    ):
        lines = (TensorSpec(name, x.shape, x.dtype) for name, x in zip(labels, types, strict=False))
        print(title, *(printable(str(line)) for line in lines), sep="\n  ")
    if constraints or limits:
        print("Where:", *constraints, *limits, sep="\n  ")


def _guess(
    specs: Sequence[TensorSpec],
    given: dict[str, list[str]],
    are_shared: bool,
    least: int,
    divisor: int,
) -> tuple[tuple[tuple[str, ...], ...], tuple[str, ...]]:
    """The sizes of each input, and the constraints on them.

    The free size of axis 2 is `n2`, and in input 1 it is `n2_1` unless they `are_shared`.
    """
    sides = set()

    def text(size: int | None, axis: int, position: int) -> str:
        symbol = f"n{axis}" if are_shared or not position else f"n{axis}_{position}"
        if size is not None or axis < 2 or len(specs[position].shape) != 4:
            return symbol if size is None else str(size)
        sides.add(symbol)
        return f"{divisor}*{symbol}" if divisor > 1 else symbol

    sizes = tuple(
        tuple(given.get(spec.name) or (text(n, axis, i) for axis, n in enumerate(spec.shape)))
        for i, spec in enumerate(specs)
    )
    return sizes, tuple(f"{side} >= {least}" for side in sorted(sides) if least > 1)


def _exported(
    model: Model, sizes: Sequence[Sequence[str]], constraints: list[str], platforms: list[str]
) -> Any:
    """Native kernels exist only in this process, so the program has XLA's own ops alone."""
    count = len(model.inputs)

    def call(*arrays: Any) -> Any:
        keys = {"key": jax.random.key(arrays[count])} if arrays[count:] else {}
        return model(*arrays[:count], **keys)

    with running_model(), lowering.use("xla"), x64(True):
        scope = jax.export.SymbolicScope(constraints)
        types = [
            jax.ShapeDtypeStruct(
                jax.export.symbolic_shape(",".join(shape), scope=scope), spec.dtype
            )
            for spec, shape in zip(model.inputs, sizes, strict=True)
        ]
        if model.graph.is_random:
            types.append(jax.ShapeDtypeStruct((), "uint32"))
        return jax.export.export(jax.jit(call), platforms=platforms or None)(*types)
