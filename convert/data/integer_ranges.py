"""The values that a graph's integer inputs can take, as far as their readers show."""

from collections import defaultdict
from collections.abc import Iterator

import onnx
from onnx import numpy_helper

_KEEPS_VALUES = (
    *("Cast", "Clip", "Expand", "Flatten", "Identity", "Reshape"),
    *("Slice", "Squeeze", "Transpose", "Unsqueeze"),
)
_COMPARES = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_LENGTH_AT = {"GRU": 4, "LSTM": 4, "RNN": 4, "ReverseSequence": 1}


def integer_ranges(graph: onnx.GraphProto) -> dict[str, range]:
    """An index spans its table, and a length its axis. The more shapes are stated, the more is found."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    shapes = {name: list(tensor.dims) for name, tensor in stored.items()} | {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info, *graph.output)
    }
    numbers = {name: _number(tensor) for name, tensor in stored.items()}
    # For each value that is an input plus a constant: that input, and the constant.
    origins = {value.name: (value.name, 0) for value in graph.input if value.name not in stored}
    found = defaultdict(list)
    for node in graph.node:
        known = [origins[name] for name in node.input if name in origins]
        if node.op_type in _KEEPS_VALUES and node.input[0] in origins:
            origins[node.output[0]] = known[0]
        elif node.op_type == "Where" and (sides := [origins[it] for it in node.input[1:] if it in origins]):
            origins[node.output[0]] = min(sides, key=lambda side: abs(side[1]))  # Keras wraps negative ones
        elif node.op_type in ("Add", "Sub") and node.input[0] in origins and numbers.get(node.input[1]):
            step = numbers[node.input[1]] or 0
            origins[node.output[0]] = known[0][0], known[0][1] + (step if node.op_type == "Add" else -step)
        for name, low, high in _limits(node, shapes, numbers) if known else ():
            if name in origins:
                source, offset = origins[name]
                found[source].append((max(low - offset, 0), high - offset))
    ranges = {
        name: range(max(it[0] for it in each), min(it[1] for it in each)) for name, each in found.items()
    }
    return {name: each for name, each in ranges.items() if each}


def _limits(
    node: onnx.NodeProto, shapes: dict[str, list[int]], numbers: dict[str, int | None]
) -> Iterator[tuple[str, int, int]]:
    """An input of the node, its least value, and one more than its greatest."""
    op, attributes = node.op_type, {each.name: each.i for each in node.attribute}
    first = shapes.get(node.input[0], [])
    if op in ("Gather", "GatherElements") and first and (size := first[attributes.get("axis", 0)]):
        yield node.input[1], 0, size
    elif op == "OneHot" and (depth := numbers.get(node.input[1])):
        yield node.input[0], 0, depth
    elif op in _LENGTH_AT and node.input[_LENGTH_AT[op] :] and len(first) > 1:
        if size := first[attributes.get("time_axis", attributes.get("layout", 0))]:
            yield node.input[_LENGTH_AT[op]], 1, size + 1
    elif op in _COMPARES:  # a length, against the positions along its axis
        for own, other in (node.input, node.input[::-1]):
            size = (shapes.get(other) or [1])[-1]
            if size > 1 and shapes.get(own, [0])[-1:] in ([], [1]):
                yield own, 1, size + 1


def _number(tensor: onnx.TensorProto) -> int | None:
    is_whole = tensor.data_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    is_one = (
        is_whole
        and set(tensor.dims) <= {1}
        and bool(tensor.raw_data or tensor.int64_data or tensor.int32_data)
    )
    return int(numpy_helper.to_array(tensor).item()) if is_one else None
