"""Half precision on a CPU.

The CPU provider computes an FP16 graph in FP32 and drops the Casts between its nodes, so nothing ever
overflows there, and it cannot load a BF16 graph at all.
The emulation is an FP32 graph that casts each such tensor to its own type and back.
Inside one operator it computes in FP32, as GPUs mostly do.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from convert.errors import ConversionError, MissingRequirementError
from convert.graph.editable import (
    Names,
    from_editable,
    insert_after_definition,
    is_tensor_of,
    present,
    read_array,
    to_editable,
    with_inferred_types,
)
from convert.graph.precision import TYPE_ATTRIBUTES
from convert.graph.store import StoredModel
from convert.precision import BF16, FP16, Precision
from convert.runtime.cpu import Cpu

SINGLE = ir.DataType.FLOAT
# These only move or pick values, so what they output is already rounded.
_EXACT = frozenset(
    {
        *("Concat", "Constant", "Expand", "Flatten", "Gather", "MaxPool", "Relu"),
        *("Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
    }
)
_CANARY = """<ir_version: 8, opset_import: ["": 17]>
    canary (HALF[2] x) => (HALF[2] y) { square = Mul(x, x)  y = Div(square, x) }"""
# What that gives for 2 and 301, if each step is rounded.
_ROUNDED = {FP16: [2, np.inf], BF16: [2, 300]}


def emulated(model: StoredModel, precision: Precision, cpu: Cpu) -> StoredModel:
    """From a typed model. Each tensor keeps its name, which then stands for its rounded value."""
    _check_runtime_rounds(cpu, precision)
    return _emulated(model, ir.DataType[precision.element_type])


def _emulated(model: StoredModel, half: ir.DataType) -> StoredModel:
    editable = to_editable(model)
    names = Names(editable)
    _refuse_unknown_types(editable, half)
    for graph in list(editable.graphs()):
        nodes = list(graph)
        for value in list(graph.initializers.values()):
            if is_tensor_of(value, half):
                _widen_initializer(value, graph, names)
        for value in graph.inputs:
            if graph is editable.graph and is_tensor_of(value, half):
                _round(value, names, half)
            _widen_type(value, half)
        for node in nodes:
            _widen_attributes(node, model.folder, half)
            for value in present(node.outputs):
                if is_tensor_of(value, half) and node.op_type not in _EXACT:
                    _round(value, names, half)
                _widen_type(value, half)
    return from_editable(editable, model.folder)


def _refuse_unknown_types(model: ir.Model, half: ir.DataType) -> None:
    for node in model.graph.all_nodes():
        reads_half = any(is_tensor_of(value, half) for value in present(node.inputs))
        if reads_half and any(value.type is None and value.uses() for value in present(node.outputs)):
            raise ConversionError(
                f"Cannot emulate 16 bits: the output type of node {node.name} ({node.op_type}) is unknown.",
                "Add its type to the model's value_info, or keep the node in FP32.",
            )


def _widen_type(value: ir.Value, half: ir.DataType) -> None:
    if value.type is not None and value.dtype == half:
        value.dtype = SINGLE


def _widen_attributes(node: ir.Node, folder: Path, half: ir.DataType) -> None:
    for name, attribute in list(node.attributes.items()):
        if name in TYPE_ATTRIBUTES and attribute.value == half:
            node.attributes[name] = ir.AttrInt64(name, SINGLE)
        elif attribute.type == ir.AttributeType.TENSOR and attribute.value.dtype == half:
            node.attributes[name] = ir.AttrTensor(
                name, ir.Tensor(read_array(attribute.value, folder).astype(np.float32))
            )


def _widen_initializer(value: ir.Value, graph: ir.Graph, names: Names) -> None:
    """A Cast in the graph, not a second copy on disk; just before its reader, so few are alive at once."""
    if value in graph.inputs:
        graph.inputs.remove(value)
    readers = value.consumers()
    cast = names.cast(value, SINGLE, f"{value.name}_widened")
    _reroute(value, cast, wide := cast.outputs[0])
    if wide.is_graph_output():
        del graph.initializers[value.name or ""]
        value.name, wide.name = wide.name, value.name
        graph.register_initializer(value)
    if len(readers) == 1 and readers[0].graph is graph:
        graph.insert_before(readers[0], cast)
    else:
        insert_after_definition(value, [cast])


def _round(value: ir.Value, names: Names, half: ir.DataType) -> None:
    narrow = names.cast(value, half, f"{value.name}_half")
    widen = names.cast(narrow.outputs[0], SINGLE, f"{value.name}_rounded")
    insert_after_definition(value, [narrow, widen])
    rounded = widen.outputs[0]
    _reroute(value, narrow, rounded, outputs_too=not value.is_graph_input())
    if not value.is_graph_input():
        value.name, rounded.name = rounded.name, value.name


def _reroute(old: ir.Value, reader: ir.Node, new: ir.Value, *, outputs_too: bool = True) -> None:
    """Everything that reads `old`, but for `reader`, reads `new` instead."""
    for node, index in old.uses():
        if node is not reader:
            node.replace_input_with(index, new)
    if outputs_too and old.is_graph_output() and isinstance(old.graph, ir.Graph):
        outputs = old.graph.outputs
        for index in [index for index, output in enumerate(outputs) if output is old]:
            outputs[index] = new


@functools.cache
def _check_runtime_rounds(cpu: Cpu, precision: Precision) -> None:
    """A runtime that removed the rounding Casts would pass every model, so test this one first."""
    with tempfile.TemporaryDirectory() as folder:
        text = _CANARY.replace("HALF", precision.element_type.lower())
        canary = StoredModel(with_inferred_types(onnx.parser.parse_model(text)), Path(folder))
        feed = {"x": np.array([2, 301], np.float32)}
        (outputs,) = cpu.run(_emulated(canary, ir.DataType[precision.element_type]), [feed])
    if outputs["y"].tolist() != _ROUNDED[precision]:
        raise MissingRequirementError(
            f"ONNX Runtime {cpu.version} removes the Casts that emulate {precision}, which hides its errors.",
            "Install another release of it.",
        )
