"""Models in a scratch folder: a small proto, with the large tensors in files beside it.

Every stage works on this form. Copying the proto is cheap, shape inference is fast, variants of a
model share one set of weights, and protobuf's 2 GB limit plays no part until the bundle is written.
"""

import math
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from convert.errors import BadInputError
from convert.graph.skeleton import read_skeleton
from convert.graph.walk import all_tensors
from convert.system.hashing import quick_digest_of

_INLINE_BYTES = 16 << 10
# Shape inference and the checker read int64 tensors, and cannot follow a reference to a file.
_INLINE_INT64_BYTES = 64 << 20
_ALIGNMENT = 4096
_BY_CONTENT = ".weights"
_PACKED_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}


@dataclass(frozen=True)
class StoredModel:
    proto: onnx.ModelProto
    folder: Path

    def with_proto(self, proto: onnx.ModelProto) -> "StoredModel":
        return StoredModel(proto, self.folder)

    def copy(self) -> "StoredModel":
        return self.with_proto(onnx.load_from_string(self.proto.SerializeToString()))

    def save(self) -> Path:
        """Write the proto to a new file beside its weights, for tools that need a path."""
        with new_file(self.folder, ".onnx") as file:
            file.write(self.proto.SerializeToString())
        return Path(file.name)

    @property
    def size(self) -> int:
        """The bytes of the graph and of all its weights."""
        return self.proto.ByteSize() + sum(byte_size(t) for t in all_tensors(self.proto) if is_external(t))


def new_file(folder: Path, suffix: str) -> BinaryIO:
    return tempfile.NamedTemporaryFile(dir=folder, suffix=suffix, delete=False)  # type: ignore[return-value]


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def byte_size(tensor: TensorProto) -> int:
    bits = _PACKED_BITS.get(TensorProto.DataType.Name(tensor.data_type))
    bits = bits or 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return math.ceil(math.prod(tensor.dims) * bits / 8)


def external_bytes(tensor: TensorProto, folder: Path) -> np.ndarray:
    """A read-only map of an external tensor's bytes."""
    entries = _entries(tensor)
    if not (size := byte_size(tensor)):
        return np.empty(0, np.uint8)
    return np.memmap(folder / entries["location"], np.uint8, "r", int(entries.get("offset", 0)), size)


def append_bytes(file: BinaryIO, data: bytes | np.ndarray) -> tuple[int, int]:
    """Append to a weights file, aligned so that runtimes can map it. Returns offset and length."""
    file.write(bytes(-file.tell() % _ALIGNMENT))
    offset = file.tell()
    file.write(data if isinstance(data, bytes) else data.data)
    return offset, file.tell() - offset


def move_to_file(tensor: TensorProto, data: bytes | np.ndarray, file: BinaryIO) -> None:
    offset, length = append_bytes(file, data)
    refer_to(tensor, [("location", Path(file.name).name), ("offset", str(offset)), ("length", str(length))])


def refer_to(tensor: TensorProto, entries: Iterable[tuple[str, str]]) -> None:
    for field in ("raw_data", "float_data", "int32_data", "int64_data", "double_data", "uint64_data"):
        tensor.ClearField(field)
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in entries:
        tensor.external_data.add(key=key, value=value)


def move_inline(tensor: TensorProto, folder: Path) -> None:
    tensor.raw_data = external_bytes(tensor, folder).tobytes()
    tensor.ClearField("data_location")
    del tensor.external_data[:]


def is_large(size: int, data_type: int) -> bool:
    if data_type == TensorProto.STRING:
        return False
    return size > (_INLINE_INT64_BYTES if data_type == TensorProto.INT64 else _INLINE_BYTES)


def load_model(path: Path, folder: Path) -> StoredModel:
    """Check a user's file and copy it into `folder`. The file itself is only read."""
    if missing := read_skeleton(path).missing_data:
        raise BadInputError(
            f"{path} keeps its weights in {', '.join(missing)}, which is missing or too short.",
            "Copy the whole data file into the model's folder, under that name.",
        )
    return store_model(onnx.load(path, format="protobuf", load_external_data=False), folder, path.parent)


def adopt_model(path: Path, folder: Path) -> StoredModel:
    """Take in a file that an exporter or a worker of this run wrote. Its data files are used up."""
    proto = onnx.load(path, load_external_data=False)
    external = [tensor for tensor in all_tensors(proto) if is_external(tensor)]
    unfit = {_location(tensor) for tensor in external if not _is_as_stored(tensor)}
    taken = {_location(tensor): "" for tensor in external if _location(tensor) not in unfit}
    for location in taken:  # a file that has the right form is moved, and not copied
        with new_file(folder, ".data") as file:
            taken[location] = (path.parent / location).replace(file.name).name
    _relocate(proto, taken)
    return store_model(proto, folder, path.parent, kept=taken.values())


def store_model(
    proto: onnx.ModelProto, folder: Path, data_folder: Path | None = None, kept: Collection[str] = ()
) -> StoredModel:
    """Move the large tensors of `proto`, which is used up, into one new file in `folder`.

    The data files that are `kept` lie there already.
    """
    with new_file(folder, ".data") as file:
        for tensor in all_tensors(proto):
            large = is_large(byte_size(tensor), tensor.data_type)
            if is_external(tensor) and _location(tensor) in kept:
                continue
            if is_external(tensor) and large:
                move_to_file(tensor, external_bytes(tensor, data_folder or folder), file)
            elif is_external(tensor):
                move_inline(tensor, data_folder or folder)
            elif large:
                raw = tensor.raw_data or numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data
                move_to_file(tensor, raw, file)
    # Protobuf frees cleared fields only together with the message that held them.
    return StoredModel(proto, folder).copy()


def data_files(model: StoredModel) -> list[Path]:
    locations = {_location(tensor) for tensor in all_tensors(model.proto) if is_external(tensor)}
    return [model.folder / location for location in sorted(locations)]


def named_by_content(model: StoredModel) -> StoredModel:
    """With each data file named after its hash, so that the proto alone tells two models apart.

    Other models that use the files' old names can no longer be read.
    """
    names = {
        path.name: path.replace(path.with_name(f"{quick_digest_of(path)}{_BY_CONTENT}")).name
        for path in data_files(model)
        if not path.name.endswith(_BY_CONTENT)
    }
    named = model.copy()
    _relocate(named.proto, names)
    return named


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _location(tensor: TensorProto) -> str:
    return _entries(tensor)["location"]


def _is_as_stored(tensor: TensorProto) -> bool:
    return (
        is_large(byte_size(tensor), tensor.data_type)
        and not int(_entries(tensor).get("offset", 0)) % _ALIGNMENT
    )


def _relocate(proto: onnx.ModelProto, names: Mapping[str, str]) -> None:
    for entry in (entry for tensor in all_tensors(proto) for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = names.get(entry.value, entry.value)
