"""Common subexpressions: of two nodes that compute the same thing, the runtime keeps the first."""

from typing import Any

from convert.graph.flow import Graph, Node, Value
from convert.graph.order import runtime_order
from convert.placement.load.inference import attribute_key
from convert.placement.session import Session
from convert.targets.reasons import Finding, Reason

_DUPLICATE = Finding(Reason.REMOVED, "repeats another node")
_RANDOM = ("RandomUniform", "RandomNormal", "RandomUniformLike", "RandomNormalLike", "Multinomial", "Dropout")
_SHARED_TYPES = ("float", "float16", "double", "int32", "int64")
_MOST_ELEMENTS_SHARED = 8


def is_deterministic(node: Node) -> bool:
    if node.domain == "com.microsoft":
        return node.op in ("QuantizeLinear", "DequantizeLinear")
    return not node.domain and node.op not in _RANDOM and node.operator is not None


def share_constants(graph: Graph) -> None:
    """Small equal constants become one, so that their readers can turn out to be duplicates."""
    first: dict[Any, Value] = {}

    def shared(value: Value | None) -> Value | None:
        if value is None or not value.constant or value.data is None or value.is_output:
            return value
        if value.type not in _SHARED_TYPES or not 0 < value.data.size <= _MOST_ELEMENTS_SHARED:
            return value
        return first.setdefault((value.type, value.shape, value.data.tobytes()), value)

    for node in graph.nodes:
        if (inputs := [shared(value) for value in node.inputs]) != node.inputs:
            node.set_inputs(inputs)


def remove_duplicates(session: Session, graph: Graph) -> bool:
    candidates: dict[Any, dict[Any, Node]] = {}
    changed = False
    for node in runtime_order(graph):
        if node.subgraphs or node.op == "DequantizeLinear" or not is_deterministic(node):
            continue
        same_inputs = candidates.setdefault((node.op, tuple(node.inputs), tuple(map(bool, node.outputs))), {})
        kept = same_inputs.setdefault(_written_and_default_attributes(node), node)
        if kept is node or node.gives_graph_output():
            continue
        for value, replacement in zip(node.outputs, kept.outputs, strict=True):
            if value and replacement:
                value.replace_with(replacement)
        session.drop(node, _DUPLICATE)
        changed = True
    return changed


def _written_and_default_attributes(node: Node) -> Any:
    defaults = node.operator.defaults if node.operator else {}
    if not defaults or not node.attributes:
        return attribute_key(node)
    differing = (each for name, each in node.attributes.items() if node.attribute(name) != defaults.get(name))
    return tuple(sorted(attribute.SerializeToString() for attribute in differing))
