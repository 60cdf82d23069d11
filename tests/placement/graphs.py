"""Audit a tiny model written in ONNX's text syntax."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import convert

MIGRAPHX, ROCM = "ort-1.27-migraphx", "ort-1.22-rocm"

IF_BRANCH_SHAPES = """
g (float[1,3,1,4] x, bool flag) => (float[1,12] y)
  <float[3,3,1,1] w = {1,0,0,0,1,0,0,0,1}, int64[2] flat = {1,12}> {
  c = Conv(x, w)
  i = If(flag) <
    then_branch = t () => (float[1,3,4] squeezed) <int64[1] axes = {2}> { squeezed = Squeeze(c, axes) },
    else_branch = e () => (float[1,3,1,4] same) { same = Identity(c) }>
  y = Reshape(i, flat)
}"""
NMS_PADDED_ROWS = """
g (float[1,4,4] boxes, float[1,1,4] scores) => (float[1,kept,4] y) <int64[1] most = {4}, int64 box = {2}> {
  rows = NonMaxSuppression(boxes, scores, most)
  chosen = Gather<axis = 1>(rows, box)
  y = Gather<axis = 1>(boxes, chosen)
}"""


def parse(text, opset=17, ir=8, **shapes):
    """Each node is named after its first output. Keyword arguments are the shapes of float weights."""
    imports = f'"": {opset}, "com.microsoft": 1, "own": 1'
    model = onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.full(shape, 0.5, np.float32), name) for name, shape in shapes.items()
    )
    graphs = [model.graph]
    for graph in graphs:
        for node in graph.node:
            node.name = node.output[0]
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return model


def audit(model, target=MIGRAPHX, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        onnx.save(parse(model) if isinstance(model, str) else model, path)
        return convert.audit(path, target=target, **options)


def placements(result):
    return {node.name: node.placement for node in result.nodes}


def reasons(result):
    return {node.name: node.reason for node in result.nodes if node.reason}


def one_node(inputs, node, constants="", opset=17, output="float", ir=8):
    """A model whose output is `y`, of any shape."""
    stored = f"<{constants}>" if constants else ""
    return parse(f"g ({inputs}) => ({output}[] y) {stored} {{ {node} }}", opset, ir)
