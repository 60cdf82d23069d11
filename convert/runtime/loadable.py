"""A file for the CPU provider, which cannot load BF16."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from convert.graph.precision import halves_held
from convert.graph.skeleton import read_skeleton
from convert.graph.store import load_model
from convert.precision import BF16
from convert.runtime.cpu import OWN_CPU, Cpu
from convert.system.processes import scratch_folder


@contextmanager
def loadable(file: Path, cpu: Cpu = OWN_CPU) -> Iterator[Path]:
    """The file itself, or its emulation."""
    if BF16 not in halves_held(read_skeleton(file).model):
        yield file
        return
    from convert.runtime.evaluate import runnable  # the graph editor is slow to import

    with scratch_folder() as scratch:
        yield runnable(load_model(file, scratch), cpu).save()
