"""What follows from constants and the inputs' fixed shapes, in a graph that is not simplified."""

import contextlib
import math
from pathlib import Path

import numpy as np
import onnx_ir as ir

from convert.graph.editable import constant_of, present, read_array, subgraphs_of
from convert.graph.walk import RANDOM_OPERATORS

_MOST_ELEMENTS = 1 << 16
_MOST_STEPS = 200
_MAY_GROW = ("ConstantOfShape", "Expand", "Range", "Tile")


def known_value(value: ir.Value, opset: int, folder: Path) -> np.ndarray | None:
    found: dict[ir.Value, np.ndarray | None] = {}

    def known(value: ir.Value) -> np.ndarray | None:
        if value not in found:
            found[value] = None
            found[value] = evaluated(value) if len(found) < _MOST_STEPS else None
        return found[value]

    def evaluated(value: ir.Value) -> np.ndarray | None:
        shape, node = fixed_shape(value), value.producer()
        if shape is not None and math.prod(shape) > _MOST_ELEMENTS:
            return None
        if (tensor := constant_of(value)) is not None:
            return np.array(read_array(tensor, folder))
        if node is None or node.domain or node.op_type in RANDOM_OPERATORS or subgraphs_of(node):
            return None
        if shape is None and node.op_type in _MAY_GROW:
            return None
        feed = {}
        for source in present(node.inputs):
            if node.op_type in ("Shape", "Size") and (sizes := fixed_shape(source)) is not None:
                feed[source.name] = np.broadcast_to(np.float32(0), sizes)
            elif (array := known(source)) is not None:
                feed[source.name] = array
            else:
                return None
        return _run(node, feed, opset)[value.index() or 0]

    return known(value)


def fill_in_shapes(model: ir.Model, folder: Path) -> None:
    """ONNX's inference stops at most computed shapes, so take them from a copy with those folded."""
    from onnxscript import optimizer

    copy = ir.from_proto(ir.to_proto(model))
    ir.external_data.set_base_dir(copy.graph, folder)
    # Folding renames values, but the objects stay, with all that it has found out about them.
    twins = {value.name: value for node in copy.graph.all_nodes() for value in present(node.outputs)}
    with contextlib.suppress(ir.passes.PassError, RuntimeError):  # the rules then name what they miss
        optimizer.fold_constants(copy, onnx_shape_inference=True)
    for node in model.graph.all_nodes():
        for value in present(node.outputs):
            if fixed_shape(value) is None and (shape := fixed_shape(twins[value.name])) is not None:
                value.shape = ir.Shape(shape)


def fixed_shape(value: ir.Value) -> tuple[int, ...] | None:
    return value.shape.numpy() if value.shape is not None and value.shape.is_static() else None


def _run(node: ir.Node, feed: dict[str | None, np.ndarray], opset: int) -> list[np.ndarray | None]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed after onnxsim

    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": opset}).run(None, feed)  # type: ignore[arg-type]
    except Exception:  # the evaluator raises anything for what it does not implement
        return [None] * len(node.outputs)
    return [None if isinstance(result, list) else np.asarray(result) for result in results]
