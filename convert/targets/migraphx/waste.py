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
_MOST_STEPS = 6
RESIZING = ("Resize", "Upsample")


def _resize(node: Node, view: ParserView) -> Finding | None:
    before, after = node.operand(0).shape or (), node.output.shape or ()
    sides = [(old, new) for old, new in zip(before, after, strict=False) if old != new]
    resized = [(old, new) for old, new in sides if isinstance(old, int) and isinstance(new, int)]
    if view.version >= _HAS_RESIZE_KERNEL or not resized or view.knows(node.output):
        return None
    if element_count(after) < LEAST_ELEMENTS:
        return None
    if node.attribute("mode") != "nearest":
        detail = "MIGraphX interpolates from tables of indices and weights, several times its result's size"
        return Finding(Hazard.SLOW_ON_GPU, detail, "Resize outside the model, or use ROCm 7.14 or later.")
    is_one_plane = element_count(tuple(new for _, new in resized)) == element_count(after)
    if is_one_plane or all(old and new % old == 0 for old, new in resized):
        return None
    detail = "MIGraphX reads a table with an index for every element of its result"
    return Finding(Hazard.SLOW_ON_GPU, detail, "Resize by a whole factor.")


def _bias_before_products(node: Node, view: ParserView) -> Finding | None:
    """It turns w(x + b) into wx + wb, and works wb out on the host, for every position and row."""
    result = node.output
    if view.knows(result) or not is_float(result) or not _ends_in_a_bias(result, view):
        return None
    # After a product, the bias would have a kernel to itself, which reads and writes the result.
    is_product = node.op in (*PRODUCTS, "ConvTranspose") or any(
        each.producer and each.producer.op == "MatMul" and len(_varying(node, view)) == 1
        for each in node.reads()
    )
    rows = element_count((result.shape or ())[-2:-1])
    if _constant_size(result, rows, view) < max(
        LEAST_ELEMENTS, 2 * element_count(result.shape) * is_product + 1
    ):
        return None
    detail = "MIGraphX moves its bias past the next layer, into a constant of that layer's output size"
    return Finding(Hazard.SLOW_ON_GPU, detail, "Fold the bias into the next layer's own.")


def _constant_size(value: Value, rows: int, view: ParserView, steps: int = _MOST_STEPS) -> int:
    """Of the constant that a bias in it becomes. It is 0 if any reader needs the bias where it is."""
    total = 0
    for reader in value.uses if steps and value not in view.outputs else ():
        result, varying = reader.output, _varying(reader, view)
        if reader.op in PRODUCTS and varying == [value] and value in reader.inputs[:2]:
            further = _constant_size(result, rows, view, steps - 1) if reader.op == "MatMul" else 0
            # The matrices of a batch share one.
            is_shared = reader.op != "Conv" and value is reader.operand(0)
            size = element_count((rows, *(result.shape or ())[-1:]) if is_shared else result.shape)
            total += max(size, further)
        elif _keeps_rows(reader) and (size := _constant_size(result, rows, view, steps - 1)):
            total += size
        elif not (reader.op == "Add" and varying[1:] and _ends_in_a_bias(result, view)):
            return 0
    return total


def _ends_in_a_bias(value: Value, view: ParserView, steps: int = _MOST_STEPS) -> bool:
    """MIGraphX moves a bias past a constant factor, and merges those of two terms behind their sum."""
    if (node := value.producer) is None or not steps:
        return False
    if node.op in _BIASED:
        return node.input(2) is not None and view.knows(node.input(2))
    varying = _varying(node, view)
    if node.op in ("Add", "Sub") and len(varying) == 1:
        return node.op == "Add" or varying[0] is node.operand(0)
    is_moved = (
        node.op == "Add" or _keeps_rows(node) or (node.op in ("Div", "Mul") and varying == node.inputs[:1])
    )
    return is_moved and all(_ends_in_a_bias(each, view, steps - 1) for each in varying)


def _varying(node: Node, view: ParserView) -> list[Value]:
    return [each for each in node.reads() if not view.knows(each)]


def _keeps_rows(node: Node) -> bool:
    """As the Reshapes that the runtime puts round a MatMul to make it a Gemm."""
    return node.op == "Reshape" and (node.output.shape or ())[-1:] == (node.operand(0).shape or ())[-1:]


RULES: dict[str, Callable[[Node, ParserView], Finding | None]] = {
    **dict.fromkeys(RESIZING, _resize),
    **dict.fromkeys((*_BIASED, "Add", "Div", "Mul", "Sub"), _bias_before_products),
}
