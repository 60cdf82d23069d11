"""Paths that part at a transposed tensor and meet again before a kernel that needs the standard layout.

To drop a copy, MIGraphX's GPU compiler tries the new layout on one operand of the join at a time. Each is
outvoted by the others, so it drops the copy, and then all of them change.
"""

import itertools

from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import may_fail
from convert.targets.migraphx.fusion import ELEMENTWISE, FUSED, MOST_STEPS, POOLS, is_idle
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_PRODUCTS = ("MatMul", "MatMulInteger")
NEED_A_LAYOUT = (*POOLS, *_PRODUCTS, "Conv", "ConvInteger", "ConvTranspose", "CumSum", "LogSoftmax")
_KEEP_THE_LAYOUT = frozenset({*FUSED, "Concat", "Identity", "LRN", "Pad", "Tile"})
_VIEWS = ("Slice", "Split", "Transpose")


def rejoined_view(node: Node, view: ParserView) -> Finding | None:
    for operand in node.reads()[: 2 if node.op in _PRODUCTS else 1]:
        layout = view.layouts[operand]
        if view.knows(operand) or (layout and layout.is_standard):
            continue
        batch = tuple(range((operand.rank or 0) - 2))
        if node.op in _PRODUCTS and layout and layout.order[:-2] == batch:
            continue  # a product takes either order of its last two axes
        if any(each.producer and _rejoins(each.producer, view) for each in _sources(operand, view)):
            return may_fail("paths that part at a transposed tensor and meet again before it")
    return None


def _rejoins(join: Node, view: ParserView) -> bool:
    # A broadcast operand has no vote.
    parts = [it for it in dict.fromkeys(join.reads()) if join.op == "Concat" or it.dims == join.output.dims]
    if join.op not in _KEEP_THE_LAYOUT or len(parts) < 2:
        return False
    paths = [set(_sources(each, view, _VIEWS)) for each in parts[:MOST_STEPS]]
    transposed = [path for path in paths if "Transpose" in _operators(path)]
    # Elementwise steps alone become one kernel.
    return any(
        one & other and (join.op == "Concat" or _operators(one ^ other) - {*ELEMENTWISE, "Transpose"})
        for one, other in itertools.combinations(transposed, 2)
    )


def _sources(start: Value, view: ParserView, past: tuple[str, ...] = ()) -> list[Value]:
    """The tensors whose layout can reach it, itself included."""
    values = [] if view.knows(start) else [start]
    for value in values:
        step = value.producer
        if step and (step.op in _KEEP_THE_LAYOUT or step.op in past or is_idle(step)):
            fresh = (each for each in step.reads() if not view.knows(each) and each not in values)
            values += fresh if len(values) < MOST_STEPS else ()
    return values


def _operators(values: set[Value]) -> set[str]:
    return {each.producer.op for each in values if each.producer}
