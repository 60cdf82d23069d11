"""How many jobs this machine bears. In a container, its limits count and not the host's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Keras ResNet50 and VGG16, the hungriest recipes that are measured, stay below it (docs/performance.md).
JOB_BYTES = 4 * 10**9


def default_jobs(root: Path = Path("/")) -> int:
    return max(1, min(usable_cores(root), usable_bytes(root) // JOB_BYTES))


def usable_cores(root: Path = Path("/")) -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups(root):
        limit = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu/cpu.cfs_quota_us"),
            *_numbers(group / "cpu/cpu.cfs_period_us"),
        ]
        counts += [math.ceil(limit[0] / limit[1])] if len(limit) == 2 else []
    return min(counts)


def usable_bytes(root: Path = Path("/")) -> int:
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, IndexError):
        sizes = [int((root / "proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) * 1024]
    for group in _control_groups(root):
        sizes += _numbers(group / "memory.max") + _numbers(group / "memory/memory.limit_in_bytes")
    return min(sizes)


def _control_groups(root: Path) -> Iterator[Path]:
    """This process's own group and those above it, each of which can set a limit."""
    yield (folder := root / "sys/fs/cgroup")
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            for part in line[3:].split("/") if line.startswith("0::") else ():
                yield (folder := folder / part)


def _numbers(path: Path) -> list[int]:
    """No limit is written as `max` or -1."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdecimal()]
    except OSError:
        return []
