"""Writing a finished model, and checking that a model is valid."""

import itertools
from pathlib import Path

import numpy as np
import onnx

from convert.errors import brief
from convert.graph.store import StoredModel, external_bytes, is_external, move_inline, move_to_file
from convert.graph.walk import all_tensors

SINGLE_FILE_LIMIT = 2**31 - 2**20  # protobuf's limit, less room for the fields' own headers
_COMPARED_AT_ONCE = 1 << 20


def write_model(model: StoredModel, path: Path, *, single_file_limit: int = SINGLE_FILE_LIMIT) -> None:
    """Write one file or, past protobuf's limit, that file and `NAME.data` beside it."""
    proto = model.copy().proto
    external = [tensor for tensor in all_tensors(proto) if is_external(tensor)]
    if model.size < single_file_limit:
        for tensor in external:
            move_inline(tensor, model.folder)
    else:
        with path.with_name(f"{path.name}.data").open("wb") as file:
            for tensor in external:
                move_to_file(tensor, external_bytes(tensor, model.folder), file)
    path.write_bytes(proto.SerializeToString(deterministic=True))


def holds_model(path: Path, model: StoredModel) -> bool:
    """Whether a written file, read back, has this graph and these weights, byte for byte."""
    written, stored = onnx.load(path, load_external_data=False), model.copy().proto
    for theirs, ours in zip(all_tensors(written), all_tensors(stored), strict=False):
        if is_external(ours):
            data = (
                external_bytes(theirs, path.parent)
                if is_external(theirs)
                else np.frombuffer(theirs.raw_data, np.uint8)
            )
            if not _same_bytes(data, external_bytes(ours, model.folder)):
                return False
            for tensor, field in itertools.product(
                (theirs, ours), ("raw_data", "external_data", "data_location")
            ):
                tensor.ClearField(field)
    return written.SerializeToString(deterministic=True) == stored.SerializeToString(deterministic=True)


def _same_bytes(first: np.ndarray, second: np.ndarray) -> bool:
    pieces = (slice(at, at + _COMPARED_AT_ONCE) for at in range(0, len(first), _COMPARED_AT_ONCE))
    return len(first) == len(second) and all(np.array_equal(first[piece], second[piece]) for piece in pieces)


def why_invalid(model: StoredModel) -> str | None:
    try:
        onnx.checker.check_model(model.save(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return brief(error)
    return None
