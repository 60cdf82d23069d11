"""A model's inputs and outputs: names, types and shapes."""

import onnx

from convert.graph.input_spec import Port
from convert.graph.walk import fed_inputs


def inputs_of(model: onnx.ModelProto) -> list[Port]:
    return [_port(value) for value in fed_inputs(model.graph)]


def outputs_of(model: onnx.ModelProto) -> list[Port]:
    return [_port(value) for value in model.graph.output]


def set_shape(value: onnx.ValueInfoProto, shape: tuple[int | str | None, ...] | None) -> None:
    value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))


def _port(value: onnx.ValueInfoProto) -> Port:
    kind = value.type.WhichOneof("value")
    tensor = value.type.tensor_type
    if kind != "tensor_type" or not tensor.elem_type:
        return Port(value.name, (kind or "unknown").removesuffix("_type"), None)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    if not tensor.HasField("shape"):
        return Port(value.name, dtype, None)
    # Some exporters write -1 for a dynamic size.
    sizes = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return Port(value.name, dtype, tuple(sizes))
