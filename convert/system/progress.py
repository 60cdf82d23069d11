"""The stages of a command, as they start, wait and end."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace


@dataclass
class StageRecord:
    """`seconds` is None while the stage runs. For one that is `cached`, it is the time that it once took."""

    name: str
    seconds: float | None = None
    changes: list[str] = field(default_factory=list)
    cached: bool = False


Progress = Callable[[StageRecord], None]


@dataclass
class Timeline:
    progress: Progress | None = None
    stages: list[StageRecord] = field(default_factory=list)
    _running: str = ""

    @contextmanager
    def stage(self, name: str) -> Iterator[list[str]]:
        """Times a stage and reports it; the stage adds its changes to the list."""
        stage, start, self._running = StageRecord(name), time.perf_counter(), name
        self._report(stage)
        yield stage.changes
        stage.seconds = round(time.perf_counter() - start, 2)
        self._add(stage)

    def add_cached(self, stages: Iterable[StageRecord]) -> None:
        for stage in stages:
            self._add(replace(stage, cached=True))

    def _add(self, stage: StageRecord) -> None:
        self.stages.append(stage)
        self._report(stage)

    def waiting(self, text: str) -> None:
        """Says what the running stage is waiting for."""
        self._report(StageRecord(self._running, changes=[text]))

    def _report(self, stage: StageRecord) -> None:
        if self.progress:
            self.progress(stage)
