"""Recurrent layers that MIGraphX fails to unroll."""

from convert.graph.flow import Node
from convert.targets.migraphx.compiler.findings import fails
from convert.targets.migraphx.fusion import BROADCASTING
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding


def short_sequences(node: Node, view: ParserView) -> Finding | None:
    """It unrolls only the steps that are taken, and shows that result to the readers before it pads it."""
    lengths, shape = set(node.operand(4).numbers() or ()), node.operand(0).dims
    states = node.outputs[0]
    if len(lengths) != 1 or not shape or not states or not states.uses or not 0 < min(lengths) < shape[0]:
        return None
    is_seen = any(each.op in BROADCASTING and len(set(each.reads())) > 1 for each in states.uses)
    return fails(
        "sequences that all have the same constant length, which is less than the input's",
        "Cut the input to that length, and pad the result.",
        is_seen=is_seen and view.version == (2, 14),
    )
