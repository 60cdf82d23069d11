"""Nodes that MIGraphX accepts, but computes wrongly, always or for some values, or wastefully."""

from convert.graph.flow import Node
from convert.targets.migraphx import hazards_compiler, hazards_layers, hazards_numbers, hazards_tensors, waste
from convert.targets.migraphx.view import ParserView, differs
from convert.targets.reasons import Finding, gravest

_TABLES = (
    hazards_tensors.RULES,
    hazards_layers.RULES,
    hazards_numbers.RULES,
    hazards_compiler.RULES,
    waste.RULES,
)


def hazard(node: Node, view: ParserView) -> Finding | None:
    if any(value and value.type in ("int4", "uint4") and not value.stored for value in node.inputs):
        detail = "MIGraphX unpacks 4-bit integers only in weights, and reads these as 8-bit ones"
        return differs(detail, "Quantize activations to 8 bits.")
    return gravest(table[node.op](node, view) for table in _TABLES if node.op in table)
