"""The nodes at which a graph turns floats into a choice: a ranking, a label or a side of a threshold."""

import onnx_ir as ir

from convert.graph.editable import MOVES_VALUES, present

PICKS_ONE = ("ArgMax", "ArgMin")
THRESHOLDS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_KEEPS_A_MASK = MOVES_VALUES | {"And", "Not", "Or", "Xor"}


def choices_in(graph: ir.Graph) -> list[ir.Node]:
    """A threshold counts only if its mask is an output, or is what selects the values of one."""
    is_shown = set(graph.outputs)
    for node in reversed(graph):
        if is_shown.intersection(node.outputs) and (node.op_type in _KEEPS_A_MASK or node.op_type == "Where"):
            is_shown.update(present(node.inputs[:1] if node.op_type == "Where" else node.inputs))
    return [
        node
        for node in graph
        if (node.op_type == "TopK" and len(present(node.outputs)) == 2)
        or (node.op_type in PICKS_ONE and _reads_floats(node))
        or (node.op_type in THRESHOLDS and _reads_floats(node) and node.outputs[0] in is_shown)
    ]


def _reads_floats(node: ir.Node) -> bool:
    dtype = present(node.inputs)[0].dtype
    return dtype is None or dtype.is_floating_point()
