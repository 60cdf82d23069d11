"""The peak memory of a command, summed over all of its processes. Linux only."""

import contextlib
import subprocess
import time
from pathlib import Path


def peak_bytes(command: list[str | Path]) -> int:
    """Resident memory, mapped files included, sampled fifty times a second."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, _resident(process.pid))
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak


def _resident(pid: int) -> int:
    with contextlib.suppress(OSError, IndexError):  # it has just ended
        own = int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) * 1024
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return own + sum(_resident(int(child)) for each in lists for child in each.read_text().split())
    return 0
