"""What the files of quantized models mean but do not say."""

from phijax.model.formats.legacy.ops import OldOp
from phijax.model.ir.graph import Graph

_STATE = ("OutScale", "OutScales", "OutState", "OutAccum")


def for_inference(op: OldOp) -> OldOp:
    """In a test, a quantizer leaves the variables of its state as they are."""
    if not op.attributes.get("is_test", op.kind.endswith("quantize_linear")):
        return op
    outputs = {name: x for name, x in op.outputs.items() if name not in _STATE}
    if op.kind != "fake_channel_wise_quantize_abs_max" or "OutScale" not in op.outputs:
        return op._replace(outputs=outputs)
    inputs = op.inputs | {"Scale": op.outputs["OutScale"]}  # It reads that result.
    return OldOp("quantize_linear", inputs, {"round_type": 1} | op.attributes, outputs)


def loosely_declared(graph: Graph) -> set[str]:
    """Paddle's tools store int8 levels where they declare floats, and scales as a matrix."""
    kinds = "quantize_linear", "fake_channel_wise_dequantize_max_abs"
    nodes = (node for node in graph.body.walk() if node.op.endswith(kinds))
    return {value.name for node in nodes for value in node.reads}
