"""What MIGraphX's parser refuses in operators that move, select or create elements."""

from collections.abc import Callable

from convert.graph.flow import Node
from convert.targets.advice import LOWER_OPSET, MAKE_CONSTANT
from convert.targets.migraphx.view import ParserView, Refusal

_REPLACE = "Replace it in the source model."


def _resize(node: Node, view: ParserView) -> Refusal:
    sizes = node.input(3) if node.operand(3).size != 0 else None
    factors = sizes or node.input(2 if len(node.inputs) > 2 else 1)
    policy = node.attribute("keep_aspect_ratio_policy")
    if policy is not None:
        if policy != "stretch" and sizes and view.version >= (2, 12):
            return f"keep_aspect_ratio_policy={policy}", "Compute the sizes in the source model."
        if view.version == (2, 12) or ((2, 13) <= view.version < (2, 16) and sizes):
            return "the default keep_aspect_ratio_policy that opset 18 brought", LOWER_OPSET
    if node.attribute("exclude_outside"):
        return "exclude_outside", "Use exclude_outside=0, or another mode in the source model."
    if not view.knows(factors):
        return "scales or sizes that it cannot compute at load", MAKE_CONSTANT
    rank = node.operand(0).rank
    if factors and None not in (rank, factors.size) and factors.size != rank:
        return "scales or sizes for only some axes", "Give one for every axis, without the axes attribute."
    if node.attribute("coordinate_transformation_mode") == "half_pixel_symmetric":
        return "half_pixel_symmetric", "Use half_pixel coordinates in the source model."
    return None


def _reshape(node: Node, view: ParserView) -> Refusal:
    # It reads a 0 as "keep this size", whatever allowzero says.
    wanted, shape = node.operand(1).numbers(), node.operand(0).dims
    if node.operand(1).size == 0:
        return "a shape without axes", "Make the scalar with Squeeze."
    if not node.attribute("allowzero") or not wanted or 0 not in wanted or shape is None:
        return None
    kept = [shape[axis] if size == 0 and axis < len(shape) else size for axis, size in enumerate(wanted)]
    return None if 0 in kept else ("allowzero with a size of 0", "Remove the empty tensor from the model.")


def _slice(node: Node, view: ParserView) -> Refusal:
    if node.output.size == 0 and node.output in view.outputs:
        return "an empty result, on which the process crashes", "Remove the empty tensor from the model."
    starts = node.attribute("starts") or node.operand(1).numbers()
    rank = node.operand(0).rank
    if starts and rank and len(starts) < rank and not node.input(3) and not node.attribute("axes"):
        return "fewer starts than axes when no axes are named", "Give its axes explicitly."
    return None


def _pad(node: Node, view: ParserView) -> Refusal:
    mode = node.attribute("mode")
    if mode != "constant" and node.input(3) and node.operand(3).size != node.operand(0).rank:
        return f"axes in {mode} mode", "Give pads for every axis, without the axes input."
    if mode != "constant" and len(node.inputs) > 2 and view.version >= (2, 10):
        return f"a third input in {mode} mode, which it reads as axes", "Drop its constant_value input."
    return None


def _concat(node: Node, view: ParserView) -> Refusal:
    if view.version < (2, 15) and any(value.stored and value.size == 0 for value in node.reads()):
        return "an empty constant", "Remove the empty tensor from the model."
    return None


def _shape(node: Node, view: ParserView) -> Refusal:
    if node.output.size == 0 and node.operand(0).rank:
        return "an empty range of axes", "Remove the empty tensor from the model."
    return None


def _split(node: Node, view: ParserView) -> Refusal:
    sizes = {value.size for value in node.outputs if value}
    is_explicit = node.input(1) or node.attribute("split")
    if view.version < (2, 9) and not is_explicit and len(sizes) > 1:
        return "parts of unequal size", "Give its split explicitly."
    return None


def _eye_like(node: Node, view: ParserView) -> Refusal:
    dims, offset = node.operand(0).dims, node.attribute("k")
    if dims and len(dims) == 2 and not -dims[0] < offset < dims[1]:
        return "a diagonal outside the matrix", "Replace it with a constant."
    return None


def _scatter_nd(node: Node, view: ParserView) -> Refusal:
    if view.version < (2, 9) and node.attribute("reduction") in ("min", "max"):
        return f"the {node.attribute('reduction')} reduction", _REPLACE
    return None


def _unique(node: Node, view: ParserView) -> Refusal:
    return "an output whose size depends on the data", "Move it out of the graph."


def _random(node: Node, view: ParserView) -> Refusal:
    if node.output.type not in ("float", "float16", "double"):
        return f"its {node.output.type} output", "Generate float32 and cast it."
    return None


def _einsum(node: Node, view: ParserView) -> Refusal:
    terms, arrow, result = node.attribute("equation", "").replace(" ", "").partition("->")
    fix = "Write it with MatMul, Transpose and ReduceSum."
    if arrow and "..." in terms and "..." not in result:
        return "an equation that sums over its ellipsis", fix
    for term in terms.replace("...", "").split(","):
        repeated = "".join(label for label in term if term.count(label) > 1)
        if len(set(repeated)) > 1 or not term.endswith(repeated):
            return "any diagonal but one over the last axes", fix
    return None


def _pow(node: Node, view: ParserView) -> Refusal:
    if any(value.type == "bfloat16" for value in node.inputs if value):
        return "bfloat16", "Cast its inputs to float32 in the source model."
    return None


RULES: dict[str, Callable[[Node, ParserView], Refusal]] = {
    **dict.fromkeys(["RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"], _random),
    "Concat": _concat,
    "Einsum": _einsum,
    "EyeLike": _eye_like,
    "Pad": _pad,
    "Pow": _pow,
    "Reshape": _reshape,
    "Resize": _resize,
    "ScatterND": _scatter_nd,
    "Shape": _shape,
    "Slice": _slice,
    "Split": _split,
    "Unique": _unique,
    "Upsample": _resize,
}
