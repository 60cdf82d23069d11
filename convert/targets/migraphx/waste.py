"""Nodes that MIGraphX computes rightly, but compiles to far more work or memory than they need."""

from collections.abc import Callable

from convert.graph.element_types import element_count
from convert.graph.flow import Node, Value
from convert.graph.quantization import PRODUCTS
from convert.targets.migraphx.provenance import is_float
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding, Hazard

# In the result. Below this, a kernel's launch costs more than its bytes.
LEAST_ELEMENTS = 1 << 16
_HAS_RESIZE_KERNEL = (2, 16)
# Their third input is a bias.
_BIASED = (
    *("BatchNormalization", "Conv", "ConvTranspose", "Gemm"),
    *("GroupNormalization", "InstanceNormalization", "LayerNormalization"),
)
_MOST_STEPS = 8


def _resize(node: Node, view: ParserView) -> Finding | None:
    before, after = node.operand(0).shape or (), node.output.shape or ()
    sides = [(old, new) for old, new in zip(before, after, strict=False) if old != new]
    resized = [(old, new) for old, new in sides if isinstance(old, int) and isinstance(new, int)]
    if view.version >= _HAS_RESIZE_KERNEL or not resized or not _is_large(node, view):
        return None
    if node.attribute("mode") != "nearest":
        detail = "MIGraphX interpolates from tables of indices and weights, several times its result's size"
        return Finding(Hazard.SLOW_ON_GPU, detail, "Resize outside the model, or use ROCm 7.14 or later.")
    is_one_plane = element_count(tuple(new for _, new in resized)) == element_count(after)
    if is_one_plane or all(old and new % old == 0 for old, new in resized):
        return None
    detail = "MIGraphX reads a table with an index for every element of its result"
    return Finding(Hazard.SLOW_ON_GPU, detail, "Resize by a whole factor.")


def _product_of_a_sum(node: Node, view: ParserView) -> Finding | None:
    """It turns w(x + b) into wx + wb, and works wb out on the host, for every position and row."""
    if (source := _data_of(node, view)) is None or not is_float(source) or not _is_large(node, view):
        return None
    # Siblings are fused into one product first.
    if any(_data_of(reader, view) is not source for reader in source.uses) or source in view.outputs:
        return None
    maker = _before_reshapes(source).producer
    # After a product, the bias would have a kernel to itself, which reads and writes the input.
    saved = 2 * element_count(source.shape) if maker and maker.op in (*PRODUCTS, "ConvTranspose") else 0
    if element_count(node.output.shape) <= saved or not _ends_in_a_bias(source, view, _MOST_STEPS):
        return None
    detail = "MIGraphX moves the bias before it into a constant of its result's size, and is slow to compile"
    return Finding(Hazard.SLOW_ON_GPU, detail, "Fold that bias into this layer's own.")


def _is_large(node: Node, view: ParserView) -> bool:
    return not view.knows(node.output) and element_count(node.output.shape) >= LEAST_ELEMENTS


def _data_of(node: Node, view: ParserView) -> Value | None:
    """Of a product whose other operand is constant."""
    if node.op not in PRODUCTS or view.knows(node.operand(0)) == view.knows(node.operand(1)):
        return None
    return node.operand(int(view.knows(node.operand(0))))


def _before_reshapes(value: Value) -> Value:
    while value.producer and value.producer.op == "Reshape" and len(value.producer.operand(0).uses) == 1:
        if (value.shape or ())[-1:] != (value.producer.operand(0).shape or ())[-1:]:
            break
        value = value.producer.operand(0)
    return value


def _ends_in_a_bias(value: Value, view: ParserView, steps: int) -> bool:
    """Once MIGraphX has moved every constant term to the end of a chain of sums, scales and products."""
    node = _before_reshapes(value).producer
    if node is None or not steps:
        return False
    if node.op in _BIASED and node.input(2) and view.knows(node.input(2)):
        return True
    varying = [each for each in node.reads() if not view.knows(each)]
    if node.op in ("Add", "Sub") and len(varying) == 1:
        return node.op == "Add" or varying[0] is node.operand(0)
    is_linear = node.op == "Add" or (node.op in ("Mul", *PRODUCTS) and len(varying) == 1)
    return is_linear and any(
        len(each.uses) == 1 and _ends_in_a_bias(each, view, steps - 1) for each in varying
    )


RULES: dict[str, Callable[[Node, ParserView], Finding | None]] = {
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    **dict.fromkeys(PRODUCTS, _product_of_a_sum),
}
