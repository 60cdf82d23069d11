"""Which integer tensors can be large. A bound from the graph spares most models a run to measure them."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from convert.data.samples import Sample
from convert.graph.editable import MOVES_VALUES, constant_of, present, read_array

_PICKS = MOVES_VALUES | {
    *("Abs", "Clip", "Div", "GatherElements", "GatherND", "Max", "Min", "Mod", "Neg", "ReduceMax"),
    *("ReduceMin", "Sign", "Split", "Trilu", "Where"),
}


def peak_of(array: np.ndarray) -> float:
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))


def bounded_integers(
    model: ir.Model, folder: Path, samples: Sequence[Sample]
) -> Iterator[tuple[ir.Value, float]]:
    """Each integer tensor that a typed model is fed or computes, and how large it gets on the samples."""
    bounds = {
        value: max(peak_of(sample.feed[value.name or ""]) for sample in samples)
        for value in filter(_is_integer, model.graph.inputs)
    }

    def bound(value: ir.Value) -> float:
        if value not in bounds and _is_integer(value) and (tensor := constant_of(value)) is not None:
            return peak_of(read_array(tensor, folder))
        return bounds.get(value, 1 if value.dtype == ir.DataType.BOOL else math.inf)

    for node in model.graph:
        for value in filter(_is_integer, present(node.outputs) if node.op_type != "Constant" else ()):
            assert value.dtype is not None
            bounds[value] = min(_of_result(node, value, bound), 2.0**value.dtype.bitwidth)
    return iter(bounds.items())


def _of_result(node: ir.Node, value: ir.Value, bound: Callable[[ir.Value], float]) -> float:
    op, inputs = node.op_type, present(node.inputs)
    count = (
        math.prod(shape.numpy())
        if inputs and (shape := inputs[0].shape) is not None and shape.is_static()
        else math.inf
    )
    if op in ("ArgMax", "ArgMin", "Shape", "Size") or (op in ("MaxPool", "TopK") and value.index()):
        return count
    if op in ("CumSum", "ReduceSum"):
        return count * max(bound(inputs[0]), 1)
    if op in ("Add", "Mul", "Sub"):
        return math.prod(max(bound(each), 1) for each in inputs) if op == "Mul" else sum(map(bound, inputs))
    if op in _PICKS:
        return max(map(bound, inputs[:1] if op in MOVES_VALUES - {"Concat", "Pad"} else inputs))
    return math.inf


def _is_integer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType) and value.type.dtype.is_integer()
