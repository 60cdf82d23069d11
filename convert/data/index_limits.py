"""What a graph says about the valid values of its inputs."""

from collections import defaultdict

import onnx

_KEEPS_VALUES = (
    "Cast",
    "Expand",
    "Flatten",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)


def index_limits(graph: onnx.GraphProto) -> dict[str, int]:
    """For inputs that index a stored table, such as token ids: the table's length."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    origin = {value.name: value.name for value in graph.input}
    limits = defaultdict(list)
    for node in graph.node:
        if node.op_type in _KEEPS_VALUES and node.input[0] in origin:
            origin[node.output[0]] = origin[node.input[0]]
        elif node.op_type == "Gather" and node.input[0] in tables and node.input[1] in origin:
            axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
            limits[origin[node.input[1]]].append(tables[node.input[0]][axis])
    return {name: min(lengths) for name, lengths in limits.items()}
