"""What MIGraphX's GPU compiler does to 16-bit factors and to steps beside a Cast. No emulation shows it."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from convert.graph.flow import Node
from convert.targets.migraphx.compiler.findings import NEGATE_INPUT, miscompiled
from convert.targets.migraphx.fusion import MOST_STEPS, RESHAPING, SUMS
from convert.targets.migraphx.provenance import is_float
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

_NORMS = ("GroupNormalization", "InstanceNormalization", "LayerNormalization")
# For each operator, the inputs that can hold a constant factor.
FACTORS = {"Mul": (0, 1), **dict.fromkeys(("Div", *_NORMS), (1,)), "BatchNormalization": (1, 4)}
LOSES_FACTORS_FROM = (2, 9)
_NARROW = ("bfloat16", "float16")
ENDS_WITH_A_CONSTANT = (*FACTORS, *SUMS)
HOIST_CASTS = ("Einsum", "Gemm", "MatMul")
_ROUNDINGS = 20
# From this size on, one rounding of a constant is more than parity allows in a term near 1.
LARGE_TERM = {"bfloat16": 4, "float16": 32}


def factors_of(op: str, constant: Callable[[int], np.ndarray | None], epsilon: float) -> list[np.ndarray]:
    """`constant` gives the data of a node's input, by its position."""
    known = [each for at in FACTORS.get(op, ()) if (each := constant(at)) is not None]
    if op != "BatchNormalization":
        return known
    if len(known) < 2 or known[0].shape != known[1].shape:
        return []
    scale, variance = known
    with np.errstate(all="ignore"):
        return [(scale / np.sqrt(np.abs(variance.astype(np.float32)) + epsilon)).astype(scale.dtype)]


def how_lost(op: str, factors: np.ndarray) -> str | None:
    """How it loses these 16-bit factors, if it does. It compares them with 1 and -1 only roughly."""
    limits, wide = ml_dtypes.finfo(factors.dtype), factors.astype(np.float32)
    if any(0 < np.abs(wide - one).max(initial=0) < _ROUNDINGS * float(limits.eps) for one in (1, -1)):
        return "takes its 16-bit factor for 1, and drops it"
    if op == "Div" and ((wide != 0) & (np.abs(wide) < 1 / float(limits.max))).any():
        return "multiplies by the inverse of its 16-bit divisor, which overflows"
    return None


def has_large_mean(constant: Callable[[int], np.ndarray | None], epsilon: float) -> bool:
    """Whether a 16-bit BatchNormalization scales a mean to a size whose rounding parity would not allow."""
    if (mean := constant(3)) is None or mean.dtype.name not in _NARROW:
        return False
    factors = (
        each for each in factors_of("BatchNormalization", constant, epsilon) if each.shape == mean.shape
    )
    return any((np.abs(each.astype(float) * mean) >= LARGE_TERM[mean.dtype.name]).any() for each in factors)


def lost_factor(node: Node, view: ParserView) -> Finding | None:
    if view.version < LOSES_FACTORS_FROM or node.output.type not in _NARROW or view.knows(node.output):
        return None
    for factors in factors_of(node.op, lambda at: node.operand(at).contents(), node.attribute("epsilon", 0)):
        if factors.dtype.name in _NARROW and (how := how_lost(node.op, factors)):
            is_large = bool(np.abs(np.abs(factors.astype(np.float32)) - 1).max() > 0.01)
            return miscompiled(how, "Compute it in FP32, with an FP32 constant.", is_seen=is_large)
    return None


def hoisted_cast(node: Node, view: ParserView) -> Finding | None:
    """Before a matrix product, it moves a Cast in front of a sum or a product with a constant."""
    source = node.operand(0)
    narrows = node.output.type in _NARROW and source.type in ("double", "float")
    if view.version < (2, 11) or not (narrows or is_float(source) != is_float(node.output)):
        return None
    for _ in range(MOST_STEPS):
        if (step := source.producer) is None or step.op not in RESHAPING:
            break
        source = step.operand(0)
    if step is None or step.op not in ENDS_WITH_A_CONSTANT or view.knows(source):
        return None
    if step.op in _NORMS and node.output.type == "float16":
        # A normalised tensor neither overflows nor cancels, and few trained scales lie within 2% of 1.
        scale = step.operand(1).contents()
        if scale is None or not how_lost(step.op, scale.clip(-2, 2).astype(np.float16)):
            return None
    readers = list(node.output.uses)
    for reader in readers:
        if reader.op in (*RESHAPING, "Expand") and len(readers) < MOST_STEPS:
            readers += reader.output.uses
    if not any(map(view.knows, step.reads())) or not any(it.op in HOIST_CASTS for it in readers):
        return None
    detail = f"moves it in front of the {step.op} before it, which is then computed in the wrong type"
    return miscompiled(detail, NEGATE_INPUT, is_seen=False)
