"""A model's inputs and outputs: names, types and shapes."""

from dataclasses import dataclass
from typing import Any

import onnx

from convert.graph.input_spec import InputSpec, format_shape
from convert.graph.walk import fed_inputs


@dataclass(frozen=True)
class Port:
    """One input or output. A size is a number, a symbol or None; `shape` is None for an unknown rank."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)

    def as_spec(self) -> InputSpec:
        assert self.is_static
        return InputSpec(
            self.name, tuple(size for size in self.shape or () if isinstance(size, int)), self.dtype
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "dtype": self.dtype,
            "shape": None if self.shape is None else list(self.shape),
        }

    def __str__(self) -> str:
        return f"{self.name}:{'?' if self.shape is None else format_shape(self.shape)}:{self.dtype}"


def inputs_of(model: onnx.ModelProto) -> list[Port]:
    return [_port(value) for value in fed_inputs(model.graph)]


def outputs_of(model: onnx.ModelProto) -> list[Port]:
    return [_port(value) for value in model.graph.output]


def set_shape(value: onnx.ValueInfoProto, shape: tuple[int, ...]) -> None:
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
