"""Operators that work on each element alone."""

import numpy as np
import onnx_ir as ir

from convert.graph.editable import MOVES_VALUES, present
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site

_LOGICAL = {"BitwiseAnd": "And", "BitwiseOr": "Or", "BitwiseXor": "Xor"}
_KEEPS_MASKS = (MOVES_VALUES - {"Pad"}) | {*_LOGICAL, "Max", "Min", "Mul", "Where"}


def is_nan(site: Site) -> list[Expr]:
    """IsNaN(x) → not (x > 0 or x < 1)"""
    return [nan_mask(site[0])]


def nan_mask(x: Expr) -> Expr:
    return ~((x > 0) | (x < 1))


def is_inf(site: Site) -> list[Expr]:
    """IsInf(x) → |x| > 1 and not |x|/2 < |x|

    A comparison with the largest finite number would hold for one type only, and MIGraphX's Cast
    turns an infinity into that number.
    """
    x = site[0]
    signs = (site.attribute("detect_positive"), site.attribute("detect_negative"))
    if not any(signs):
        return [(x > 0) & (x < 0)]
    size = x.apply("Abs") if all(signs) else x if signs[0] else x.apply("Neg")
    return [(size > 1) & ~(size * 0.5 < size)]


def shrink(site: Site) -> list[Expr]:
    """Shrink(x) → x + bias where x < -lambd, x - bias where x > lambd, else 0"""
    x = site[0] if site[0].dtype.kind == "f" else site[0].cast(np.float32)
    bias, limit = site.attribute("bias"), site.attribute("lambd")
    return [(x + bias).where(x < -limit, (x - bias).where(x > limit, 0)).cast(site[0].dtype)]


def bitwise(site: Site) -> list[Expr]:
    """BitwiseAnd, Or and Xor of masks → the logical operator"""
    are_masks = [_is_mask(site, site[side]) for side in (0, 1)]
    if not (any(are_masks) if site.node.op_type == "BitwiseAnd" else all(are_masks)):
        raise NotRewritableError("its inputs can hold other values than 0 and 1")
    # Beside a mask, only the lowest bit of the other input counts.
    left, right = (
        (site[side] if is_mask else site[side].apply("Mod", 2)).cast(bool)
        for side, is_mask in enumerate(are_masks)
    )
    return [left.apply(_LOGICAL[site.node.op_type], right).cast(site[0].dtype)]


def bitwise_not(site: Site) -> list[Expr]:
    """BitwiseNot(x) → (all bits set) - x"""
    x = site[0]
    wide = x.cast(np.int32) if x.dtype.itemsize < 4 else x  # few builds have narrower arithmetic
    return [(~np.zeros((), x.dtype) - wide).cast(x.dtype)]


def cast(site: Site) -> list[Expr]:
    """Cast to an integer → rounding towards zero first; to bool → a comparison with 0"""
    x, wanted = site[0], Expr(site, site.node.outputs[0]).dtype
    if wanted.kind == "b" and x.dtype.kind in "fiu":
        return [~(x if x.dtype.kind == "f" or x.dtype.itemsize > 2 else x.cast(np.int32)).apply("Equal", 0)]
    if x.dtype.kind != "f" or wanted.kind not in "iu":
        raise NotRewritableError("only a Cast to bool, or of floats to integers, has another form")
    return [x.apply("Ceil").where(x < 0, x.apply("Floor")).cast(wanted)]


def _is_mask(site: Site, tensor: Expr) -> bool:
    """Whether the graph's structure shows that it holds only 0 and 1."""
    pending, seen = [tensor.value], {tensor.value}
    while pending:
        value = pending.pop()
        node = value.producer()
        if value.dtype == ir.DataType.BOOL:
            continue
        if node is None or node.op_type not in _KEEPS_MASKS:
            array = site.known(Expr(site, value))
            if array is None or not np.isin(array, (0, 1)).all():
                return False
            continue
        moves_first = node.op_type in MOVES_VALUES and node.op_type != "Concat"
        sources = set(present(node.inputs[:1] if moves_first else node.inputs)) - seen
        pending += sources
        seen |= sources
    return True
