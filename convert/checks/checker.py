"""The parity check as the commands use it, and its run on the CPU."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from convert.checks.parity import ParityFailure, differences, uninformative
from convert.graph.store import StoredModel
from convert.parity.measure import Reference, measure
from convert.parity.selections import steered, take_near_ties, with_choices
from convert.recipe.types import Tolerances
from convert.report.units import format_share
from convert.results.commands import Basis, Diagnosis, ParityResult
from convert.results.parity import NearTie, OutputParity
from convert.runtime.cpu import RunError
from convert.runtime.evaluate import computation_of, evaluate
from convert.runtime.type_inference import uses_fp16
from convert.sources.source import Sample
from convert.system.arrays import Arrays

Runner = Callable[[StoredModel, Sequence[Sample]], Sequence[Arrays]]

_INFORM = "Give --samples on which the model has something to say, and check that its weights are trained."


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
    # The outputs of the last run on the CPU, by what was run. Checkers derived from this one share it.
    last_run: dict[str, Sequence[Arrays]] = field(default_factory=dict, compare=False)
    run_on_cpu: Runner = evaluate

    def compare(
        self, model: StoredModel, outputs: Sequence[Arrays] | None = None, run: Runner | None = None
    ) -> Comparison:
        """Runs the model unless its `outputs` are given."""
        tolerance = (
            self.tolerances.fp16 if self.always_fp16_limit or uses_fp16(model.proto) else self.tolerances.fp32
        )
        outputs = outputs or (run(model, self.reference.samples) if run else self.outputs_of(model))
        direct = self._judged(outputs, tolerance)
        return (
            direct.differences and self._apart_from_near_ties(model, tolerance, run or evaluate)
        ) or direct

    def outputs_of(self, model: StoredModel, known: Sequence[Arrays] | None = None) -> Sequence[Arrays]:
        """A stage often leaves the computation as it was. It is then judged again, but not run again."""
        key = computation_of(model, self.reference.samples)
        outputs = known or self.last_run.get(key) or self.run_on_cpu(model, self.reference.samples)
        self.last_run.clear()
        self.last_run[key] = outputs
        return outputs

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


def check_on_cpu(
    model: StoredModel, checker: Checker, diagnose: Callable[[Comparison], Diagnosis]
) -> ParityResult:
    comparison = checker.compare(model)
    diagnosis = diagnose(comparison) if comparison.differences else None
    return parity_result(
        checker, comparison, "cpu", "emulated" if uses_fp16(model.proto) else "cpu", diagnosis
    )


def parity_result(
    checker: Checker,
    comparison: Comparison,
    provider: str,
    basis: Basis,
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
