"""The runtime's partitioning: each provider chooses in turn, and what none takes is inlined if it can be."""

from convert.graph.element_types import byte_size
from convert.graph.flow import Graph, Node
from convert.graph.limits import MAX_NESTING
from convert.placement.load.build import replace_with_body
from convert.placement.load.functions import map_as_loop, standard_body
from convert.placement.load.inference import infer_graph
from convert.placement.load.model import flag_unknown_operators
from convert.placement.place.compile import compile_partition
from convert.placement.place.migraphx import choose_runs
from convert.placement.place.rocm import claim_for_rocm
from convert.placement.session import Session
from convert.targets.kernels import cpu_kernel, kernel_refusal, no_provider, rocm_kernel
from convert.targets.reasons import Finding, Reason
from convert.targets.tables import Kernel

_LOSES_SHARED_WEIGHTS = (1, 23)
_MOST_BYTES_KEPT_INLINE = 127
_SHARED_WEIGHTS = Finding(
    Reason.RUNTIME_FAULT,
    "stays on the CPU and shares a constant with MIGraphX, which ONNX Runtime 1.23 fails to copy",
    "Fix the nodes that MIGraphX declines, so that none stays on the CPU, or deploy on a later runtime.",
)


def place(session: Session) -> None:
    target = session.target
    for _ in range(MAX_NESTING):
        for graph in session.graph.inner_first() if target.migraphx else ():
            _claim_for_migraphx(session, graph)
        for graph in session.graph.inner_first() if target.rocm_kernels else ():
            claim_for_rocm(session, graph)
        unplaced = [node for node in session.graph.all_nodes() if node not in session.providers]
        session.providers |= {node: "cpu" for node in unplaced if cpu_kernel(target, node)}
        if not _inline(session, [node for node in unplaced if node not in session.providers]):
            break
    for node in session.graph.all_nodes():
        if node not in session.providers:
            _widen_or_fail(session, node)
        elif refused := kernel_refusal(session.providers[node], node):
            session.fatal.setdefault(node, refused)
    if target.runtime == _LOSES_SHARED_WEIGHTS:
        _fail_on_shared_weights(session)


def inline_ahead_of_time(session: Session) -> None:
    """In a model that has functions of its own, unclaimed operators are inlined before optimising."""
    target = session.target
    for _ in range(MAX_NESTING):
        graphs = session.graph.inner_first() if target.migraphx else ()
        claimed = {node for graph in graphs for run in choose_runs(session, graph)[0] for node in run}
        unclaimed = [
            node
            for node in session.graph.all_nodes()
            if not (
                node in claimed or cpu_kernel(target, node) or isinstance(rocm_kernel(target, node), Kernel)
            )
        ]
        if not _inline(session, unclaimed):
            return


def _claim_for_migraphx(session: Session, graph: Graph) -> None:
    if graph.parent in session.partitions:
        return
    runs, left = choose_runs(session, graph)
    for node, why in left.items():
        session.left_by_migraphx.setdefault(node, why)
    for run in runs:
        # After inlining, a run can hold nodes that another provider took in an earlier round.
        if not any(node in session.providers for node in run):
            compile_partition(session, graph, run)


def _inline(session: Session, nodes: list[Node]) -> bool:
    maps = [node for node in nodes if node.is_op("SequenceMap") and "body" in node.subgraphs]
    for node in maps:
        map_as_loop(session, node)
    bodies = {
        node: body for node in nodes if node not in session.fatal and (body := standard_body(session, node))
    }
    for node, body in bodies.items():
        inner = replace_with_body(session, node, body)
        flag_unknown_operators(session, inner)
        # Should its parts miss MIGraphX too, the cause is still what kept the whole from it.
        if why := session.left_by_migraphx.get(node):
            session.inlined[node] = why
            session.left_by_migraphx |= dict.fromkeys(inner, why)
    if bodies:
        infer_graph(session, session.graph)
    return bool(bodies or maps)


def _fail_on_shared_weights(session: Session) -> None:
    on_gpu = {value for node in session.partitions for value in node.inputs if value and value.stored}
    lost = {v for v in on_gpu if not v.external and byte_size(v.type, v.shape) > _MOST_BYTES_KEPT_INLINE}
    for node in (use for value in lost for use in value.uses if session.providers.get(use) == "cpu"):
        session.fatal.setdefault(node, _SHARED_WEIGHTS)


def _widen_or_fail(session: Session, node: Node) -> None:
    """The CPU runs a float16 node that nobody took in float32, between casts."""
    has_half_input = any(value.type == "float16" for value in node.inputs if value)
    if has_half_input and not node.subgraphs and cpu_kernel(session.target, node, widened=True):
        session.providers[node] = "cpu"
    else:
        session.fatal.setdefault(node, no_provider(session.target, node))
