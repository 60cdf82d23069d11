"""The ROCm provider claims each node that it has a kernel for, less those that it prefers on the CPU."""

from convert.graph.flow import Graph, Node, Value
from convert.graph.order import runtime_order
from convert.placement.session import Session
from convert.targets.kernels import rocm_kernel
from convert.targets.reasons import Finding, Reason
from convert.targets.tables import Kernel

_MOST_INITIALIZER_ELEMENTS = 100
_STAYS_ON_GPU = ("float16", "bfloat16", "float8")
_FOLLOWS_SHAPE = Finding(
    Reason.FOLLOWS_SHAPE,
    "the runtime takes it for shape arithmetic, because its only computed inputs come from a Shape node",
    "Pin the input shapes with: convert optimize --input NAME:SHAPE",
)


def claim_for_rocm(session: Session, graph: Graph) -> None:
    kernels: dict[Node, Kernel] = {}
    for node in graph.nodes:
        if node not in session.providers:
            found = rocm_kernel(session.target, node)
            if isinstance(found, Kernel):
                kernels[node] = found
            else:
                session.left_by_rocm[node] = found
    preferred = _preferred_on_cpu(session, graph, kernels)
    for node in kernels:
        if node in preferred:
            session.left_by_rocm[node] = _FOLLOWS_SHAPE
        else:
            session.providers[node] = "rocm"


def _preferred_on_cpu(session: Session, graph: Graph, kernels: dict[Node, Kernel]) -> set[Node]:
    """Spread from the outputs that a kernel leaves in CPU memory, as Shape does, while that saves a copy."""
    on_cpu: set[Value | None] = set()
    preferred = set()
    for node in runtime_order(graph):
        kernel = kernels.get(node)
        if any(value in on_cpu for value in node.reads()):
            if kernel and _needs_no_gpu(node, kernel, on_cpu):
                preferred.add(node)
            if node in preferred or (kernel is None and session.providers.get(node, "cpu") == "cpu"):
                on_cpu.update(filter(None, node.outputs))
        if kernel:
            on_cpu.update(
                value for at, value in enumerate(node.outputs) if value and at in kernel.cpu_outputs
            )
    return preferred


def _needs_no_gpu(node: Node, kernel: Kernel, on_cpu: set[Value | None]) -> bool:
    for position, value in enumerate(node.inputs):
        if value is None or (value.type or "").startswith(_STAYS_ON_GPU):
            return False
        is_small = value.stored and (value.size or 0) <= _MOST_INITIALIZER_ELEMENTS
        if is_small or (value.is_input and value.graph is node.graph):
            continue
        if value not in on_cpu or position in kernel.cpu_inputs:
            return False
    return True
