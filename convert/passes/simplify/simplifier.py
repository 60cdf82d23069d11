"""onnxsim, on probation: whatever goes wrong, the graph that came in is kept, and a note says why."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import IO

from convert.errors import ConversionError
from convert.graph.store import StoredModel, adopt_model, named_by_content
from convert.graph.walk import all_nodes
from convert.passes.postconditions import PassResult, violated_postcondition, without_inferred_shapes
from convert.passes.simplify import worker
from convert.passes.simplify.hidden_weights import hide, restore
from convert.passes.simplify.linear_layers import with_gemms
from convert.passes.simplify.masked_fills import with_masked_fills
from convert.system.processes import Command, TimeLimitError, finish, started

_FREE_GROWTH = 32 << 10
_GROWTH_SHARE = 0.1
_SHAPE_BYTES = 1 << 10
_LONGEST_WAIT = 2_000_000  # seconds; poll() counts milliseconds in 32 bits


class Simplifier(ExitStack):
    """onnxsim's worker. Warmed up, it does its imports on another core while the source loads."""

    def __init__(self, folder: Path, graphs: int = 1) -> None:
        """One worker serves that many graphs, and then gives its memory back."""
        super().__init__()
        self.folder, self._graphs_left = folder, graphs
        self._worker: tuple[subprocess.Popen[bytes], IO[bytes]] | None = None

    def warm_up(self) -> None:
        if self._worker:
            return
        log, pipe = self.enter_context(tempfile.TemporaryFile()), subprocess.PIPE  # noqa: SIM115
        command: Command = [sys.executable, "-P", worker.__file__, self.folder]
        self._worker = (
            self.enter_context(started(command, stdin=pipe, stdout=pipe, stderr=log, bufsize=0)),
            log,
        )
        self.callback(setattr, self, "_worker", None)

    def run(self, model: Path, result: Path, largest_folded_kb: int, seconds: float) -> None:
        self.warm_up()
        assert self._worker
        (process, log), self._graphs_left = self._worker, self._graphs_left - 1
        assert process.stdin and process.stdout
        paths = [str(path.relative_to(self.folder)) for path in (model, result)]
        with ExitStack() as ending:
            ending.callback(self.close)
            with suppress(BrokenPipeError):  # it has died, and its log says why
                process.stdin.write(json.dumps([*paths, largest_folded_kb]).encode() + b"\n")
            if not wait([process.stdout.fileno()], min(seconds, _LONGEST_WAIT) or None):
                raise TimeLimitError(f"it did not finish in {seconds:g} s")
            if process.stdout.read(1) and self._graphs_left > 0:
                ending.pop_all()
            else:
                process.stdin.close()
                finish(process, log, seconds=seconds)


def simplify(
    model: StoredModel,
    changed_results: Callable[[StoredModel], str | None],
    seconds: float,
    simplifier: Simplifier,
) -> PassResult:
    """`changed_results` says how a candidate's outputs differ from the model's, if they do."""
    try:
        result = _run_onnxsim(simplifier, model, seconds, max(_FREE_GROWTH, model.size // 100))
        if _blow_up(model, result):  # many constants, each below that size
            result = _run_onnxsim(simplifier, model, seconds, _SHAPE_BYTES)
        problem = violated_postcondition(model, result) or _blow_up(model, result) or changed_results(result)
    except ConversionError as error:
        problem = error.cause
    if problem:
        return PassResult(
            model,
            notes=[f"The graph is not simplified, because onnxsim failed: {problem.rstrip('.')}."],
        )
    before, after = (sum(1 for _ in all_nodes(side.proto.graph)) for side in (model, result))
    return PassResult(result, [f"{before:,} → {after:,} nodes"])


def _run_onnxsim(
    simplifier: Simplifier, model: StoredModel, seconds: float, largest_folded: int
) -> StoredModel:
    lean, hidden = hide(with_gemms(with_masked_fills(model)))
    with tempfile.TemporaryDirectory(dir=model.folder) as folder:
        path = Path(folder, "simplified.onnx")
        simplifier.run(lean.save(), path, largest_folded >> 10, seconds)
        result = named_by_content(adopt_model(path, model.folder))
    restore(result, hidden)
    # onnxsim adds a log of its work, which does not belong in the file.
    del result.proto.metadata_props[:]
    result.proto.metadata_props.extend(model.proto.metadata_props)
    return without_inferred_shapes(result, model)


def _blow_up(before: StoredModel, after: StoredModel) -> str | None:
    if after.size > before.size * (1 + _GROWTH_SHARE) + _FREE_GROWTH:
        return f"it grew the model from {before.size:,} to {after.size:,} bytes"
    return None
