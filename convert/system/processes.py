"""Scratch folders and worker processes that do not outlive this process, however it ends."""

import ctypes
import gc
import logging
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from convert.errors import ConversionError

Command = Sequence[str | Path]

_BARE_PYTHON = (sys.executable, "-I", "-S", "-c")
# Standard input closes when the parent ends, by SIGKILL too.
_JANITOR = "import shutil, sys; sys.stdin.buffer.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"
# prctl(PR_SET_PDEATHSIG, SIGKILL) survives exec. As a preexec_fn it would need a fork of this large process.
_DIE_WITH_PARENT = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); "
    "os.getppid() == int(sys.argv[1]) and os.execvp(sys.argv[2], sys.argv[2:])"
)
_PR_SET_PDEATHSIG = 1
_MALLOC_SIZES = {-1: 256 << 20, -2: 64 << 20, -3: 32 << 20}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD
_WATCH_SECONDS = 1.0


class TimeLimitError(ConversionError):
    """A worker was stopped."""


def tune_process() -> None:
    """For a process that is convert's own, and not a caller's."""
    # Importing a framework makes a million objects that all stay, and each 700 would start a collection.
    gc.set_threshold(200_000, 20, 20)
    # PyTorch's large tensors in huge pages: faulting them in 4 kB at a time costs as much as computing them.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    # For the same reason, glibc keeps what one run of a model has freed for the next.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for parameter, size in _MALLOC_SIZES.items():
            mallopt(parameter, size)


def die_with_parent(parent: int) -> None:
    """For a forked child."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


@contextmanager
def scratch_folder(parent: Path | None = None, prefix: str = "convert-") -> Iterator[Path]:
    folder = Path(parent or tempfile.gettempdir(), prefix + secrets.token_hex(8)).absolute()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [*_BARE_PYTHON, _JANITOR, folder],
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        start_new_session=True,
    ) as janitor:
        try:
            folder.mkdir(mode=0o700)  # only now, so that it never exists without its janitor
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            janitor.kill()


@contextmanager
def started(command: Command, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """A program that ends, with all that it has started, at the end of the block or of the calling thread."""
    if sys.platform == "linux":
        command = [*_BARE_PYTHON, _DIE_WITH_PARENT, str(os.getpid()), *command]
    options.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(command, process_group=0, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def run_worker(command: Command, *, seconds: float | None = None) -> None:
    """Run a program to its end. Raises ConversionError with its last words when it fails or hangs."""
    with tempfile.TemporaryFile() as log, started(command, stdout=log, stderr=log) as process:
        finish(process, log, seconds=seconds)


def finish(
    process: subprocess.Popen[bytes],
    log: IO[bytes],
    *,
    seconds: float | None = None,
    watch: Callable[[float], None] | None = None,
) -> None:
    """Wait for a worker that writes to `log`. `watch` gets the time so far, about once a second."""
    start = time.monotonic()
    while process.poll() is None:
        spent = time.monotonic() - start
        if seconds and spent >= seconds:
            raise TimeLimitError(f"it did not finish in {seconds:g} s")
        if watch and spent >= _WATCH_SECONDS:
            watch(spent)
        with suppress(subprocess.TimeoutExpired):
            process.wait(min(_WATCH_SECONDS, seconds - spent) if seconds else _WATCH_SECONDS)
    log.seek(0)
    if output := log.read().decode(errors="replace").strip():
        logging.getLogger("convert").info("%s", output)
    if process.returncode:
        raise ConversionError(how_it_ended(process.returncode, output))


def how_it_ended(code: int, output: str = "") -> str:
    if code < 0:
        return f"it died of {signal.Signals(-code).name}"
    return (output.splitlines() or [f"it exited with {code}"])[-1][:300]


def leave_at_once(codes: list[int]) -> None:
    """For `atexit`. With PyTorch loaded, taking the interpreter apart would take a second."""
    gc.freeze()  # a collection at exit would go through every module
    if codes and "torch" in sys.modules:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        os._exit(codes[0])
