"""Quantized weights as floats, worked out once. The CPU provider would do that again, slowly, at each run."""

import hashlib

import numpy as np
import onnx_ir as ir

from convert.graph.editable import constant_of, from_editable, present, read_array, to_editable
from convert.graph.store import StoredModel

_EIGHT_BITS = (ir.DataType.INT8, ir.DataType.UINT8)


def with_float_weights(model: StoredModel) -> StoredModel:
    """Every tensor keeps its name and its values. Models that share weights share the new files too."""
    editable = to_editable(model)
    for node in [each for each in editable.graph if each.op_type == "DequantizeLinear"]:
        data, *rest = (constant_of(value) for value in present(node.inputs))
        if not isinstance(data, ir.ExternalTensor) or data.dtype not in _EIGHT_BITS or None in rest:
            continue
        scale, *zero = (read_array(each, model.folder) for each in rest if each is not None)
        if scale.dtype != np.float32 or scale.ndim > 1 or node.attributes.keys() - {"axis"}:
            continue
        rank, result = len(data.shape), node.outputs[0]
        shape = [-1 if axis == node.attributes.get_int("axis", 1) % rank else 1 for axis in range(rank)]
        content = repr((data.location, data.offset, shape, [each.tobytes() for each in (scale, *zero)]))
        file = model.folder / f"{hashlib.sha256(content.encode()).hexdigest()}.dequantized"
        if not file.exists():
            steps = read_array(data, model.folder).astype(np.float32) - sum(
                each.reshape(shape) for each in zero
            )
            (steps * scale.reshape(shape)).tofile(file)
        tensor = ir.ExternalTensor(
            file.name, 0, 4 * data.size, ir.DataType.FLOAT, shape=data.shape, name=result.name or ""
        )
        if not result.is_graph_output():
            weights = ir.Value(name=result.name, const_value=tensor)
            ir.convenience.replace_all_uses_with(result, weights)
            editable.graph.remove(node, safe=True)
            editable.graph.register_initializer(weights)
    return from_editable(editable, model.folder)
