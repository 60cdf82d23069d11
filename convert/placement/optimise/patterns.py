"""Gelu and LayerNormalization, recognised where an exporter has spelled them out."""

import math

from convert.graph.flow import Node, Value
from convert.placement.optimise.edits import (
    create,
    equals,
    fused_into,
    local_producer,
    matches,
    other_operand,
    remove_all,
)
from convert.placement.session import Session
from convert.targets.reasons import Finding, Reason

_FUSED_BEFORE_PLACEMENT_FROM = (1, 21)
_FIRST_OPSET = {"Gelu": 20, "LayerNormalization": 17}
_FLOATS = ("float", "float16", "bfloat16", "double")
_MIXED_TYPES = Finding(
    Reason.RUNTIME_FAULT,
    "the fusion takes in a Cast beside the normalisation, and the result mixes two types",
    "Keep its input, scale and bias in one precision, or write it as one LayerNormalization.",
)


def gelu(session: Session, div: Node) -> bool:
    """x * 0.5 * (1 + erf(x / sqrt(2))), with the halving first or last."""
    if not _fuses(session, "Gelu") or not equals(div.input(1), math.sqrt(2), tolerance=2e-4):
        return False
    chain = _follow(div, "Erf", "Add", "Mul")
    if not chain or not equals(other_operand(chain[2], chain[1].output), 1):
        return False
    x, mul = div.operand(0), chain[-1]
    factor = other_operand(mul, chain[2].output)
    if factor.producer and factor.producer.is_op("Mul"):
        half, last, halved = factor.producer, mul, x
        if half.sole_consumer() is not mul or x not in half.inputs:
            return False
    elif factor is x and (following := _follow(mul, "Mul")):
        half, last, halved = following[1], following[1], mul.output
    else:
        return False
    if not equals(other_operand(half, halved), 0.5):
        return False
    remove_all([*chain, half])
    create(session, [*chain, half], "Gelu", [x], last.output)
    return True


def layer_norm(session: Session, mean: Node) -> bool:
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, over the last axis."""
    if not _fuses(session, "LayerNormalization") or not (start := _follow(mean, "Sub")):
        return False
    x, sub = mean.operand(0), start[1]
    readers = {reader.op: reader for reader in sub.output.uses}
    if sub.input(0) is not x or len(sub.output.uses) != 2 or readers.keys() != {"Pow", "Div"}:
        return False
    spread = _follow(readers["Pow"], "ReduceMean", "Add", "Sqrt", "Div")
    if not spread or spread[-1] is not readers["Div"] or sub.gives_graph_output():
        return False
    tail = _follow(spread[-1], "Mul", "Add") or _follow(spread[-1], "Cast", "Mul", "Add")
    if not tail or not (_over_last_axis(mean, x) and _over_last_axis(spread[1], x)):
        return False
    scale, bias = other_operand(tail[-2], tail[-3].output), other_operand(tail[-1], tail[-2].output)
    if scale.rank != 1 or scale.shape != bias.shape or x.type not in _FLOATS:
        return False
    nodes = [*start, *spread, *tail[1:]]
    cast = local_producer(mean, 0)
    if cast and matches(session, cast, "Cast") and len(x.uses) == 2 and not x.is_output:
        nodes, x = [cast, *nodes], cast.operand(0)
    remove_all(nodes)
    fused = create(session, nodes, "LayerNormalization", [x, scale, bias], tail[-1].output)
    if x.type != scale.type:
        fused.origins, session.fatal[fused] = mean.origins, _MIXED_TYPES
        session.folded |= {origin: fused_into(fused) for node in nodes for origin in node.origins}
    return True


def _fuses(session: Session, op: str) -> bool:
    return session.target.runtime >= _FUSED_BEFORE_PLACEMENT_FROM and session.opsets[""] >= _FIRST_OPSET[op]


def _follow(start: Node, *ops: str) -> list[Node]:
    """The start and the nodes after it, if each is the only reader of the one before. Else nothing."""
    chain = [start]
    for op in ops:
        following = chain[-1].sole_consumer()
        if following is None or not following.is_op(op):
            return []
        chain.append(following)
    return chain


def _over_last_axis(mean: Node, x: Value) -> bool:
    axes = mean.attribute("axes") or mean.operand(1).numbers()
    return axes == [-1] or (x.rank is not None and axes == [x.rank - 1])
