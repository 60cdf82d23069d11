"""The two cases of the runtime's transpose optimiser that add or remove nodes outright.

It also pushes a Transpose through other operators, which is not modelled: those keep their placement.
"""

from convert.graph.flow import Node, Value
from convert.placement.optimise.edits import NO_EFFECT, create, int_constant, local_producer
from convert.placement.session import Session

# Common readers of a Transpose that the optimiser cannot push it through.
_BARRIERS = (
    *("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum"),
    *("AveragePool", "MaxPool", "LpPool", "GlobalAveragePool"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization", "Flatten", "Expand", "GridSample"),
    *("Gather", "GatherElements", "GatherND", "ScatterND", "TopK", "LSTM", "GRU", "RNN", "If", "Loop"),
)


def cancelling(session: Session, node: Node) -> bool:
    first, outer = local_producer(node, 0), _permutation(node)
    inner = _permutation(first)
    if first is None or not inner or len(inner) != len(outer) or node.gives_graph_output():
        return False
    if [inner[axis] for axis in outer] != sorted(inner):
        return False
    node.output.replace_with(first.operand(0))
    session.drop(node, NO_EFFECT)
    _drop_if_unread(session, first)
    return True


def measured(session: Session, shape: Node) -> bool:
    """Shape(Transpose(x)) becomes Gather(Shape(x), permutation)."""
    transpose = local_producer(shape, 0)
    order = _permutation(transpose)
    if transpose is None or not order or transpose.gives_graph_output():
        return False
    if any(use.op in _BARRIERS or use.graph is not shape.graph for use in transpose.output.uses):
        return False
    wanted = order[shape.attribute("start", 0) : shape.attribute("end")]
    result, sizes = shape.output, Value("", shape.graph, "int64", (len(order),))
    shape.attributes.clear()
    shape.set_inputs([transpose.input(0)])
    shape.set_outputs([sizes])
    create(session, [shape], "Gather", [sizes, int_constant(shape.graph, wanted)], result).origins = ()
    _drop_if_unread(session, transpose)
    return True


def _permutation(node: Node | None) -> list[int]:
    order = node.attribute("perm", []) if node and node.is_op("Transpose") else []
    return order if sorted(order) == list(range(len(order))) else []


def _drop_if_unread(session: Session, transpose: Node) -> None:
    if not (transpose.output.uses or transpose.output.is_output):
        session.drop(transpose, NO_EFFECT)
