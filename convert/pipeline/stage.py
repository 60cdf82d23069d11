"""A stage, what it is given, and what it gives back. A stage changes nothing that it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from convert.checks.checker import Checker
from convert.checks.diagnosis import Step
from convert.checks.further import Further
from convert.graph.store import StoredModel
from convert.passes.keeping import Keep
from convert.passes.postconditions import Change
from convert.passes.simplify.simplifier import Simplifier
from convert.pipeline.accuracy import AccuracyJudge
from convert.pipeline.original import Original
from convert.pipeline.plan import Plan
from convert.results.parity import ParityResult
from convert.results.placement import AuditResult
from convert.results.stages import Fp16Record, Int8Record, KeptNode, Rewrites
from convert.runtime.cpu import RunError
from convert.runtime.evaluate import Scan
from convert.runtime.execution import Waiting


@dataclass(frozen=True, kw_only=True)
class Entries:
    """What stages hand to later ones and to the manifest, as plain data."""

    notes: Sequence[str] = ()
    is_repeatable: bool = True  # false when a result depends on the machine's state, and must not be cached
    advice: str | None = None  # a better fix than the stage's own, should it have broken parity
    opset: int | None = None  # the one to pin, where a stage has chosen it
    rewrites: Rewrites | None = None
    fp32_bytes: int | None = None
    fp16: Fp16Record | None = None
    int8: Int8Record | None = None
    shared: Sequence[KeptNode] | None = None  # what every graph of the bundle is to keep in FP32 too
    audit: AuditResult | None = None
    parity: ParityResult | None = None

    def then(self, later: "Entries") -> "Entries":
        stated: dict[str, Any] = {
            each.name: value for each in fields(self) if (value := getattr(later, each.name)) is not None
        }
        stated |= {
            "notes": (*self.notes, *later.notes),
            "is_repeatable": self.is_repeatable and later.is_repeatable,
        }
        return replace(self, **stated)


@dataclass(frozen=True)
class StageResult:
    model: StoredModel
    changes: Sequence[str]  # for the line that reports the stage
    entries: Entries = Entries()


@dataclass(frozen=True)
class Context:
    plan: Plan
    original: Original
    checker: Checker
    simplifier: Simplifier
    waiting: Waiting
    entries: Entries  # of the stages so far
    history: tuple[Step, ...]
    originals: Sequence[Original] = ()  # of all the bundle's graphs
    shared: Sequence[KeptNode] = ()  # what this stage has chosen for the bundle's other graphs
    accuracy: AccuracyJudge | None = None  # where there is labelled data
    # Only a check gets these: the written file, the stamped model in it, and what else it must pass.
    file: Path | None = None
    shipped: StoredModel | None = None
    further: Further | None = None

    @property
    def keep(self) -> Keep:
        return Keep(self.plan.recipe.keep_fp32, self.entries.rewrites.nodes if self.entries.rewrites else ())

    def changed_results(self, candidate: StoredModel) -> str | None:
        """Against the original graph, so that a pass is not blamed for the exporter's fault."""
        checker = self.checker.against(outputs=self.original.outputs)
        try:
            outputs = checker.evaluator.outputs(candidate, checker.reference.samples, may_be_final=True)
            faults = checker.compare(candidate, outputs).differences
        except RunError as error:
            return error.cause
        return f"it changed the output {faults[0].output}: {faults[0].detail}" if faults else None


@dataclass(frozen=True)
class Draft:
    """One of a bundle's graphs, on its way through the stages."""

    model: StoredModel
    context: Context


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[StoredModel, Context], StageResult]
    # With the graph and the reference, these make its key in the cache. None for a stage that always runs.
    settings: Sequence[Any] | None = None
    may_change: Change = Change.NOTHING
    fix: str = ""  # for when it breaks its postcondition, or parity
    scan: Scan | None = None  # for a stage that needs the tensors' ranges
    is_check: bool = False  # it judges the written file, so it runs after all the others
