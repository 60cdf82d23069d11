"""Writing a finished model, and checking that a model is valid."""

from pathlib import Path

import onnx

from convert.errors import brief
from convert.graph.store import StoredModel, external_bytes, is_external, move_inline, move_to_file
from convert.graph.walk import all_tensors

SINGLE_FILE_LIMIT = 2**31 - 2**20  # protobuf's limit, less room for the fields' own headers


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


def why_invalid(model: StoredModel) -> str | None:
    try:
        onnx.checker.check_model(model.save(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return brief(error)
    return None
