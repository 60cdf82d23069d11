"""The parity check as the commands use it, and its run on the CPU."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from convert.checks.int8_parity import NEAR, int8_differences
from convert.checks.parity import differences, repeating, uninformative
from convert.data.samples import Sample
from convert.graph.precision import output_precisions, precision_of
from convert.graph.store import StoredModel
from convert.parity.measure import Reference, measure
from convert.parity.selections import take_near_ties, with_choices, with_forced_choices
from convert.precision import FP32, INT8, PRECISIONS, Precision, coarsest
from convert.recipe.tables import Tolerances
from convert.recipe.types import Recipe
from convert.results.parity import (
    ELEMENTS,
    Basis,
    Diagnosis,
    NearTie,
    OutputParity,
    ParityFailure,
    ParityResult,
)
from convert.runtime.cpu import RunError
from convert.runtime.evaluate import Evaluator, evaluate
from convert.system.arrays import Arrays
from convert.system.units import format_share

Runner = Callable[[StoredModel, Sequence[Sample]], Sequence[Arrays]]
Limits = dict[str, float]  # by output

_INFORM = "Give --samples that lead to different outputs, and check that the weights are trained."


@dataclass(frozen=True)
class Comparison:
    outputs: list[OutputParity]
    differences: list[ParityFailure]
    tolerance: float
    # Not empty when the figures are those of the model with the reference's choices.
    near_ties: list[NearTie] = field(default_factory=list)


@dataclass(frozen=True)
class Checker:
    reference: Reference
    tolerances: Tolerances
    evaluator: Evaluator
    # The limit is that of the coarsest among this, the model's and the reference's.
    # It is INT8 only against a float reference: between two quantized models, the floats' limit holds.
    precision: Precision = FP32
    max_drop: float | None = None  # see convert.checks.int8_parity

    def for_int8(self, recipe: Recipe) -> "Checker":
        return dataclasses.replace(
            self, precision=INT8, max_drop=None if recipe.data else recipe.allowed_drop
        )

    def compare(
        self, model: StoredModel, outputs: Sequence[Arrays] | None = None, run: Runner | None = None
    ) -> Comparison:
        """Runs the model unless its `outputs` are given. `run` stands in for the CPU."""
        theirs = {name: PRECISIONS[each] for name, each in self.reference.traits.precisions.items()}
        own = {
            name: coarsest(self.precision, each, theirs.get(name, FP32))
            for name, each in output_precisions(model.proto).items()
        }
        limits = {name: self.tolerances.of(each) for name, each in own.items()}
        tolerance = self.tolerances.of(coarsest(self.precision, *own.values()))
        outputs = outputs or (run or self.evaluator.outputs)(model, self.reference.samples)
        direct = self._judged(self._measured(outputs, limits, tolerance), tolerance)
        run = run or functools.partial(evaluate, cpu=self.evaluator.cpu)
        return (direct.differences and self._apart_from_near_ties(model, direct, limits, run)) or direct

    def against(self, **changes: Any) -> "Checker":
        """With these fields of the reference changed."""
        return dataclasses.replace(self, reference=dataclasses.replace(self.reference, **changes))

    def _measured(self, outputs: Sequence[Arrays], limits: Limits, otherwise: float) -> list[OutputParity]:
        if self.precision is not INT8:
            return measure(outputs, self.reference, lambda name: limits.get(name, otherwise))
        measured = measure(outputs, self.reference, lambda _: NEAR * otherwise, with_noise=True)
        return [dataclasses.replace(each, tolerance=otherwise) for each in measured]

    def _judged(self, measured: list[OutputParity], tolerance: float) -> Comparison:
        agreement = self.tolerances.agreement
        if self.precision is INT8:
            return Comparison(measured, int8_differences(measured, agreement, self.max_drop), tolerance)
        return Comparison(measured, differences(measured, agreement), tolerance)

    def _apart_from_near_ties(
        self, model: StoredModel, direct: Comparison, limits: Limits, run: Runner
    ) -> Comparison | None:
        selections = self.reference.selections
        if not selections or not (forced := with_forced_choices(model, selections[0], self.evaluator.cpu)):
            return None
        samples = [
            dataclasses.replace(sample, feed=with_choices(sample.feed, selection, forced))
            for sample, selection in zip(self.reference.samples, selections, strict=True)
        ]
        try:
            outputs = run(forced.model, samples)
            ties = [
                tie
                for tie in take_near_ties(forced, outputs, selections)
                if tie.same_share < 1 or tie.score_error
            ]
        except (RunError, ValueError, IndexError):
            return None  # its choices have other shapes than the reference's
        if any(tie.score_error > direct.tolerance for tie in ties):
            return None
        own = {each.name: each for each in direct.outputs}
        measured = [
            _with_own_labels(each, own[each.name]) if each.measure == ELEMENTS and each.name in own else each
            for each in self._measured(outputs, limits, direct.tolerance)
        ]
        return dataclasses.replace(self._judged(measured, direct.tolerance), near_ties=ties)

    def sample_of(self, failure: ParityFailure) -> Sample:
        return next(sample for sample in self.reference.samples if sample.name == failure.sample)


def _with_own_labels(forced: OutputParity, own: OutputParity) -> OutputParity:
    """The agreement that is reported, and that --agreement judges, is that of the model as it is."""
    samples = [
        dataclasses.replace(each, agreement=real.agreement, mismatch=real.mismatch)
        for each, real in zip(forced.samples, own.samples, strict=True)
    ]
    return dataclasses.replace(forced, agreement=own.agreement, samples=samples)


def check_on_cpu(
    model: StoredModel, checker: Checker, diagnose: Callable[[Comparison], Diagnosis]
) -> ParityResult:
    comparison = checker.compare(model)
    diagnosis = diagnose(comparison) if comparison.differences else None
    checker = dataclasses.replace(checker, precision=coarsest(checker.precision, precision_of(model.proto)))
    return parity_result(
        checker, comparison, "cpu", "emulated" if checker.precision.is_emulated else "cpu", diagnosis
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
            "The all-zero input is checked for NaN only: InstanceNormalization amplifies its rounding."
        )
    if random := reference.traits.random_nodes:
        notes.append(
            f"The model has random operators: {', '.join(random[:3])}{', …' if random[3:] else ''}. "
            "Two ONNX graphs get the same seeds here; a framework or a GPU draws other numbers."
        )
    notes += [
        f"The reference's {each.name} holds {each.reference_nan:,} NaN values, which the model must have too."
        for each in comparison.outputs
        if each.reference_nan and not failures
    ]
    notes += [
        f"The output {name} is the same on every sample, so it is only checked to have that value."
        for name in repeating(comparison.outputs)
        if not failures
    ]
    if any(sample.reordered for output in comparison.outputs for sample in output.samples):
        notes.append("Rows come in another order than the reference's, and were matched as sets.")
    notes += [
        f"The choice behind {tie.tensor} meets near-ties: {format_share(tie.same_share)} or more of its "
        f"picks are the reference's, and the others score within {tie.score_error:.1e} of them. "
        "The errors are those of the model with the reference's choices."
        for tie in comparison.near_ties
    ]
    return ParityResult(
        passed=not failures,
        provider=provider,
        basis=basis,
        fp16_emulated=basis == "emulated" and checker.precision is not INT8,
        precision=checker.precision.name,
        reference=reference.name,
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
