"""Lowers the operators for which ONNX's version converter has no adapter.

The converter gives up on a model that holds one, but leaves other domains alone. So each is written
in its older form and set aside in a private domain while the converter runs.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convert.graph.walk import STANDARD_DOMAINS, all_graphs, all_nodes, opset_of

_ASIDE = "convert.lowered"
_DILATED_FROM = {"AveragePool": 19, "LpPool": 18}
_GRID_SAMPLE_MODES = {b"linear": b"bilinear", b"cubic": b"bicubic"}


def set_aside(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """Changes `model`, which must have inferred shapes, in place."""
    was = opset_of(model)
    values = [
        value
        for graph in all_graphs(model.graph)
        for value in (*graph.input, *graph.value_info, *graph.output)
    ]
    shapes = {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim] for value in values}
    for graph in all_graphs(model.graph):
        for node in (node for node in graph.node if node.domain in STANDARD_DOMAINS):
            if node.op_type == "Split" and opset < 18 <= was and _lower_split(node, graph, shapes, opset):
                node.domain = _ASIDE
            elif (
                node.op_type == "GridSample"
                and 16 <= opset < 20 <= was
                and len(shapes.get(node.input[0], ())) == 4
            ):
                for mode in (attribute for attribute in node.attribute if attribute.name == "mode"):
                    mode.s = _GRID_SAMPLE_MODES.get(mode.s, mode.s)
                node.domain = _ASIDE
            elif opset < _DILATED_FROM.get(node.op_type, 0) <= was and opset >= 11 and _lower_pool(node):
                node.domain = _ASIDE
    model.opset_import.add(domain=_ASIDE, version=1)
    return model


def restore(model: onnx.ModelProto) -> onnx.ModelProto:
    for node in all_nodes(model.graph):
        if node.domain == _ASIDE:
            node.ClearField("domain")
    return model


def _lower_pool(node: onnx.NodeProto) -> bool:
    """Exporters write the newer attributes even at their defaults."""
    newer = ("dilations", "ceil_mode") if node.op_type == "LpPool" else ("dilations",)
    stated = [attribute for attribute in node.attribute if attribute.name in newer]
    if any(attribute.i or set(attribute.ints) - {1} for attribute in stated):
        return False
    for attribute in stated:
        node.attribute.remove(attribute)
    return True


def _lower_split(
    node: onnx.NodeProto, graph: onnx.GraphProto, shapes: dict[str, list[int]], opset: int
) -> bool:
    """`num_outputs`, which allows a shorter last part, becomes the parts' lengths."""
    attributes = {attribute.name: attribute for attribute in node.attribute}
    if "num_outputs" not in attributes and opset >= 13:
        return True
    axis = attributes["axis"].i if "axis" in attributes else 0
    lengths = [shapes[name][axis] if shapes.get(name) else 0 for name in node.output]
    if not all(lengths):
        return False
    del node.attribute[:], node.input[1:]
    node.attribute.append(helper.make_attribute("axis", axis))
    if opset < 13:
        node.attribute.append(helper.make_attribute("split", lengths))
    else:
        node.input.append(f"{node.output[0]}_lengths")
        graph.initializer.append(numpy_helper.from_array(np.array(lengths, np.int64), node.input[1]))
    return True
