"""Protobuf's wire format, to read an ONNX file without its large tensors and to write one around them."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from onnx import TensorProto

from convert.graph.limits import MAX_NESTING, MAX_NODES, MAX_STRUCTURE_BYTES, LimitError

# Shapes, axes and scales are far smaller than this, and nothing larger decides a placement.
SMALL_BYTES = 1024

# For each message that can hold a tensor: field number -> the message in that field.
_CHILDREN: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_TENSOR_DATA_FIELDS = frozenset({4, 5, 6, 7, 9, 10, 11})
_VARINT, _FIXED64, _LENGTH_PREFIXED, _FIXED32 = 0, 1, 2, 5
_LONGEST_HEADER = 20
_SPAN = "span"  # where in the file a tensor lies whose data was left out


class MalformedError(Exception):
    """The bytes are not protobuf."""


class TruncatedError(MalformedError):
    """A field runs past the end of the file."""


def read_without_weights(file: BinaryIO, size: int) -> bytes:
    return _Stripper(file, size).message("model", 0, size, depth=0)


def read_left_out(tensor: TensorProto, path: Path) -> TensorProto:
    """A tensor of `read_without_weights`, with its data."""
    spans = [entry.value for entry in tensor.external_data if entry.key == _SPAN]
    if not spans:
        return tensor
    start, end = map(int, spans[-1].split())
    with path.open("rb") as file:
        file.seek(start)
        return TensorProto.FromString(file.read(min(end, path.stat().st_size) - start))


def read_in_place(path: Path) -> bytes:
    """The model, with each large tensor's raw data as a reference into the file itself."""

    def message(kind: str, start: int, end: int) -> Iterator[bytes]:
        for number, field_start, body_start, field_end in reader.fields(start, end):
            is_large = (length := field_end - body_start) > SMALL_BYTES
            if is_large and (child := _CHILDREN[kind].get(number)):
                body = b"".join(message(child, body_start, field_end))
                yield from (field_header(number, len(body)), body)
            elif is_large and (kind, number) == ("tensor", TensorProto.RAW_DATA_FIELD_NUMBER):
                reference = TensorProto(data_location=TensorProto.EXTERNAL)
                for key, value in (("location", path.name), ("offset", body_start), ("length", length)):
                    reference.external_data.add(key=key, value=str(value))
                yield reference.SerializeToString()
            else:
                file.seek(field_start)
                yield file.read(field_end - field_start)

    with path.open("rb") as file:
        reader = _Stripper(file, path.stat().st_size)
        return b"".join(message("model", 0, reader.size))


def check_nesting(file: BinaryIO, size: int) -> None:
    """Looks into small messages too, which is slow. Protobuf refuses deep nesting as it does damage."""
    with contextlib.suppress(MalformedError):
        _Stripper(file, size, skipped_bytes=0).message("model", 0, size, depth=0)


def field_header(number: int, length: int) -> bytes:
    """What precedes a message or a string of this length."""
    return _varint(number << 3 | _LENGTH_PREFIXED) + _varint(length)


def place_of_field(message: bytes, number: int) -> int:
    """Where protobuf would write a field that the message lacks."""
    fields = _Stripper(io.BytesIO(message), len(message)).fields(0, len(message))
    return next((start for other, start, _, _ in fields if other > number), len(message))


class _Stripper:
    def __init__(self, file: BinaryIO, size: int, skipped_bytes: int = SMALL_BYTES) -> None:
        self.skipped_bytes = skipped_bytes
        self.file = file
        self.size = size
        self.nodes = 0
        self.kept_bytes = 0

    def message(self, kind: str, start: int, end: int, depth: int) -> bytes:
        if depth > MAX_NESTING + 1:
            raise LimitError.nesting()
        children = _CHILDREN[kind]
        parts = []
        kept_from = start
        dropped: list[tuple[int, int]] = []
        for number, field_start, body_start, field_end in self.fields(start, end):
            child = children.get(number) if body_start < field_end else None
            if child == "node":
                self.nodes += 1
                if self.nodes > MAX_NODES:
                    raise LimitError.nodes()
            if kind == "tensor" and number in _TENSOR_DATA_FIELDS:
                # Strings, and numbers from old writers, come one to a field.
                merges = dropped and dropped[-1][1] == field_start
                dropped.append((dropped.pop()[0] if merges else field_start, field_end))
            elif child and field_end - body_start > self.skipped_bytes:
                body = self.message(child, body_start, field_end, depth + (child == "graph"))
                parts += [self.read(kept_from, field_start), field_header(number, len(body)), body]
                kept_from = field_end
        if sum(stop - first for first, stop in dropped) > SMALL_BYTES:
            for first, stop in dropped:
                parts.append(self.read(kept_from, first))
                kept_from = stop
            parts.append(
                TensorProto(external_data=[{"key": _SPAN, "value": f"{start} {end}"}]).SerializeToString()
            )
        return b"".join([*parts, self.read(kept_from, end)])

    def fields(self, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """Each field's number, and where it, its length-prefixed body and the next field start."""
        while position < end:
            self.file.seek(position)
            header = self.file.read(_LONGEST_HEADER)
            tag, used = _read_varint(header, 0)
            number, wire_type = tag >> 3, tag & 7
            length = 0
            if number == 0:
                raise MalformedError
            if wire_type == _LENGTH_PREFIXED:
                length, used = _read_varint(header, used)
            elif wire_type == _VARINT:
                used = _read_varint(header, used)[1]
            elif wire_type in (_FIXED32, _FIXED64):
                used += 4 if wire_type == _FIXED32 else 8
            else:
                raise MalformedError
            field_end = position + used + length
            if field_end > end:
                raise TruncatedError if end == self.size else MalformedError
            yield number, position, position + used, field_end
            position = field_end

    def read(self, start: int, end: int) -> bytes:
        self.kept_bytes += end - start
        if self.kept_bytes > MAX_STRUCTURE_BYTES:
            raise LimitError.structure()
        self.file.seek(start)
        return self.file.read(end - start)


def _read_varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while position < len(data):
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
    raise TruncatedError if len(data) < _LONGEST_HEADER else MalformedError


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
