"""The state of one conversion: its settings, its scratch folder, and what its stages have done."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from convert.graph.store import StoredModel
from convert.passes.runner import PassResult
from convert.pipeline.auditing import AuditResult, audit_model
from convert.recipe.types import Recipe
from convert.targets.registry import Target


@dataclass
class Stage:
    """`seconds` is None while the stage runs."""

    name: str
    seconds: float | None = None
    changes: list[str] = field(default_factory=list)


Progress = Callable[[Stage], None]


@dataclass
class Run:
    recipe: Recipe
    target: Target
    scratch: Path
    progress: Progress | None
    stages: list[Stage] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The model after each stage that may have changed its results.
    history: list[tuple[str, StoredModel]] = field(default_factory=list)

    @contextmanager
    def stage(self, name: str) -> Iterator[list[str]]:
        """Times a stage and reports it; the stage adds its changes to the list."""
        stage, start = Stage(name), time.perf_counter()
        self._report(stage)
        yield stage.changes
        stage.seconds = round(time.perf_counter() - start, 2)
        self.stages.append(stage)
        self._report(stage)

    def audit(self, file: Path) -> AuditResult:
        recipe = self.recipe
        return audit_model(
            file,
            target=self.target.name,
            allow_cpu=recipe.allow_cpu,
            allow_warnings=recipe.allow_warnings,
            rewritten=recipe.rewrite,
        )

    def record(self, stage: str, result: PassResult) -> StoredModel:
        self.notes += result.notes
        self.history.append((stage, result.model))
        return result.model

    def _report(self, stage: Stage) -> None:
        if self.progress:
            self.progress(stage)
