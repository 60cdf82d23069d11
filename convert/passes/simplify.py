"""onnxsim, on probation: whatever goes wrong, the graph that came in is kept, and a note says why."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from convert.errors import ConversionError
from convert.graph.store import StoredModel, adopt_model
from convert.graph.walk import all_nodes
from convert.passes import simplify_worker
from convert.passes.runner import PassResult, broken_promise, without_inferred_shapes
from convert.processes import run_worker

_FREE_GROWTH = 32 << 10
_GROWTH_SHARE = 0.1
_SHAPE_BYTES = 1 << 10


def simplify(
    model: StoredModel, changed_results: Callable[[StoredModel], str | None], seconds: float
) -> PassResult:
    """`changed_results` says how a candidate's outputs differ from the model's, if they do."""
    try:
        result = _run_onnxsim(model, seconds, max(_FREE_GROWTH, model.size // 100))
        if _blow_up(model, result):  # many constants, each below that size
            result = _run_onnxsim(model, seconds, _SHAPE_BYTES)
        problem = broken_promise(model, result) or _blow_up(model, result) or changed_results(result)
    except ConversionError as error:
        problem = error.cause
    if problem:
        return PassResult(
            model,
            notes=[f"The graph is not simplified, because onnxsim was given up: {problem.rstrip('.')}."],
        )
    before, after = (sum(1 for _ in all_nodes(side.proto.graph)) for side in (model, result))
    return PassResult(result, [f"{before:,} → {after:,} nodes"])


def _run_onnxsim(model: StoredModel, seconds: float, largest_folded: int) -> StoredModel:
    with tempfile.TemporaryDirectory(dir=model.folder) as folder:
        path = Path(folder, "simplified.onnx")
        command = [
            sys.executable,
            "-P",
            simplify_worker.__file__,
            str(model.save()),
            str(path),
            str(largest_folded >> 10),
        ]
        run_worker(command, seconds=seconds)
        result = adopt_model(path, model.folder)
    # onnxsim adds a log of its work, which does not belong in the file.
    del result.proto.metadata_props[:]
    result.proto.metadata_props.extend(model.proto.metadata_props)
    return without_inferred_shapes(result, model)


def _blow_up(before: StoredModel, after: StoredModel) -> str | None:
    if after.size > before.size * (1 + _GROWTH_SHARE) + _FREE_GROWTH:
        return f"it grew the model from {before.size:,} to {after.size:,} bytes"
    return None
