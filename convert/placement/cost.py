"""Estimates of each node's work, and of the bytes that cross between the CPU and the GPU."""

from convert.graph.element_types import byte_size, element_count
from convert.graph.flow import Graph, Node, Value
from convert.graph.order import runtime_order
from convert.placement.session import Session
from convert.targets.kernels import rocm_kernel
from convert.targets.tables import Kernel

_MOST_SHAPE_ELEMENTS = 64
# Their output can be large however small their inputs are.
_GROWING = ("ConstantOfShape", "Expand", "OneHot", "Pad", "Range", "Resize", "Tile")
_WEIGHTS_AT = {"Conv": 1, "ConvInteger": 1, "DeformConv": 1, "FusedConv": 1, "NhwcConv": 1, "QLinearConv": 3}
_MATRIX_PRODUCTS = ("MatMul", "MatMulInteger", "QLinearMatMul", "FusedMatMul", "MatMulNBits")


def shape_arithmetic(graph: Graph) -> set[Node]:
    """The nodes that only measure tensors, or compute with such measurements."""
    found: set[Node] = set()
    measured: set[Value] = set()

    def visit(graph: Graph) -> None:
        for node in runtime_order(graph):
            for subgraph in node.subgraphs.values():
                visit(subgraph)
            if node.is_op("Shape", "Size") or _computes_with_sizes(node, measured):
                found.add(node)
                measured.update(filter(None, node.outputs))

    visit(graph)
    return found


def _computes_with_sizes(node: Node, measured: set[Value]) -> bool:
    inputs = [value for value in node.inputs if value]
    if node.subgraphs or measured.isdisjoint(inputs):
        return False
    if not all(
        value in measured or (_is_tiny(value) and (value.stored or value.is_input)) for value in inputs
    ):
        return False
    outputs = [value for value in node.outputs if value]
    return all(_is_tiny(value) or (value.size is None and node.op not in _GROWING) for value in outputs)


def _is_tiny(value: Value) -> bool:
    return value.size is not None and value.size <= _MOST_SHAPE_ELEMENTS


def operations(node: Node) -> int:
    """Multiply-adds for convolutions and matrix products, else elements. An unknown size counts as 1."""
    first, produced = node.operand(0), element_count(node.output.shape)
    each = 1
    if node.op in _WEIGHTS_AT:
        each = element_count((node.operand(_WEIGHTS_AT[node.op]).shape or ())[1:])
    elif node.op == "ConvTranspose":
        produced, each = element_count(first.shape), element_count((node.operand(1).shape or ())[1:])
    elif node.op in _MATRIX_PRODUCTS:
        each = element_count((first.shape or ())[-1:])
    elif node.op == "Gemm":
        each = element_count((first.shape or ())[:1] if node.attribute("transA") else (first.shape or ())[1:])
    elif node.op in ("RNN", "GRU", "LSTM"):
        produced = element_count((first.shape or ())[:2])
        each = element_count(node.operand(1).shape) + element_count(node.operand(2).shape)
    read = element_count(node.operand(1).shape) if each > 1 or node.op in _MATRIX_PRODUCTS else 0
    return max(1, produced * each, read, 0 if first.stored else element_count(first.shape))


def copied_bytes(session: Session) -> int:
    """Each tensor is copied once, however many nodes on the other side read it."""
    nodes = session.graph.all_nodes()
    if len({session.providers.get(node) == "cpu" for node in nodes}) < 2:
        return 0
    total = 0
    for node in nodes:
        for position, value in enumerate(node.outputs):
            if value is None:
                continue
            made_on_cpu = _in_cpu_memory(session, node, position, is_output=True)
            reads = ((use, at) for use, positions in value.uses.items() for at in positions)
            if any(_in_cpu_memory(session, use, at, is_output=False) != made_on_cpu for use, at in reads):
                total += byte_size(value.type, value.shape)
    return total


def _in_cpu_memory(session: Session, node: Node, position: int, *, is_output: bool) -> bool:
    provider = session.providers.get(node)
    if provider == "rocm" and isinstance(kernel := rocm_kernel(session.target, node), Kernel):
        return position in (kernel.cpu_outputs if is_output else kernel.cpu_inputs)
    return provider == "cpu"
