"""Scratch folders and worker processes that do not outlive this process, however it ends."""

import ctypes
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from convert.errors import ConversionError

_PR_SET_PDEATHSIG = 1
# Standard input closes when the parent ends, by SIGKILL too.
_JANITOR = "import shutil, sys; sys.stdin.buffer.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def scratch_folder(parent: Path | None = None, prefix: str = "convert-") -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
    command = [sys.executable, "-I", "-S", "-c", _JANITOR, str(folder)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
    ) as janitor:
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            janitor.kill()


def run_worker(command: Sequence[str | Path], *, seconds: float | None = None) -> None:
    """Run a program to its end. Raises ConversionError with its last words when it fails or hangs."""
    parent = os.getpid()
    prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

    def die_with_parent() -> None:
        assert prctl is not None
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)

    try:
        run = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=seconds,
            preexec_fn=die_with_parent if prctl else None,
        )
    except subprocess.TimeoutExpired as error:
        raise ConversionError(f"it did not finish in {seconds:g} s") from error
    if run.stdout:
        logging.getLogger("convert").info("%s", run.stdout.rstrip())
    if run.returncode < 0:
        raise ConversionError(f"it died of {signal.Signals(-run.returncode).name}")
    if run.returncode:
        raise ConversionError(
            (run.stdout.strip().splitlines() or [f"it exited with {run.returncode}"])[-1][:300]
        )
