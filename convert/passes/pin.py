"""Pins what a target must be able to load: the opset, the IR version and the shapes."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx.version_converter

from convert.errors import ConversionError, brief
from convert.graph.editable import with_inferred_types
from convert.graph.input_spec import InputSpec, Port
from convert.graph.ir_version import oldest_ir_version
from convert.graph.signature import inputs_of, outputs_of, set_shape
from convert.graph.store import StoredModel
from convert.graph.walk import STANDARD_DOMAINS, all_graphs, all_nodes, fed_inputs, opset_of
from convert.passes.lowering import restore, set_aside
from convert.passes.postconditions import PassResult, without_inferred_shapes


def pin(model: StoredModel, opset: int) -> PassResult:
    """Postcondition: the model has that opset, and the oldest IR version that can hold it."""
    was = (opset_of(model.proto), model.proto.ir_version)
    pinned = model.copy()
    if was[0] not in (0, opset):
        pinned = without_inferred_shapes(pinned.with_proto(_converted(pinned.proto, opset)), model)
    _drop_unused_domains(pinned.proto)
    pinned.proto.ir_version = oldest_ir_version(pinned.proto)
    now = (opset_of(pinned.proto), pinned.proto.ir_version)
    return PassResult(
        pinned,
        [
            f"{what} {old} → {new}"
            for what, old, new in zip(("opset", "IR"), was, now, strict=True)
            if old != new
        ],
    )


def pin_inputs(model: StoredModel, inputs: Sequence[InputSpec | Port]) -> PassResult:
    """Give the inputs these shapes, and the outputs the shapes that follow from them."""
    shapes = {spec.name: spec.shape for spec in inputs}
    changes = [
        f"{port} → {spec}"
        for port, spec in zip(inputs_of(model.proto), inputs, strict=True)
        if port.shape != spec.shape
    ]
    pinned = model.copy()
    graph = pinned.proto.graph
    for value in fed_inputs(graph):
        set_shape(value, shapes[value.name])
    if changes:
        # Exporters leave the sizes that they traced with, and -1, in what should be dynamic.
        for value in (value for inner in all_graphs(graph) for value in inner.value_info):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        for dim in (dim for value in graph.output for dim in value.type.tensor_type.shape.dim):
            if dim.dim_value < 0:
                dim.Clear()
    inferred = with_inferred_types(pinned.proto)
    for value, port, known in zip(graph.output, outputs_of(inferred), inferred.graph.output, strict=True):
        if port.is_static or not value.type.tensor_type.HasField("shape"):
            value.type.CopyFrom(known.type)
    return PassResult(pinned, changes)


def pin_values(model: StoredModel, constants: Mapping[str, np.ndarray]) -> StoredModel:
    """These inputs become initializers."""
    pinned = model.copy()
    graph = pinned.proto.graph
    kept = [value for value in graph.input if value.name not in constants]
    del graph.input[:]
    graph.input.extend(kept)
    graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    return pinned


def pin_outputs(model: StoredModel, shapes: Mapping[str, tuple[int | str | None, ...]]) -> StoredModel:
    """State the shapes that were seen, where an exporter left them open or ONNX infers them wrongly."""
    pinned = model.copy()
    for value in pinned.proto.graph.output:
        if value.name in shapes:
            set_shape(value, shapes[value.name])
    return pinned


def _converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    try:
        prepared = set_aside(with_inferred_types(model), opset)
        return restore(onnx.version_converter.convert_version(prepared, opset))
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ConversionError(
            f"The model cannot be taken from opset {opset_of(model)} to {opset}: "
            f"{brief(Exception(str(error).rpartition('failed: ')[2]), 200).rstrip('.')}.",
            "Choose another --opset.",
        ) from error


def _drop_unused_domains(model: onnx.ModelProto) -> None:
    """Exporters import domains that they do not use, at versions that older runtimes refuse."""
    nodes = (*all_nodes(model.graph), *(node for function in model.functions for node in function.node))
    used = {*STANDARD_DOMAINS, *(node.domain for node in nodes)}
    kept = [entry for entry in model.opset_import if entry.domain in used]
    del model.opset_import[:]
    model.opset_import.extend(kept)
