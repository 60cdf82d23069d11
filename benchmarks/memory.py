"""The wall time of a command, and its peak memory summed over all of its processes. Linux only."""

import contextlib
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

# As convert does for itself, so that the baselines upload nothing and pay nothing for it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def cost_of(command: list[str | Path]) -> Cost:
    """Resident memory, mapped files included, sampled fifty times a second."""
    peak, start = 0, time.perf_counter()
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        while process.poll() is None:
            peak = max(peak, _resident(process.pid))
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"{command} exited with {process.returncode}:\n{log.read().decode()}")
    return Cost(time.perf_counter() - start, peak)


def peak_bytes(command: list[str | Path]) -> int:
    return cost_of(command).peak_bytes


def _resident(pid: int) -> int:
    with contextlib.suppress(OSError, IndexError):  # it has just ended
        own = int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) * 1024
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return own + sum(_resident(int(child)) for each in lists for child in each.read_text().split())
    return 0
