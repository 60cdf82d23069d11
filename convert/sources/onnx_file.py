"""A user's ONNX file, with the harmless oddities of other tools put right."""

import contextlib
from pathlib import Path

from convert.errors import BadInputError
from convert.graph.editable import from_editable, to_editable
from convert.graph.functions import RecursiveFunctionError, check_expansion
from convert.graph.ir_version import oldest_ir_version
from convert.graph.stamp import unstamped
from convert.graph.store import StoredModel, load_model
from convert.graph.walk import fed_inputs, is_sorted
from convert.runtime.cpu import Cpu, RunError
from convert.runtime.evaluate import check_loads

# In the model's own metadata, so the mark survives when the file leaves its bundle.
RANDOM_WEIGHTS_KEY = "convert.random_weights"


def open_onnx(path: Path, scratch: Path, cpu: Cpu) -> tuple[StoredModel, list[str]]:
    """Also returns notes on it."""
    model, notes = unstamped(load_model(path, scratch)), []
    graph = model.proto.graph
    if not (fed := fed_inputs(graph)):
        raise BadInputError(
            f"{path} has no inputs, so there is nothing to check.", "Export it with its inputs."
        )
    _check_supported(model, path)
    if stored := len(graph.input) - len(fed):
        notes.append(f"{path.name} lists {stored:,} weights as inputs; they are treated as constants.")
        del graph.input[:]
        graph.input.extend(fed)
    # The onnx package stamps its own IR version, which is often newer than any runtime's.
    model.proto.ir_version = oldest_ir_version(model.proto)
    if not is_sorted(graph):
        with contextlib.suppress(ValueError):  # a cycle, which the runtime names below
            model = from_editable(to_editable(model), scratch)
    check_file_loads(model, path, cpu)
    return model, notes


def _check_supported(model: StoredModel, path: Path) -> None:
    try:
        check_expansion(model.proto)
    except RecursiveFunctionError as error:  # some releases of the runtime crash on it
        raise BadInputError(
            f"The function {error} in {path} calls itself.", "No runtime can load it."
        ) from None
    for value in model.proto.graph.output:
        if "map_type" in (
            value.type.WhichOneof("value"),
            value.type.sequence_type.elem_type.WhichOneof("value"),
        ):
            raise BadInputError(
                f"The output {value.name!r} of {path} is a map, which no AMD provider computes.",
                "Make it a tensor. For skl2onnx, that is: options={'zipmap': False}",
            )


def check_file_loads(model: StoredModel, path: Path, cpu: Cpu) -> None:
    try:
        check_loads(model, cpu)
    except RunError as error:
        raise BadInputError(f"{path}: {error.cause}", "convert audit may say more about the file.") from error


def has_random_weights(model: StoredModel) -> bool:
    return any(entry.key == RANDOM_WEIGHTS_KEY for entry in model.proto.metadata_props)
