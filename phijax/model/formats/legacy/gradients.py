"""Reads the gradient ops of Paddle 2, whose slots are named after those of the forward op."""

import re
from typing import Any

from phijax.model.dialect.operations import FUNCTIONS, record_named
from phijax.model.formats.legacy.ops import (
    Slots,
    arguments_for,
    is_binary,
    parameter_for,
    phi_name,
    result_for,
    takes_list,
)
from phijax.model.formats.statements.gradient_ops import (
    Derivative,
    GradientCall,
    derivative_of,
    gradient_statements,
    refused,
)
from phijax.model.ir.graph import Node, values_in

# The second order has older names, such as DDX, and newer ones, such as grad_x@GRAD.
_OUT_GRAD = re.compile(r"DOut|DOutput|DY|(fwd_)?grad_out|grad_y")
_TANGENT = re.compile(r"DD(\w+)|grad_(\w+)@GRAD")
_GRADIENT = re.compile(r"(\w+)@GRAD|D(\w+?)(?:New)?")


def legacy_gradient(
    kind: str, inputs: Slots, attributes: dict[str, Any], outputs: Slots
) -> list[Node] | None:
    """The statements for an op, if it is the gradient of one that phijax has."""
    if not (old := derivative_of(kind)):
        return None
    if (op := phi_name(old.op, inputs, attributes)) not in FUNCTIONS:
        return None
    derivative, call, operands = Derivative(op, old.order), GradientCall({}, [], {}, {}), {}
    for slot, values in sorted(inputs.items(), key=lambda item: item[0] != "Out"):
        if old.order == 2 and (match := _TANGENT.fullmatch(slot)):
            name = _parameter(op, match[1] or match[2])
            call.tangents[name] = values if takes_list(op, name) else values[0]
        elif slot.endswith("@GRAD") or (old.order == 2 and _OUT_GRAD.fullmatch(slot)):
            result = result_for(op, slot.removesuffix("@GRAD"), True) or 0
            if "out_grad" in call.given:
                return refused(derivative, "of several results", [*values_in(outputs.values())])
            call = call._replace(result=result)
            is_list = record_named(op).results[result].is_list
            call.given["out_grad"] = values if is_list else values[0]
        elif parameter_for(op, slot):
            operands[slot] = values
        else:
            call.saved.append(values[0])
    for slot, values in outputs.items():
        match = _GRADIENT.fullmatch(slot)
        name = _parameter(op, match[1] or match[2]) if match else slot
        call.targets[name] = tuple(values) if takes_list(op, name) else values[0]
    call.given.update(arguments_for(op, operands, attributes))
    if is_binary(op) and (axis := call.given.pop("axis", -1)) != -1:
        call.given["broadcast_axis"] = axis
    return gradient_statements(derivative, call)


def _parameter(op: str, slot: str) -> str:
    if slot == "Out":
        return "out"
    is_out_grad = _OUT_GRAD.fullmatch(slot) and not parameter_for(op, slot)
    return "out_grad" if is_out_grad else parameter_for(op, slot) or slot
