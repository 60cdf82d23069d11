"""Writing a finished model, and checking that a model is valid."""

import copy
import hashlib
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from convert.errors import brief
from convert.graph.store import (
    StoredModel,
    byte_size,
    external_bytes,
    is_external,
    move_inline,
    move_to_file,
    refer_to,
)
from convert.graph.walk import all_tensors
from convert.graph.wire import MalformedError, field_header, place_of_field, read_in_place

SINGLE_FILE_LIMIT = 2**31 - 2**20  # protobuf's limit, less room for the fields' own headers
_LEAST_SHARED_BYTES = 1 << 10
_COMPARED_AT_ONCE = 1 << 20
_DATA_FIELDS: tuple[Any, ...] = ("raw_data", "external_data", "data_location")

# Bytes, or an external tensor that stands for its bytes.
Piece = bytes | onnx.TensorProto


def write_model(model: StoredModel, path: Path, *, single_file_limit: int = SINGLE_FILE_LIMIT) -> None:
    """Write one file or, past protobuf's limit, that file and `NAME.data` beside it."""
    proto = model.copy().proto
    if model.size < single_file_limit:
        _write_single_file(proto, model.folder, path)
        return
    with path.with_name(f"{path.name}.data").open("wb") as file:
        for tensor in filter(is_external, all_tensors(proto)):
            move_to_file(tensor, external_bytes(tensor, model.folder), file)
    path.write_bytes(proto.SerializeToString(deterministic=True))


def write_sharing_weights(models: Mapping[Path, StoredModel], weights: Path) -> None:
    """Each graph goes to its own file, and each distinct tensor once into the one beside them."""
    places: dict[bytes, onnx.TensorProto] = {}
    with weights.open("wb") as file:
        for path, model in models.items():
            proto = model.copy().proto
            for tensor in filter(_is_shared, all_tensors(proto)):
                data = _bytes_of(tensor, model.folder)
                if first := places.get(key := hashlib.sha256(data.data).digest()):
                    refer_to(tensor, [(entry.key, entry.value) for entry in first.external_data])
                else:
                    move_to_file(places.setdefault(key, tensor), data, file)
            path.write_bytes(proto.SerializeToString(deterministic=True))
    if not places:
        weights.unlink()


def _is_shared(tensor: onnx.TensorProto) -> bool:
    """Shape inference cannot read a file, and needs integers and a few floats, such as scales."""
    is_float = tensor.data_type in (
        onnx.TensorProto.FLOAT,
        onnx.TensorProto.FLOAT16,
        onnx.TensorProto.BFLOAT16,
    )
    return is_external(tensor) or (is_float and byte_size(tensor) >= _LEAST_SHARED_BYTES)


def _bytes_of(tensor: onnx.TensorProto, folder: Path) -> np.ndarray:
    if is_external(tensor):
        return external_bytes(tensor, folder)
    return np.frombuffer(tensor.raw_data or onnx.numpy_helper.to_array(tensor).tobytes(), np.uint8)


def _write_single_file(proto: onnx.ModelProto, folder: Path, path: Path) -> None:
    """The bytes that protobuf would write, which would hold all the weights in memory three times."""
    weights = [_tensor_pieces(copy.deepcopy(tensor)) for tensor in proto.graph.initializer]
    del proto.graph.initializer[:]
    for tensor in filter(is_external, all_tensors(proto)):  # in subgraphs and attributes
        move_inline(tensor, folder)
    graph = _with_field(proto.graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER, weights)
    proto.ClearField("graph")
    with path.open("wb") as file:
        for piece in _with_field(proto, onnx.ModelProto.GRAPH_FIELD_NUMBER, [graph]):
            file.write(piece if isinstance(piece, bytes) else external_bytes(piece, folder).data)


def _tensor_pieces(tensor: onnx.TensorProto) -> list[Piece]:
    if not is_external(tensor):
        return [tensor.SerializeToString(deterministic=True)]
    bare = copy.deepcopy(tensor)
    for name in _DATA_FIELDS:
        bare.ClearField(name)
    return _with_field(bare, onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [[tensor]])


def _with_field(message: Any, number: int, values: list[list[Piece]]) -> list[Piece]:
    rest = message.SerializeToString(deterministic=True)
    place = place_of_field(rest, number)
    pieces: list[Piece] = [rest[:place]]
    for value in values:
        length = sum(len(piece) if isinstance(piece, bytes) else byte_size(piece) for piece in value)
        pieces += [field_header(number, length), *value]
    return [*pieces, rest[place:]]


def holds_model(path: Path, model: StoredModel) -> bool:
    """Whether a written file, read back, has this graph and these weights, byte for byte."""
    written, stored = onnx.ModelProto(), model.copy().proto
    try:
        written.ParseFromString(read_in_place(path))
    except (DecodeError, MalformedError):
        return False
    for theirs, ours in zip(all_tensors(written), all_tensors(stored), strict=False):
        if is_external(ours) or is_external(theirs):
            if not _same_bytes(_written_bytes(theirs, path.parent), _bytes_of(ours, model.folder)):
                return False
            for tensor, field in itertools.product(
                (theirs, ours), (*_DATA_FIELDS, "float_data", "int32_data")
            ):
                tensor.ClearField(field)
    return written.SerializeToString(deterministic=True) == stored.SerializeToString(deterministic=True)


def _written_bytes(tensor: onnx.TensorProto, folder: Path) -> np.ndarray:
    """As many as the file says, even if the tensor's shape needs fewer."""
    if not is_external(tensor):
        return _bytes_of(tensor, folder)
    place = onnx.external_data_helper.ExternalDataInfo(tensor)
    return np.memmap(folder / place.location, np.uint8, "r")[place.offset :][: place.length]


def _same_bytes(first: np.ndarray, second: np.ndarray) -> bool:
    pieces = (slice(at, at + _COMPARED_AT_ONCE) for at in range(0, len(first), _COMPARED_AT_ONCE))
    return len(first) == len(second) and all(np.array_equal(first[piece], second[piece]) for piece in pieces)


def why_invalid(model: StoredModel) -> str | None:
    try:
        onnx.checker.check_model(model.save(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return brief(error)
    return None
