"""Give values the types and the small contents that a file states."""

from functools import partial
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from convert.graph.element_types import Shape, byte_size, element_name, shape_of, type_name
from convert.graph.external import read_small_tensor
from convert.graph.flow import Value
from convert.graph.wire import read_left_out
from convert.placement.session import Session, UnloadableError
from convert.targets.reasons import Finding, Reason

_DATA_FIELDS = ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_CONSTANT_TYPES = {"float": np.float32, "floats": np.float32, "int": np.int64, "ints": np.int64}
_MOST_BYTES_READ = 2**24


def invalid(detail: str, fix: str = "The tool that wrote it has a fault: try another exporter.") -> Finding:
    return Finding(Reason.INVALID_GRAPH, detail, fix)


def declare(value: Value, proto: onnx.TypeProto) -> None:
    value.type = type_name(proto) or value.type
    if proto.WhichOneof("value") not in ("tensor_type", None):
        value.container = proto
    elif (shape := shape_of(proto)) is not None:
        value.shape = shape


def merge_shapes(known: Shape | None, inferred: Shape | None) -> Shape | None:
    """The most that the two say together. Where they disagree the runtime believes its own inference."""
    if known is None or inferred is None or len(known) != len(inferred):
        return known if inferred is None else inferred
    pairs = zip(known, inferred, strict=True)
    return tuple(new if isinstance(new, int) or old is None else old for old, new in pairs)


def store(session: Session, value: Value, tensor: onnx.TensorProto) -> None:
    value.stored = value.constant = True
    value.type, value.shape = element_name(tensor.data_type), tuple(tensor.dims)
    if value.type is None or any(size < 0 for size in tensor.dims):
        raise UnloadableError(invalid(f"the tensor {value.name!r} has no valid type or shape"))
    if value.type != "string" and byte_size(value.type, value.shape) <= _MOST_BYTES_READ:
        value.read = partial(_read, tensor, session.path)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        value.external = True
        raw = read_small_tensor(tensor, session.path)
        if raw is None:
            return
        tensor = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
    if value.size == 0 or any(getattr(tensor, name) for name in _DATA_FIELDS):
        try:
            value.data = onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError):
            raise UnloadableError(invalid(f"the data of {value.name!r} does not fit its shape")) from None


def _read(tensor: onnx.TensorProto, path: Path) -> np.ndarray | None:
    """None where the data is missing or damaged: the audit also judges a file without its weights."""
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw = read_small_tensor(tensor, path, _MOST_BYTES_READ)
            tensor = onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
        whole = read_left_out(tensor, path)
        return None if whole.data_location else onnx.numpy_helper.to_array(whole)
    except (DecodeError, OSError, OverflowError, TypeError, ValueError):
        return None


def store_sparse(value: Value, sparse: onnx.SparseTensorProto) -> None:
    value.stored = value.constant = True
    value.type, value.shape = element_name(sparse.values.data_type), tuple(sparse.dims)


def store_array(value: Value, array: np.ndarray) -> None:
    value.stored = value.constant = True
    value.type = element_name(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    value.shape, value.data = array.shape, array


def store_constant(session: Session, value: Value, attribute: onnx.AttributeProto) -> None:
    """The runtime turns each Constant node into an initializer as it loads the file."""
    kind = onnx.AttributeProto.AttributeType.Name(attribute.type).lower()
    if kind == "tensor":
        store(session, value, attribute.t)
    elif kind == "sparse_tensor":
        store_sparse(value, attribute.sparse_tensor)
    elif kind in _CONSTANT_TYPES:
        store_array(value, np.array(onnx.helper.get_attribute_value(attribute), _CONSTANT_TYPES[kind]))
    else:
        value.stored = value.constant = True
        value.type, value.shape = "string", (len(attribute.strings),) if kind == "strings" else ()
