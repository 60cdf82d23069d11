"""Where MIGraphX's Resize departs from the standard."""

from collections.abc import Iterator

import numpy as np

from convert.graph.flow import Node
from convert.graph.resizing import ResizedAxis
from convert.targets.migraphx.fusion import ELEMENTWISE, MOST_STEPS, POOLS, REDUCING
from convert.targets.migraphx.provenance import VIEWS, follows_an_infinity, is_float
from convert.targets.migraphx.view import ParserView, differs, ignored
from convert.targets.reasons import Finding, Hazard

_LONGEST_AXIS_COMPARED = 1 << 20
# For these, a value that is nearly zero, or nearly another's equal, is far from an exact one.
_SHOW_A_TRACE = (
    *("ArgMax", "ArgMin", "Ceil", "Div", "Equal", "Floor", "Greater", "GreaterOrEqual", "Hardmax", "Less"),
    *("LessOrEqual", "Log", "LpNormalization", "Mod", "Pow", "Reciprocal", "ReduceLogSum", "Round", "Sign"),
    *("Sqrt", "TopK"),
)
_KEEP_ZEROS = frozenset(
    {*ELEMENTWISE, *POOLS, *REDUCING, *VIEWS, "Concat", "Gather", "Pad", "Resize", "Tile"}
)


def resize(node: Node, view: ParserView) -> Finding | None:
    before, after, mode = node.operand(0).dims, node.output.dims, node.attribute("mode")
    only_grows = before and after and all(new >= old for old, new in zip(before, after, strict=False))
    if node.attribute("antialias") and mode != "nearest" and not only_grows:
        fix = "Resize before the model, or set antialias=False in the source model."
        return Finding(Hazard.RESIZE_ANTIALIAS_IGNORED, "MIGraphX ignores antialias", fix)
    scales = node.attribute("scales") or node.operand(1).numbers() or ()
    if node.version <= 10 and (mode == "linear" or any(scale % 1 for scale in scales)):
        detail = (
            "MIGraphX interpolates with half-pixel coordinates, where opset 10 and before use asymmetric ones"
        )
        return differs(detail, "Add --opset 17 to convert export or convert optimize.")
    if node.attribute("axes", []) != sorted(node.attribute("axes", [])):
        return ignored("the order of axes", "Give a scale for every axis, in order.")
    is_idle = mode == "linear" and before is not None and before == after
    if not is_idle and (view.version < (2, 16) or mode == "linear"):
        layout = view.layouts[node.operand(0)]
        if not (layout and layout.is_standard):
            detail = "MIGraphX reads the wrong elements of its transposed, sliced or broadcast input"
            fix = "Make the model channels-first from its input on, or resize with Gather."
            return Finding(Hazard.NON_STANDARD_LAYOUT, detail, fix)
    if node.version > 10 and not is_idle and _reads_other_pixels(node):
        return differs("at this scale, MIGraphX reads other pixels", "Resize by a whole factor.")
    if mode == "linear" and not is_idle and follows_an_infinity(node.operand(0)):
        detail = "MIGraphX subtracts neighbours to interpolate, so two infinities give NaN"
        return Finding(Hazard.DEPENDS_ON_VALUES, detail, "Mask with a finite number.")
    if mode == "linear" and not is_idle and _blurs_exact_values(node):
        detail = "MIGraphX mixes a trace of the neighbour into a pixel, which a later comparison can show"
        return Finding(Hazard.DEPENDS_ON_VALUES, detail, "Compare with a threshold that no pixel equals.")
    return None


def _reads_other_pixels(node: Node) -> bool:
    """It breaks ties in float64, and has its own idea of an axis that is scaled but keeps its size."""
    transform, rounding = map(node.attribute, ("coordinate_transformation_mode", "nearest_mode"))
    keeps_its_shape = node.operand(0).dims == node.output.dims
    for axis, ours, theirs in _centres(node):
        if node.attribute("mode") == "nearest":
            wanted = np.arange(axis.size) if keeps_its_shape else axis.nearest(ours, rounding)
            if (axis.nearest(theirs, rounding, tie=0) != wanted).any():
                return True
        elif axis.size == axis.new_size and transform != "align_corners":
            return True
    return False


def _blurs_exact_values(node: Node) -> bool:
    """At a scale such as 1/3, it misses a pixel's centre by a rounding, which spoils a mask's zeros."""
    is_missed = any(
        ((ours.clip(0, axis.size - 1) % 1 == 0) != (theirs.clip(0, axis.size - 1) % 1 == 0)).any()
        for axis, ours, theirs in _centres(node)
    )
    steps = [node] if is_missed else []
    for step in steps:
        for reader in step.consumers():
            if reader.op in _SHOW_A_TRACE or (reader.op == "Cast" and not is_float(reader.output)):
                return True
            if reader.op in _KEEP_ZEROS and reader not in steps and len(steps) < MOST_STEPS:
                steps.append(reader)
    return False


def _centres(node: Node) -> Iterator[tuple[ResizedAxis, np.ndarray, np.ndarray]]:
    """Each scaled axis, with the positions that ONNX Runtime reads along it, and those that MIGraphX does."""
    before, after = node.operand(0).dims or (), node.output.dims or ()
    scales = node.operand(2).numbers() or [
        np.float32(new / max(old, 1)) for old, new in zip(before, after, strict=False)
    ]
    transform = node.attribute("coordinate_transformation_mode")
    for at, (size, new_size, scale) in enumerate(zip(before, after, scales, strict=False)):
        if scale != 1 and size > 1 and 0 < new_size < _LONGEST_AXIS_COMPARED:
            axis = ResizedAxis(at, size, new_size, np.float32(scale))
            ours, theirs = axis.centres(transform), axis.centres(transform, np.float64)
            if ours is not None and theirs is not None:
                yield axis, ours, theirs
