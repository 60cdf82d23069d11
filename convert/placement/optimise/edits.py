"""The graph edits that the optimisations share."""

from collections.abc import Sequence

import numpy as np
import onnx

from convert.graph.flow import Graph, Node, Value
from convert.placement.load.inference import infer_node
from convert.placement.load.operators import find_operator
from convert.placement.load.values import store_array
from convert.placement.session import Session
from convert.targets.reasons import Finding, Reason

NO_EFFECT = Finding(Reason.REMOVED, "has no effect")
UNUSED = Finding(Reason.REMOVED, "is not needed once constants are folded")

# Until this release, most rewrites match only the operator versions of opset 20 and before.
_KNOWS_LATER_OPSETS = (1, 27)
_LAST_OPSET_MATCHED = 20


def matches(session: Session, node: Node | None, *ops: str, newest: int = _LAST_OPSET_MATCHED) -> bool:
    if node is None or not node.is_op(*ops):
        return False
    return node.version <= newest or session.target.runtime >= _KNOWS_LATER_OPSETS


def fused_into(node: Node) -> Finding:
    return Finding(Reason.FUSED, f"becomes part of a neighbouring {node.op}")


def is_constant(value: Value | None) -> bool:
    return value is not None and value.constant


def equals(value: Value | None, number: float, tolerance: float = 0) -> bool:
    """Whether it is a constant with this one element."""
    numbers = value.numbers() if value and value.constant else None
    return numbers is not None and len(numbers) == 1 and abs(numbers[0] - number) <= tolerance


def other_operand(node: Node, value: Value) -> Value:
    return node.operand(1) if node.input(0) is value else node.operand(0)


def local_producer(node: Node, position: int) -> Node | None:
    value = node.input(position)
    return value.producer if value and value.graph is node.graph else None


def bypass(session: Session, node: Node, why: Finding = NO_EFFECT) -> bool:
    """Feed a node's readers from its input, where the runtime's CanRemoveNode allows that."""
    used = [value for value in node.outputs if value and value.uses]
    if node.gives_graph_output() or len(used) > 1 or (used and used[0] is not node.outputs[0]):
        return False
    # So a node with several inputs stays when none of them is computed, even if it does nothing.
    computed = [value for value in node.inputs if value and value.producer and value.graph is node.graph]
    if len(computed) != 1 and len(node.inputs) != 1:
        return False
    for value in used:
        value.replace_with(computed[0] if computed else node.operand(0))
    session.drop(node, why)
    return True


def absorb(session: Session, node: Node, follower: Node) -> None:
    """The node takes over the work and the outputs of the one after it."""
    outputs = follower.outputs[:1]
    session.drop(follower, fused_into(node))
    node.set_outputs(outputs)


def create(
    session: Session,
    replaced: Sequence[Node],
    op: str,
    inputs: Sequence[Value | None],
    output: Value | None = None,
    **attributes: object,
) -> Node:
    """A new node that stands for the replaced ones. Being the newest moves it in the runtime's order."""
    graph = replaced[0].graph
    origins = tuple(dict.fromkeys(origin for node in replaced for origin in node.origins))
    node = Node(op, "", find_operator(session, "", op), [output or Value("", graph)], origins)
    node.attributes = {name: onnx.helper.make_attribute(name, value) for name, value in attributes.items()}
    infer_node(session, graph.add(node, inputs))
    return node


def remove_all(nodes: Sequence[Node]) -> None:
    for node in dict.fromkeys(nodes):
        node.graph.remove(node)


def remove_unused(session: Session, start: Node | None) -> None:
    """Remove a node that has lost its last reader, and likewise the nodes before it."""
    pending = [start] if start else []
    while pending:
        node = pending.pop()
        if node in node.graph.nodes and not any(
            value.uses or value.is_output for value in node.outputs if value
        ):
            pending += node.predecessors()
            session.drop(node, UNUSED)


def int_constant(graph: Graph, numbers: Sequence[int]) -> Value:
    value = Value("", graph)
    store_array(value, np.array(numbers, np.int64))
    return value
