"""The state of one conversion: its settings, its scratch folder, and what its stages have done."""

import dataclasses
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from convert.checks.audit import audit_model, judged
from convert.checks.values import value_warnings
from convert.graph.store import StoredModel
from convert.passes.fp16.ranges import RangeScanner
from convert.passes.postconditions import PassResult
from convert.recipe.types import Recipe
from convert.results.placement import AuditResult
from convert.runtime.evaluate import evaluate
from convert.sources.source import Sample
from convert.system.arrays import Arrays
from convert.system.progress import Timeline
from convert.targets.reasons import Hazard
from convert.targets.registry import Target

_FOLDED = ("Constant", "Identity", "Shape")


@dataclass
class Run:
    recipe: Recipe
    target: Target
    scratch: Path
    timeline: Timeline
    notes: list[str] = field(default_factory=list)
    # The model after each stage that may have changed its results.
    history: list[tuple[str, StoredModel]] = field(default_factory=list)
    # False once a result has depended on the machine's state, and so must not be cached.
    is_repeatable: bool = True
    scanner: RangeScanner = field(default_factory=RangeScanner)

    @property
    def needs_ranges(self) -> bool:
        return (self.recipe.precision, self.recipe.fp16_mode) == ("fp16", "safe")

    def first_outputs(self, model: StoredModel, samples: Sequence[Sample]) -> list[Arrays]:
        """A graph with no constants to fold tends to reach the FP16 stage as it is, so this run scans it."""
        may_fold = self.recipe.simplify and any(node.op_type in _FOLDED for node in model.proto.graph.node)
        return (self.scanner.run if self.needs_ranges and not may_fold else evaluate)(model, samples)

    def stage(self, name: str) -> AbstractContextManager[list[str]]:
        return self.timeline.stage(name)

    def audit(self, model: StoredModel, samples: Sequence[Sample], file: Path | None = None) -> AuditResult:
        """The audit of the `file` that ships, or of a model on its way, with what the samples add."""
        recipe, allowed = self.recipe, self.recipe.allow_warnings
        found = audit_model(file or model.save(), target=self.target.name, rewritten=recipe.rewrite)
        # Between stages the weights lie in scratch files, and each doubtful formula is about to be rewritten.
        kept = [each for each in found.warnings if file or each.code != Hazard.EXTERNAL_DATA_NOT_FOUND]
        measured = value_warnings(model, found, self.target, samples, formulas=file is not None)
        found = dataclasses.replace(found, warnings=(*kept, *measured))
        return judged(found, found.model, self.target, recipe.allow_cpu, allowed)

    def record(self, stage: str, result: PassResult) -> StoredModel:
        self.notes += result.notes
        self.history.append((stage, result.model))
        return result.model
