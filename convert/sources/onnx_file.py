"""A user's ONNX file, with the harmless oddities of other tools put right."""

import contextlib
from pathlib import Path

from convert.errors import BadInputError
from convert.graph.editable import from_editable, to_editable
from convert.graph.ir_version import oldest_ir_version
from convert.graph.store import StoredModel, load_model
from convert.graph.walk import fed_inputs, is_sorted
from convert.runtime.cpu import Cpu, RunError

# In the model's own metadata, so the mark survives when the file leaves its bundle.
RANDOM_WEIGHTS_KEY = "convert.random_weights"


def open_onnx(path: Path, scratch: Path, cpu: Cpu) -> tuple[StoredModel, list[str]]:
    """Also returns notes on it."""
    model, notes = load_model(path, scratch), []
    graph = model.proto.graph
    if not (fed := fed_inputs(graph)):
        raise BadInputError(
            f"{path} has no inputs, so there is nothing to check.", "Export it with its inputs."
        )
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


def check_file_loads(model: StoredModel, path: Path, cpu: Cpu) -> None:
    try:
        cpu.check_loads(model)
    except RunError as error:
        raise BadInputError(f"{path}: {error.cause}", "convert audit may say more about the file.") from error


def has_random_weights(model: StoredModel) -> bool:
    return any(entry.key == RANDOM_WEIGHTS_KEY for entry in model.proto.metadata_props)
