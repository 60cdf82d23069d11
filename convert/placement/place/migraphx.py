"""How the MIGraphX provider cuts a graph into partitions, and which of them it keeps."""

from collections.abc import Callable, Sequence
from itertools import groupby

from convert.graph.element_types import element_count
from convert.graph.flow import Graph, Node, Value
from convert.graph.order import breadth_first, depth_first, runtime_order
from convert.placement.session import Partition, Session
from convert.targets.advice import FIX_THE_CAUSE
from convert.targets.migraphx.claims import MOST_DECLINED, declined
from convert.targets.reasons import Finding, Reason

Unit = Node | Partition

_WORTH_A_PARTITION = ("AveragePool", "Conv", "Gemm", "LRN", "MatMul", "MaxPool")
_RECURRENT = ("RNN", "GRU", "LSTM")
_MOST_INPUT_ELEMENTS = 300
_SMALL_RUNS_ONLY = Finding(
    Reason.RUN_DROPPED,
    "MIGraphX cuts the graph at each declined node, and keeps a piece only if it has a Reshape, an RNN, "
    f"or a Conv, MatMul or pool with inputs of at most {_MOST_INPUT_ELEMENTS} elements",
    FIX_THE_CAUSE,
)
_SHAPE_CUT_OFF = Finding(
    Reason.RUN_DROPPED,
    "MIGraphX cuts the graph at each declined node, and drops a piece whose Reshape has its shape computed "
    "in another",
    FIX_THE_CAUSE,
)


def choose_runs(session: Session, graph: Graph) -> tuple[list[list[Node]], dict[Node, Finding]]:
    """The runs of nodes that the provider asks for, and why it leaves each other node."""
    target = session.target
    if target.is_plugin and graph.parent:
        detail = "the plugin takes no node of a subgraph whose parent it has declined"
        return [], dict.fromkeys(graph.nodes, Finding(Reason.RUN_DROPPED, detail, FIX_THE_CAUSE))
    is_computable = _computable_values(graph)
    order = _order(session, graph)
    nodes = [unit for unit in order if isinstance(unit, Node)]
    # A node that already stops the model must be mended, so it says nothing about its neighbours.
    judged = (node for node in nodes if node not in session.fatal)
    left = {node: why for node in judged if (why := declined(target, node, is_computable))}
    # To the provider, a partition of an earlier round is one more operator that it does not know.
    cuts = len(left) + len(order) - len(nodes)
    if cuts == 0:
        return [nodes] if nodes else [], left
    if cuts > MOST_DECLINED and not target.is_plugin:
        detail = f"MIGraphX declines {cuts:,} nodes; that is more than ten, so it takes none"
        return [], dict.fromkeys(nodes, Finding(Reason.TOO_MANY_DECLINED, detail, FIX_THE_CAUSE)) | left
    runs, claimed = [], set(nodes) - left.keys()
    for is_claimed, units in groupby(order, claimed.__contains__):
        run = [unit for unit in units if isinstance(unit, Node)]
        if is_claimed and not target.is_plugin and (why := _why_dropped(run)):
            left |= dict.fromkeys(run, why)
        elif is_claimed:
            runs.append(run)
    return runs, left


def _order(session: Session, graph: Graph) -> Sequence[Unit]:
    def unit_of(node: Node) -> Unit:
        return session.partitions.get(node, node)

    def predecessors(unit: Unit) -> list[Unit]:
        members = unit.nodes if isinstance(unit, Partition) else [unit]
        found = (unit_of(source) for node in members for source in node.predecessors())
        return [source for source in found if source is not unit]

    order: Sequence[Unit] = runtime_order(graph)
    if any(node in session.partitions for node in graph.nodes):
        order = depth_first(sorted(set(map(unit_of, graph.nodes)), key=lambda unit: unit.index), predecessors)
    return breadth_first(order, predecessors) if session.target.is_plugin else order


def _computable_values(graph: Graph) -> Callable[[Value], bool]:
    """The provider's test: a value follows from this graph's own initializers and from Shape nodes."""
    computed: set[Value | None] = set()

    def is_computable(value: Value | None) -> bool:
        return value is not None and value.graph is graph and (value.stored or value in computed)

    for node in runtime_order(graph):
        if node.op == "Shape" or all(map(is_computable, node.inputs)):
            computed.update(node.outputs)
    return is_computable


def _why_dropped(run: list[Node]) -> Finding | None:
    for node in run:
        if node.op == "Reshape" and len(node.inputs) == 2:
            return None if _shape_nodes(node.operand(1)) <= set(run) else _SHAPE_CUT_OFF
    if any(node.op in _RECURRENT or (node.op in _WORTH_A_PARTITION and _is_small(node)) for node in run):
        return None
    return _SMALL_RUNS_ONLY


def _is_small(node: Node) -> bool:
    return all(element_count(value.shape) <= _MOST_INPUT_ELEMENTS for value in node.inputs if value)


def _shape_nodes(shape: Value) -> set[Node]:
    """The nodes that compute it. The provider counts a Shape node only when it is the last of them."""
    found: set[Node] = set()
    pending = [shape.producer] if shape.producer else []
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += [source for source in node.predecessors() if "Shape" not in (node.op, source.op)]
    return found
