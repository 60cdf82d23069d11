"""Hands a job to the child process, and reads what came of it: a result, an error, a crash or a hang."""

import itertools
import json
import os
import re
import secrets
import select
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE, Popen
from typing import IO, Any

from convert.errors import BadInputError, ConversionError, brief
from convert.runtime.placement_log import SeenPlacement, read_placement
from convert.system.arrays import Arrays, Feed, load_arrays, save_arrays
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
    feeds: Sequence[Feed] = (),
    *,
    seconds: float | None,
    watch: PhaseWatch | None = None,
) -> ChildResult:
    with scratch_folder() as folder, (folder / "log").open("w+b") as log:
        child = _Child(python, folder, log, seconds, watch)
        child.put(feeds)
        with child.started({**request, "feeds": len(feeds)}, stdout=log) as process:
            return child.ended(process)


@contextmanager
def streaming_child(
    python: str, request: Mapping[str, Any], *, seconds: float, watch: PhaseWatch
) -> Iterator[Callable[[Sequence[Arrays]], ChildResult]]:
    """For any number of calls on one session. Each has the time limit; the first gives the placement."""
    with scratch_folder() as folder, (folder / "log").open("a+b") as log:
        child, calls = _Child(python, folder, log, seconds, watch), itertools.count()
        with child.started({**request, "stream": True}, stdin=PIPE, stdout=PIPE, bufsize=0) as process:

            def ask(feeds: Sequence[Arrays]) -> ChildResult:
                assert process.stdin and process.stdout
                child.put(feeds)
                with suppress(BrokenPipeError):
                    process.stdin.write(b"%d\n" % len(feeds))
                said, start = b"", time.monotonic()
                while child.log_id.encode() not in said:
                    if (spent := time.monotonic() - start) >= seconds:
                        return child.result(
                            TimeLimitError(f"it did not finish in {seconds:g} s"), is_done=False
                        )
                    if not select.select([process.stdout], [], [], 1)[0]:
                        child.report(spent)
                    elif more := process.stdout.read(1 << 16):
                        said = said[-len(child.log_id) :] + more
                    else:
                        return child.ended(process)
                return child.result(None, is_done=True, with_log=not next(calls))

            yield ask


@dataclass(frozen=True)
class _Child:
    python: str
    folder: Path
    log: IO[bytes]
    seconds: float | None
    watch: PhaseWatch | None
    log_id: str = field(default_factory=lambda: secrets.token_hex(8))

    def put(self, feeds: Sequence[Feed]) -> None:
        for index, feed in enumerate(feeds):
            save_arrays(self.folder / f"in-{index}.npz", feed)

    def started(self, request: Mapping[str, Any], **options: Any) -> AbstractContextManager[Popen[bytes]]:
        (self.folder / "request.json").write_text(json.dumps({**request, "log_id": self.log_id}))
        environment = {name: it for name, it in os.environ.items() if not _CACHE_VARIABLE.match(name)}
        return started([self.python, _LAUNCHER, self.folder], stderr=self.log, env=environment, **options)

    def report(self, spent: float) -> None:
        if self.watch:
            self.watch(_facts(self.folder).get("phase", "importing"), spent)

    def ended(self, process: Popen[bytes]) -> ChildResult:
        ending = None
        try:
            finish(process, self.log, seconds=self.seconds, watch=self.report)
        except ConversionError as error:
            ending = error
        if (
            not (facts := _facts(self.folder))
            and not isinstance(ending, TimeLimitError)
            and process.returncode >= 0
        ):
            raise BadInputError(
                f"--runtime {self.python} is not a Python interpreter, or is older than 3.8.",
                "Give the path of one.",
            )
        return self.result(ending, is_done=facts.get("phase") == "done")

    def result(self, ending: ConversionError | None, *, is_done: bool, with_log: bool = True) -> ChildResult:
        facts, text = (
            _facts(self.folder),
            (self.folder / "log").read_text(errors="replace") if with_log else "",
        )
        text = re.sub(r"\x1b\[[0-9;]*m", "", text)
        outputs = [
            dict(zip(names, load_arrays(self.folder / f"out-{index}.npz").values(), strict=True))
            for index, names in enumerate(facts.get("names", []) if is_done else [])
        ]
        why = None if is_done else _why(facts, ending, text)
        return ChildResult(
            facts, outputs, read_placement(text, self.log_id), why, isinstance(ending, TimeLimitError)
        )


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
