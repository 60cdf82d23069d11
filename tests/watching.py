"""Watching folders and processes from outside."""

import os
import select
import time
from pathlib import Path


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def processes_naming(text, where="cmdline"):
    found = {}
    for path in Path("/proc").glob(f"[0-9]*/{where}"):
        try:
            if text in (line := path.read_text(errors="replace")):
                found[int(path.parent.name)] = line
        except OSError:
            continue
    return found


def read_until(screen, *texts):
    """From a pseudo-terminal."""
    shown = b""
    while not all(text.encode() in shown for text in texts):
        assert select.select([screen], [], [], 60)[0], shown
        shown += os.read(screen, 1 << 16)
