"""A model's external data: where it may lie, whether it is there, and its small tensors."""

import os
from functools import cache
from pathlib import Path, PureWindowsPath

import onnx

from convert.errors import BadInputError
from convert.graph.element_types import byte_size, element_name
from convert.graph.walk import all_tensors
from convert.graph.wire import SMALL_BYTES

_SAVE_AGAIN = "Save the model again with its data in a file beside it."


def missing_external_data(model: onnx.ModelProto, path: Path) -> list[str]:
    """The data files that are absent or too short. One outside the model's folder is refused."""

    @cache
    def size_of(location: str) -> int:
        file = _locate(location, path)
        try:
            return file.stat().st_size if file.is_file() else -1
        except OSError:
            return -1

    missing: dict[str, None] = {}
    for tensor in all_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            location, offset, length = _extent(tensor, path)
            if size_of(location) < offset + length:
                missing[location] = None
    return list(missing)


def data_locations(model: onnx.ModelProto, path: Path) -> list[Path]:
    external = (tensor for tensor in all_tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL)
    return [_locate(location, path) for location in sorted({_extent(tensor, path)[0] for tensor in external})]


def read_small_tensor(tensor: onnx.TensorProto, path: Path, most_bytes: int = SMALL_BYTES) -> bytes | None:
    """The bytes of an external tensor, or None when they are large or cannot be read."""
    location, offset, length = _extent(tensor, path)
    file = _locate(location, path)
    if length > most_bytes or not file.is_file():
        return None
    try:
        with file.open("rb") as stream:
            stream.seek(offset)
            data = stream.read(length)
    except (OSError, OverflowError, ValueError):
        return None
    return data if len(data) == length else None


def _extent(tensor: onnx.TensorProto, path: Path) -> tuple[str, int, int]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location")
    try:
        offset, length = int(entries.get("offset") or 0), int(entries.get("length") or _stored_bytes(tensor))
    except ValueError:
        offset = length = -1
    if not location or not isinstance(location, str) or "\0" in location or offset < 0 or length < 0:
        raise BadInputError(f"{path} has a broken external-data entry for {tensor.name!r}.", _SAVE_AGAIN)
    return location, offset, length


def _stored_bytes(tensor: onnx.TensorProto) -> int:
    return byte_size(element_name(tensor.data_type), tuple(tensor.dims))


def _locate(location: str, model_path: Path) -> Path:
    written = PureWindowsPath(location)  # reads both kinds of slash
    file = Path(os.path.realpath(model_path.parent / location))
    # In a Hugging Face cache, the model and its data are both links into one folder of blobs.
    folders = (Path(os.path.realpath(model_path.parent)), Path(os.path.realpath(model_path)).parent)
    if written.anchor or ".." in written.parts or not any(map(file.is_relative_to, folders)):
        raise BadInputError(
            f"{model_path} keeps weights in {location!r}, which is outside its folder.", _SAVE_AGAIN
        )
    return file
