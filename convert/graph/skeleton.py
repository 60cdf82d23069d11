"""Read an ONNX file's structure without its weights, and refuse what is not a usable model."""

import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from convert.errors import BadInputError
from convert.graph.external import data_locations, missing_external_data
from convert.graph.formats import HEAD_BYTES, recognise
from convert.graph.functions import RecursiveFunctionError, check_expansion
from convert.graph.limits import MAX_NESTING, MAX_NODES, LimitError
from convert.graph.walk import subgraphs
from convert.graph.wire import MalformedError, TruncatedError, check_nesting, read_without_weights

_PROTOBUF_MAX_BYTES = 2**31 - 1
_IR_VERSION_TAG = b"\x08"  # every writer puts this field first
_FETCH_AGAIN = "Copy, download or export it again."


@dataclass(frozen=True)
class Skeleton:
    """A model whose large tensors keep their names, types and shapes, but have no data."""

    model: onnx.ModelProto
    missing_data: list[str]  # external-data files that are absent or too short


def read_skeleton(path: str | Path) -> Skeleton:
    """Raises BadInputError, with the cause and the fix, for anything but a readable ONNX model."""
    path = Path(path)
    try:
        model = _read_model(path)
        _check_limits(model)
        with suppress(RecursiveFunctionError):  # no runtime loads it, which the audit and the load both say
            if model.functions:
                check_expansion(model)
    except LimitError as error:
        raise past_limit(path, error) from None
    except FileNotFoundError:
        link = " It is a link to a file that is gone." if path.is_symlink() else ""
        raise BadInputError(f"{path} does not exist.{link}", "Check the path.") from None
    except (OSError, ValueError) as error:  # ValueError: a NUL in the path
        reason = getattr(error, "strerror", None) or error
        raise BadInputError(
            f"{path} cannot be read: {reason}.", "Check the path and its permissions."
        ) from None
    return Skeleton(model, missing_external_data(model, path))


def files_of(path: Path) -> list[Path]:
    """A model's file, and those of its data files that are there."""
    return [path, *filter(Path.is_file, data_locations(read_skeleton(path).model, path))]


def past_limit(path: str | Path, error: LimitError) -> BadInputError:
    return BadInputError(f"{path} {error}, which is past the limit.", "Export it in smaller parts.")


def _read_model(path: Path) -> onnx.ModelProto:
    size = _file_size(path)
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        if known := recognise(head):
            raise BadInputError(f"{path} is {known[0]}, not an ONNX model.", known[1])
        if not head.startswith(_IR_VERSION_TAG):
            raise _not_onnx(path)
        if size > _PROTOBUF_MAX_BYTES:
            raise BadInputError(
                f"{path} is a single file of over 2 GB, which no ONNX runtime can load.",
                "Save it with its weights as external data.",
            )
        try:
            model = onnx.ModelProto.FromString(read_without_weights(file, size))
        except TruncatedError:
            raise BadInputError(f"{path} is truncated: it ends after {size:,} bytes.", _FETCH_AGAIN) from None
        except (MalformedError, DecodeError):
            check_nesting(file, size)
            raise BadInputError(f"{path} is damaged, or is not an ONNX model.", _FETCH_AGAIN) from None
    if not model.HasField("graph"):
        raise BadInputError(f"{path} holds no graph: it is truncated, or is not an ONNX model.", _FETCH_AGAIN)
    if not model.opset_import:
        raise BadInputError(f"{path} names no opset: it is truncated, or older than ONNX 1.0.", _FETCH_AGAIN)
    return model


def _file_size(path: Path) -> int:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        inside = min(path.glob("*.onnx"), default=None)
        fix = f"Give the .onnx file itself, such as {inside}." if inside else "Give an .onnx file."
        raise BadInputError(f"{path} is a folder, not an ONNX file.", fix)
    if not stat.S_ISREG(status.st_mode):
        raise BadInputError(f"{path} is a pipe or a device, not a file.", "Save the model to a file first.")
    if status.st_size == 0:
        raise BadInputError(f"{path} is empty.", _FETCH_AGAIN)
    return status.st_size


def _not_onnx(path: Path) -> BadInputError:
    if path.suffix == ".pb":
        return BadInputError(
            f"{path} is not an ONNX model.", "If it is a TensorFlow graph, export it to ONNX."
        )
    if path.name.endswith((".onnx.data", ".onnx_data")):
        return BadInputError(
            f"{path} holds a model's weights, not its graph.", "Give the .onnx file beside it."
        )
    return BadInputError(f"{path} is not an ONNX model.", "Give an .onnx file.")


def _check_limits(model: onnx.ModelProto) -> None:
    level = [model.graph.node, *(function.node for function in model.functions)]
    count = 0
    for _ in range(MAX_NESTING + 1):
        count += sum(map(len, level))
        if count > MAX_NODES:
            raise LimitError.nodes()
        level = [
            graph.node for nodes in level for node in nodes if node.attribute for graph in subgraphs(node)
        ]
        if not level:
            return
    raise LimitError.nesting()
