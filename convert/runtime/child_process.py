"""Hands a job to the child process, and reads what came of it: a result, an error, a crash or a hang."""

import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convert.errors import BadInputError, ConversionError, brief
from convert.runtime.placement_log import SeenPlacement, read_placement
from convert.system.arrays import Arrays, load_arrays, save_arrays
from convert.system.processes import TimeLimitError, finish, scratch_folder, started

# Gets the job's phase and the seconds so far.
PhaseWatch = Callable[[str, float], None]

_LAUNCHER = Path(__file__).with_name("child") / "launch.py"
# These override any option, and would have the provider load another model's compiled program.
_CACHE_VARIABLE = re.compile("ORT_MIGRAPHX_(MODEL_CACHE_PATH|CACHE_DIR|(SAVE|LOAD)_COMPILE)")
# The exception often says only that a call failed. These lines of the log say why.
_REASONS_IN_LOG = (
    re.compile(r"(?:with error|Error): (\S+: cannot open shared object file)"),
    re.compile(r"Failed to load library .* with error: (.*)"),
    re.compile(r"migraphx_\w+: Error: (?:\S+:\d+: )?(.*)"),
    re.compile(r"(Memory access fault .*|rocBLAS error: .*|MIOpen Error: .*)"),
)


@dataclass(frozen=True)
class ChildResult:
    facts: dict[str, Any]
    outputs: list[Arrays]
    placement: SeenPlacement | None
    error: str | None
    timed_out: bool = False


def find_interpreter(runtime: str | None) -> str:
    """Also takes the folder of a virtual environment."""
    if not runtime:
        return sys.executable
    path = Path(runtime).expanduser()
    if found := shutil.which(path / "bin/python" if path.is_dir() else path if "/" in runtime else runtime):
        return str(Path(found).absolute())
    raise BadInputError(f"--runtime {runtime} is not a program.", "Give the path of a Python interpreter.")


def ask_child(
    python: str,
    request: Mapping[str, Any],
    feeds: Sequence[Mapping[str, np.ndarray]] = (),
    *,
    seconds: float | None,
    watch: PhaseWatch | None = None,
) -> ChildResult:
    log_id = secrets.token_hex(8)
    with scratch_folder() as folder, (folder / "log").open("w+b") as log:
        (folder / "request.json").write_text(json.dumps({**request, "feeds": len(feeds), "log_id": log_id}))
        for index, feed in enumerate(feeds):
            save_arrays(folder / f"in-{index}.npz", feed)

        def report(spent: float) -> None:
            if watch:
                watch(_facts(folder).get("phase", "importing"), spent)

        ending, environment = (
            None,
            {name: it for name, it in os.environ.items() if not _CACHE_VARIABLE.match(name)},
        )
        with started([python, _LAUNCHER, folder], stdout=log, stderr=log, env=environment) as process:
            try:
                finish(process, log, seconds=seconds, watch=report)
            except ConversionError as error:
                ending = error
        facts, timed_out = _facts(folder), isinstance(ending, TimeLimitError)
        if not facts and not timed_out and process.returncode >= 0:
            raise BadInputError(
                f"--runtime {python} is not a Python interpreter, or is older than 3.8.",
                "Give the path of one.",
            )
        text = re.sub(r"\x1b\[[0-9;]*m", "", (folder / "log").read_text(errors="replace"))
        outputs = [
            dict(zip(names, load_arrays(folder / f"out-{index}.npz").values(), strict=True))
            for index, names in enumerate(facts.get("names", []))
        ]
    why = None if facts.get("phase") == "done" else _why(facts, ending, text)
    return ChildResult(facts, outputs, read_placement(text, log_id), why, timed_out)


def without_paths(message: str) -> str:
    """One of ONNX Runtime's messages, without the places in its source."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : |Load model from .*? failed:", "", message)
    place = r"\S+\.(?:cc|h):\d+ (?:[^(\n:]*(?:::[^(\n:]+)+\([^)]*\)(?: const)? )?"
    return brief(Exception(re.sub(place, "", text)))


def _facts(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / "result.json").read_text())
    except FileNotFoundError:
        return {}


def _why(facts: dict[str, Any], ending: ConversionError | None, log: str) -> str:
    said = facts.get("error", "")
    reason = next(
        (found[1] for pattern in _REASONS_IN_LOG if (found := pattern.search(said + "\n" + log))), ""
    )
    if said:
        return without_paths(reason or said)
    ended = f"{ending.cause if ending else 'it ended'} while {facts.get('phase', 'importing')}"
    return f"{ended}: {without_paths(reason)}" if reason else ended
