"""Nodes that the runtime removes because they change nothing. Each rule says whether it fired."""

from convert.graph.element_types import element_name
from convert.graph.flow import Node
from convert.placement.optimise.edits import NO_EFFECT, bypass, equals, is_constant, local_producer, matches
from convert.placement.session import Session
from convert.targets.migraphx.parser import refusal
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding, Reason

_REFUSED_SLICE = Finding(
    Reason.REMOVED,
    f"{NO_EFFECT.detail}, but MIGraphX's own tools would refuse it",
    "Before you give the file to those tools, remove the node or name its axes.",
)
_INT64_MAX = 2**63 - 1
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_NEUTRAL_TYPES = ("float", "float16", "double", "int32", "int64")


def identity(session: Session, node: Node) -> bool:
    if bypass(session, node):
        return True
    # It gives a graph output: the node before it can give that instead.
    source, producer, output = node.operand(0), local_producer(node, 0), node.output
    if producer is None or output.uses or source.is_output or len(source.uses) > 1:
        return False
    session.drop(node, NO_EFFECT)
    producer.set_outputs([output if value is source else value for value in producer.outputs])
    return True


def dropout(session: Session, node: Node) -> bool:
    return matches(session, node, "Dropout") and bypass(session, node)


def whole_slice(session: Session, node: Node) -> bool:
    if node.version == 1:
        starts, ends, steps = node.attribute("starts"), node.attribute("ends"), None
    elif all(value.constant for value in node.inputs[1:] if value):
        starts, ends, steps = (node.operand(position).numbers() for position in (1, 2, 4))
    else:
        return False
    is_whole = set(starts or ()) == {0} and set(ends or ()) == {_INT64_MAX} and set(steps or [1]) == {1}
    if not is_whole:
        return False
    version = session.target.migraphx
    is_refused = version and refusal(session.target, node, ParserView.of_one(node, version))
    return bypass(session, node, _REFUSED_SLICE if is_refused else NO_EFFECT)


def idle_expand(session: Session, node: Node) -> bool:
    shape, wanted = node.operand(0).shape, node.operand(1).numbers()
    if shape is None or not wanted or not is_constant(node.input(1)) or len(wanted) > len(shape):
        return False
    pairs = zip(reversed(shape), reversed(wanted), strict=False)
    return all(size == target or target <= 1 for size, target in pairs) and bypass(session, node)


def idle_cast(session: Session, node: Node) -> bool:
    same_type = element_name(node.attribute("to", 0)) == node.operand(0).type
    readers = node.output.uses
    only_measured = bool(readers) and all(
        matches(session, use, "Shape") and use.version >= 13 for use in readers
    )
    return (same_type or only_measured) and bypass(session, node)


def neutral_arithmetic(session: Session, node: Node) -> bool:
    """x + 0, x - 0, x * 1 and x / 1."""
    left, right = node.operand(0), node.operand(1)
    if left.constant == right.constant or (left.constant and node.op in ("Sub", "Div")):
        return False
    number, other = (left, right) if left.constant else (right, left)
    if other.rank is None or number.rank is None or number.rank > other.rank:
        return False
    return number.type in _NEUTRAL_TYPES and equals(number, _NEUTRAL[node.op]) and bypass(session, node)
