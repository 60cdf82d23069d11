"""What the graph's structure shows of a tensor's values, and where the tensor goes."""

from collections.abc import Callable, Iterator

import numpy as np

from convert.graph.flow import Node, Value
from convert.targets.migraphx.fusion import upstream

VIEWS = frozenset(
    {"Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
)
# Every element of their result is one of their first input's.
_PICKS = VIEWS | {"Gather", "GatherElements", "GatherND", "MaxPool", "ReduceMax", "ReduceMin", "Tile"}
_JOINS = ("Clip", "Concat", "Max", "Min")
_PASS_ON_INFINITY = _PICKS | {"AveragePool", "Concat", "Conv", "Gemm", "MatMul", "Pad", "Resize"}
_MOST_STEPS = 256

# True or False settles a node's result; a list makes it depend on those tensors.
Step = Callable[[Node], bool | list[Value]]


def is_whole(value: Value) -> bool:
    """Whether it holds no fractions."""

    def step(node: Node) -> bool | list[Value]:
        if node.op in ("Abs", "Add", "Cast", "Mod", "Mul", "Neg", "Sub"):
            return node.reads()
        return node.op in ("Ceil", "Floor", "Round", "Sign") or _sources(node)

    return _holds(value, lambda data: data == np.floor(data), step, lambda each: not is_float(each))


def is_mask(value: Value) -> bool:
    """Whether it holds only 0 and 1."""

    def step(node: Node) -> bool | list[Value]:
        masks = ("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Cast", "Mul")
        return node.reads() if node.op in masks else _sources(node)

    return _holds(value, lambda data: np.isin(data, (0, 1)), step, lambda each: each.type == "bool")


def is_never_negative(value: Value) -> bool:
    def step(node: Node) -> bool | list[Value]:
        if node.op in ("Abs", "ArgMax", "ArgMin", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Sqrt"):
            return True
        is_floored = node.op in ("Clip", "Max") or (node.op == "Mod" and not node.attribute("fmod"))
        if node.op == "Clip" and node.attribute("max", 0) < 0:
            return False
        if is_floored and min(node.operand(1).numbers() or [-1]) >= 0:
            ceiling = node.input(2) if node.op == "Clip" else None  # it wins over the floor
            return [ceiling] if ceiling else True
        return node.reads() if node.op in ("Add", "Cast", "Div", "Mod", "Mul") else _sources(node)

    def is_settled(each: Value) -> bool:
        is_position = (
            each.producer is not None and each.producer.op == "TopK" and each is not each.producer.outputs[0]
        )
        return is_position or (each.type or "").startswith(("uint", "bool"))

    return _holds(value, lambda data: data >= 0, step, is_settled)


def has_infinite_constant(value: Value) -> bool:
    def step(node: Node) -> bool | list[Value]:
        return node.reads() if node.op in ("Add", "Cast", "Mul", "Neg", "Sub") else _sources(node) or True

    return not _holds(
        value,
        np.isfinite,
        step,
        lambda each: not (each.producer or (each.constant and each.contents() is not None)),
    )


def follows_an_infinity(value: Value) -> bool:
    """Whether one of the last steps before it reads an infinite constant, as a mask or padding may be."""
    reads = (each for node in upstream(value, _PASS_ON_INFINITY) for each in node.reads())
    constants = (each.contents() for each in reads if each.constant and is_float(each))
    return any(each is not None and np.isinf(each).any() for each in constants)


def is_float(value: Value) -> bool:
    return value.type in ("bfloat16", "double", "float", "float16")


def readers_past_views(value: Value) -> Iterator[tuple[Node, int]]:
    """Each node that reads its elements, and as which input."""
    pending, seen = [value], set()
    while pending:
        for reader, positions in pending.pop().uses.items():
            if reader.op == "Concat" or (reader.op in _PICKS and positions == [0]):
                pending += [] if reader in seen else filter(None, reader.outputs)
                seen.add(reader)
            else:
                yield from ((reader, position) for position in positions)


def _sources(node: Node) -> bool | list[Value]:
    if node.op in _PICKS:
        return [node.operand(0)]
    return node.reads()[1:] if node.op == "Where" else node.op in _JOINS and node.reads()


def _holds(
    value: Value, of_data: Callable[[np.ndarray], np.ndarray], step: Step, is_settled: Callable[[Value], bool]
) -> bool:
    pending, seen = [value], {value}
    while pending and len(seen) < _MOST_STEPS:
        if is_settled(current := pending.pop()):
            continue
        if current.constant and (data := current.contents()) is not None:
            found: bool | list[Value] = bool(of_data(data).all())
        else:
            found = current.producer is not None and step(current.producer)
        if not found:
            return False
        pending += (fresh := set() if found is True else set(found) - seen)
        seen |= fresh
    return not pending
