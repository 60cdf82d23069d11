"""Hand a partition to MIGraphX: what its parser refuses, and what it computes differently."""

from convert.graph.flow import Graph, Node, Value
from convert.graph.order import runtime_order
from convert.placement.session import NodeHazard, Partition, Session
from convert.targets.migraphx.hazards import hazard
from convert.targets.migraphx.layout import Layouts
from convert.targets.migraphx.parser import refusal
from convert.targets.migraphx.view import ParserView, misread_omissions
from convert.targets.reasons import Finding, Hazard, Reason
from convert.targets.rewritable import LOST_OUTPUT

_CONTROL_FLOW_FIX = (
    "Take the control flow out of the source model. If its condition comes from a shape, "
    "pin that with: convert optimize --input NAME:SHAPE"
)
_PARTITIONED_TWICE = Finding(
    Reason.CONTROL_FLOW_REJECTED,
    "MIGraphX claims the nodes inside it, then claims it too, and cannot parse its own partitions",
    _CONTROL_FLOW_FIX,
)
_READS_OUT_OF_BOUNDS = Finding(
    Reason.CONTROL_FLOW_REJECTED,
    "its subgraph reads a value that MIGraphX computes for other nodes too, on which the provider crashes",
    _CONTROL_FLOW_FIX,
)
_SCALAR_OUTPUT = Finding(
    Hazard.SCALAR_OUTPUT_RESHAPED,
    "MIGraphX returns its scalar with shape [1]",
    "Read the output with .item(), which takes both shapes.",
)


def compile_partition(session: Session, graph: Graph, run: list[Node]) -> None:
    partition = Partition(run, graph.created)
    graph.created += 1
    members = _with_nested(run)
    for node in run:
        inner = [each for subgraph in node.subgraphs.values() for each in subgraph.all_nodes()]
        if any(each in session.partitions for each in inner):
            session.fatal.setdefault(node, _PARTITIONED_TWICE)
        if not session.target.is_plugin and (reader := _reader_that_crashes(node)):
            session.fatal.setdefault(reader, _READS_OUT_OF_BOUNDS)
        if not session.target.is_plugin and _loses_an_output(node):
            session.fatal.setdefault(node, LOST_OUTPUT)
    view = _view(session, members)
    for node in members:
        session.providers[node] = "migraphx"
        session.partitions[node] = partition
        session.left_by_migraphx.pop(node, None)
        if node in session.fatal:
            continue
        if refused := refusal(session.target, node, view):
            session.fatal[node] = refused
        elif differs := hazard(node, view):
            # Of nodes that the runtime has fused, the last one's result is what a rewrite for cost shields.
            origins = node.origins[-1:] if differs.code == Hazard.SLOW_ON_GPU else node.origins
            session.hazards.append(NodeHazard(node, origins, differs))
        if node.graph.parent is None and any(v.is_output and v.shape == () for v in node.outputs if v):
            session.hazards.append(NodeHazard(node, node.origins[-1:], _SCALAR_OUTPUT))


def _reader_that_crashes(node: Node) -> Node | None:
    """For a node with more edges than outputs, the provider looks up each edge among its reader's
    explicit inputs. An edge into a subgraph lies past their end."""
    outputs = [value for value in node.outputs if value]
    if all(use.graph is node.graph for value in outputs for use in value.uses):
        return None
    if len(edges := _edges(node)) <= len(node.outputs):
        return None
    return next(reader for reader in edges if any(value in outputs for value in reader.captured()))


def _loses_an_output(node: Node) -> bool:
    """For such a node the provider collects only the outputs that have an edge."""
    if not node.outputs[1:] or not any(it.is_output and not it.uses for it in node.outputs if it):
        return False
    # The runtime can move a Transpose behind its readers, which then read this node.
    edges = (_edges(each) or [each] if each.op == "Transpose" else [each] for each in _edges(node))
    return sum(map(len, edges)) > len(node.outputs)


def _edges(node: Node) -> list[Node]:
    return [reader for reader in node.consumers() for value in reader.reads() if value in node.outputs]


def _with_nested(nodes: list[Node]) -> list[Node]:
    found = []
    for node in nodes:
        for subgraph in node.subgraphs.values():
            found += _with_nested(runtime_order(subgraph))
        found.append(node)
    return found


def _view(session: Session, members: list[Node]) -> ParserView:
    inside = set(members)
    computed: set[Value] = set()
    outputs: set[Value] = set()
    view = ParserView(
        session.target.migraphx or (0, 0), computed, outputs, Layouts(members), misread_omissions(members)
    )
    for node in members:
        given = [value for value in node.outputs if value]
        if node.op in ("Shape", "Size") or (
            not node.op.startswith("Random") and all(map(view.knows, node.reads()))
        ):
            computed.update(given)
        outputs.update(value for value in given if value.is_output or not inside.issuperset(value.uses))
    return view
