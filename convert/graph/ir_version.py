"""The oldest IR version that can hold a model."""

import onnx
from onnx import TensorProto

from convert.graph.precision import TYPE_ATTRIBUTES
from convert.graph.walk import all_nodes, all_tensors

_MIN_IR = 4  # before it, every weight had to be an input too
# The IR version that introduced each element type, by the first type that came with it.
_TYPE_IR = (
    (TensorProto.FLOAT8E4M3FN, 9),
    (TensorProto.UINT4, 10),
    (TensorProto.FLOAT4E2M1, 11),
    (24, 12),
    (25, 13),
)


def oldest_ir_version(model: onnx.ModelProto) -> int:
    types = {tensor.data_type for tensor in all_tensors(model)}
    types |= {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
    types |= {a.i for node in all_nodes(model.graph) for a in node.attribute if a.name in TYPE_ATTRIBUTES}
    return max(
        _MIN_IR,
        onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True),
        *(version for first, version in _TYPE_IR if max(types, default=0) >= first),
        *(10 if function.overload else 9 if function.attribute_proto else 8 for function in model.functions),
    )
