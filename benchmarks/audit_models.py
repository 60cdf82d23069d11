"""Write the models that audit.py times: python benchmarks/audit_models.py FOLDER"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def export_classifier(name: str, path: Path) -> None:
    import torch
    import torchvision

    model = torchvision.models.get_model(name, weights=None).eval()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), path, dynamo=False, opset_version=17)


def save_residual_chain(node_count: int, path: Path) -> None:
    """Blocks of five nodes with their own weights, in which the runtime has things to fuse and remove."""
    nodes, weights, x = [], [], "x"
    for block in range(node_count // 5):
        w, b, product, biased, active, kept, y = (f"{name}{block}" for name in "wbpqrsy")
        weights += [
            numpy_helper.from_array(np.full((8, 8), block, np.float32), w),
            numpy_helper.from_array(np.full(8, block, np.float32), b),
        ]
        nodes += [
            helper.make_node("MatMul", [x, w], [product]),
            helper.make_node("Add", [product, b], [biased]),
            helper.make_node("Relu", [biased], [active]),
            helper.make_node("Identity", [active], [kept]),
            helper.make_node("Add", [kept, x], [y]),
        ]
        x = y
    inputs, outputs = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 8])] for name in ("x", x))
    graph = helper.make_graph(nodes, "chain", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for classifier in ("resnet50", "vgg16"):
        export_classifier(classifier, folder / f"{classifier}.onnx")
    for count in (5_000, 50_000, 300_000):
        save_residual_chain(count, folder / f"chain{count}.onnx")
