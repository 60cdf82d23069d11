"""The runtime's two Reshape fusions."""

from convert.graph.flow import Node, Value
from convert.placement.optimise.edits import (
    create,
    equals,
    int_constant,
    local_producer,
    matches,
    remove_all,
    remove_unused,
)
from convert.placement.session import Session

_MERGES_RESHAPES_FROM = (1, 22)
_SAME_AS_INPUT, _THE_REST = 0, -1


def reshape(session: Session, node: Node) -> bool:
    if (
        not matches(session, node, "Reshape", newest=14)
        or node.attribute("allowzero")
        or len(node.inputs) < 2
    ):
        return False
    return _constant_shape(session, node) or _merge_following(session, node)


def _constant_shape(session: Session, node: Node) -> bool:
    """A shape built by Concat becomes a constant, when 0 and one -1 can stand for what is computed."""
    concat = local_producer(node, 1)
    if concat is None or not concat.is_op("Concat") or concat.sole_consumer() is not node:
        return False
    sizes: list[int] = []
    for part in filter(None, concat.inputs):
        if part.constant and part.data is not None:
            sizes += part.data.ravel().tolist()
        elif _copies_size(part, node.operand(0), len(sizes)):
            sizes.append(_SAME_AS_INPUT)
        elif part.size == 1 or _gathers_one_size(part):
            sizes.append(_THE_REST)
        else:
            return False
    if sizes.count(_THE_REST) > 1:
        return False
    node.set_inputs([node.input(0), int_constant(node.graph, sizes)])
    remove_unused(session, concat)
    return True


def _gathers_one_size(part: Value) -> Node | None:
    """The Gather of Unsqueeze(Gather(Shape(x), index))."""
    gather = local_producer(part.producer, 0) if part.producer and part.producer.is_op("Unsqueeze") else None
    shape = local_producer(gather, 0) if gather and gather.is_op("Gather") else None
    if gather is None or shape is None or not shape.is_op("Shape"):
        return None
    is_whole = not shape.attribute("start") and "end" not in shape.attributes
    return gather if is_whole and gather.operand(1).size == 1 else None


def _copies_size(part: Value, data: Value, axis: int) -> bool:
    gather = _gathers_one_size(part)
    shape = local_producer(gather, 0) if gather else None
    if gather is None or shape is None or not equals(gather.input(1), axis):
        return False
    return shape.input(0) is data or (bool(data.dims) and shape.operand(0).dims == data.dims)


def _merge_following(session: Session, node: Node) -> bool:
    if session.target.runtime < _MERGES_RESHAPES_FROM:
        return False
    chain = [node]
    while (following := chain[-1].sole_consumer()) and following.is_op("Reshape", "Squeeze", "Unsqueeze"):
        if following.output.dims is None or following.input(0) is not chain[-1].output:
            break
        chain.append(following)
    output = chain[-1].output
    if len(chain) == 1 or not output.size:
        return False
    data = node.input(0)
    remove_all(chain)
    create(session, chain, "Reshape", [data, int_constant(node.graph, output.dims or ())], output)
    return True
