"""The parity check as the commands use it: on the CPU always, and on an AMD GPU where there is one."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from convert.arrays import Arrays
from convert.errors import MissingRequirementError
from convert.gate.parity import ParityFailure, differences, uninformative
from convert.graph.store import StoredModel
from convert.parity.evaluate import evaluate
from convert.parity.measure import OutputParity, Reference, measure
from convert.parity.selections import NearTie, steered, take_near_ties, with_choices
from convert.parity.typed import uses_fp16
from convert.pipeline.results import Diagnosis, ParityResult
from convert.recipe.types import Recipe, Tolerances
from convert.report.units import format_share
from convert.runtime.cpu import RunError
from convert.runtime.gpu import GpuRun, providers_to_try, run_on_gpu
from convert.sources.types import Sample

Runner = Callable[[StoredModel, Sequence[Sample]], Sequence[Arrays]]

_INFORM = "Give --samples on which the model has something to say, and check that its weights are trained."
_ON_GPU_ONLY = (
    "The same file passes on the CPU. Try another --provider or ROCm release, and see the audit's warnings."
)


@dataclass(frozen=True)
class Comparison:
    outputs: list[OutputParity]
    differences: list[ParityFailure]
    tolerance: float
    # Not empty when the figures are those of the model with the reference's TopK choices.
    near_ties: list[NearTie] = field(default_factory=list)


@dataclass(frozen=True)
class Checker:
    reference: Reference
    reference_name: str
    tolerances: Tolerances
    # For an FP32 model too, as when the reference is FP16.
    always_fp16_limit: bool = False

    def compare(
        self, model: StoredModel, outputs: Sequence[Arrays] | None = None, run: Runner = evaluate
    ) -> Comparison:
        """Runs the model unless its `outputs` are given."""
        tolerance = (
            self.tolerances.fp16 if self.always_fp16_limit or uses_fp16(model.proto) else self.tolerances.fp32
        )
        direct = self._judged(outputs or run(model, self.reference.samples), tolerance)
        return (direct.differences and self._apart_from_near_ties(model, tolerance, run)) or direct

    def _judged(self, outputs: Sequence[Arrays], tolerance: float) -> Comparison:
        measured = measure(outputs, self.reference, tolerance)
        return Comparison(measured, differences(measured, tolerance, self.tolerances.agreement), tolerance)

    def _apart_from_near_ties(self, model: StoredModel, tolerance: float, run: Runner) -> Comparison | None:
        selections = self.reference.selections
        if not selections or not (guided := steered(model, selections[0])):
            return None
        samples = [
            dataclasses.replace(sample, feed=with_choices(sample.feed, selection, guided))
            for sample, selection in zip(self.reference.samples, selections, strict=True)
        ]
        try:
            outputs = run(guided.model, samples)
            ties = take_near_ties(guided, outputs, selections)
        except (RunError, ValueError, IndexError):
            return None  # its TopK has other shapes than the reference's
        if any(tie.score_error > tolerance for tie in ties):
            return None
        return dataclasses.replace(self._judged(outputs, tolerance), near_ties=ties)

    def sample_of(self, failure: ParityFailure) -> Sample:
        return next(sample for sample in self.reference.samples if sample.name == failure.sample)


def check_parity(
    model: StoredModel,
    file: Path,
    checker: Checker,
    recipe: Recipe,
    diagnose: Callable[[Comparison], Diagnosis],
) -> ParityResult:
    """`model` is the content of `file`."""
    emulated = uses_fp16(model.proto)
    comparison = checker.compare(model)
    diagnosis = diagnose(comparison) if comparison.differences else None
    on_cpu = _result(checker, comparison, "cpu", "emulated" if emulated else "cpu", diagnosis)
    if not (providers := providers_to_try(recipe.provider, recipe.runtime)):
        return on_cpu

    def on_gpu(path: Path, samples: Sequence[Sample]) -> GpuRun:
        return run_on_gpu(path, [sample.feed for sample in samples], providers, recipe.runtime, model.folder)

    try:
        run = on_gpu(file, checker.reference.samples)
    except MissingRequirementError as error:
        if recipe.provider != "auto" or recipe.runtime:
            raise
        return dataclasses.replace(on_cpu, notes=[*on_cpu.notes, f"This machine has an AMD GPU. {error}"])
    except RunError as error:
        failure = ParityFailure("provider-failed", "", None, error.cause)
        observed = _result(
            checker, Comparison([], [failure], comparison.tolerance), providers[0], "observed", None
        )
    else:
        seen = checker.compare(
            model, run.outputs, lambda other, samples: on_gpu(other.save(), samples).outputs
        )
        observed = _result(checker, seen, run.provider, "observed", None)
    # A provider may leave nodes to the CPU, which hides FP16 overflow: its pass alone is not enough.
    if not on_cpu.passed:
        return dataclasses.replace(observed, passed=False, diagnosis=on_cpu.diagnosis, on_cpu=on_cpu)
    blamed = Diagnosis(
        "provider", None, f"The fault appears only on the {observed.provider} provider.", _ON_GPU_ONLY
    )
    return dataclasses.replace(observed, diagnosis=None if observed.passed else blamed, on_cpu=on_cpu)


def _result(
    checker: Checker,
    comparison: Comparison,
    provider: str,
    basis: Literal["cpu", "emulated", "observed"],
    diagnosis: Diagnosis | None,
) -> ParityResult:
    reference = checker.reference
    failures = [*comparison.differences, *uninformative(comparison.outputs)]
    if failures and not comparison.differences:
        diagnosis = Diagnosis(
            None, None, "A wrong model would pass on these samples too, so they prove nothing.", _INFORM
        )
    notes = []
    if any(sample.kind == "synthetic" for sample in reference.samples):
        notes.append(
            "The samples are synthetic. Ranges and parity are only as good as the samples: "
            "give real ones with --samples."
        )
    if any(sample.nan_only for sample in reference.samples):
        notes.append(
            "The all-zero input is checked for NaN only: an InstanceNormalization blows up its rounding."
        )
    if random := reference.traits.random_nodes:
        notes.append(
            f"The model has random operators: {', '.join(random[:3])}{', …' if random[3:] else ''}. "
            "Two ONNX graphs get the same seeds here; a framework or a GPU draws other numbers."
        )
    if any(sample.reordered for output in comparison.outputs for sample in output.samples):
        notes.append("Rows come in another order than the reference's, and were matched as sets.")
    notes += [
        f"The TopK behind {tie.tensor} meets near-ties: {format_share(tie.same_share)} or more of its "
        f"choices are the reference's, and the others score within {tie.score_error:.1e} of them. "
        "The figures are those of the model with the reference's choices."
        for tie in comparison.near_ties
    ]
    return ParityResult(
        passed=not failures,
        provider=provider,
        basis=basis,
        fp16_emulated=basis == "emulated",
        reference=checker.reference_name,
        tolerance=comparison.tolerance,
        samples=[
            {"name": sample.name, "kind": sample.kind, "nan_only": sample.nan_only}
            for sample in reference.samples
        ],
        outputs=comparison.outputs,
        failures=failures,
        diagnosis=diagnosis,
        random_nodes=list(random),
        notes=notes,
        near_ties=comparison.near_ties,
    )
