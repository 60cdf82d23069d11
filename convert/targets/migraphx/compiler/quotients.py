"""Divisions whose last bit matters. MIGraphX's GPU compiler multiplies by a constant divisor's inverse."""

import numpy as np

from convert.graph.flow import Node
from convert.targets.migraphx.compiler.findings import miscompiled
from convert.targets.migraphx.fusion import MOST_STEPS, RESHAPING
from convert.targets.migraphx.provenance import is_float
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_KEEP_IT_WHOLE = (*RESHAPING, "Abs", "Clip", "Max", "Min", "Neg", "Relu")


def truncated_quotient(node: Node, view: ParserView) -> Finding | None:
    """41 * (1 / 41) is just below 1 in FP32, so its Floor is 0."""
    if not is_float(node.output) or view.knows(node.output) or not view.knows(node.operand(1)):
        return None
    readers = list(node.output.uses)
    for reader in readers:
        goes_on = reader.op in _KEEP_IT_WHOLE or (reader.op == "Cast" and is_float(reader.output))
        readers += reader.output.uses if goes_on and len(readers) < MOST_STEPS else ()
    if not any(map(_truncates, readers)):
        return None
    divisor = node.operand(1).contents()
    if divisor is not None and (np.abs(np.frexp(divisor.astype(float))[0]) == 0.5).all():
        return None  # the inverse of a power of two is exact
    detail = "multiplies by its divisor's inverse, so a whole quotient can be rounded to the next number"
    return miscompiled(detail, "Divide integers, or by a divisor that is no constant.", is_seen=False)


def _truncates(node: Node) -> bool:
    return node.op in ("Ceil", "Floor") or (node.op == "Cast" and "int" in (node.output.type or ""))
