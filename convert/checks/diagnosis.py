"""Says where parity broke: the stage, the first tensor that diverges, and what to try."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np

from convert.checks.checker import Checker, Comparison
from convert.graph.precision import precision_of
from convert.graph.store import StoredModel
from convert.parity.locate import first_divergence
from convert.parity.tensors import TensorDump, tensors_of
from convert.precision import FP16, coarsest
from convert.results.parity import Diagnosis, Divergence
from convert.runtime.cpu import OWN_CPU, Cpu
from convert.runtime.type_inference import with_types
from convert.system.arrays import Arrays

Trace = Callable[[Arrays], Iterator[tuple[str, np.ndarray]]]

_CONVERT_SAFELY = "Convert the FP32 file with convert optimize --fp16, which keeps such nodes in FP32."
TRY_BF16 = "--precision bf16 has the range of FP32, with fewer digits than FP16."
_SYMPTOMS = {"overflow": "overflows", "nan": "becomes NaN", "underflow": "underflows", "drift": "diverges"}


@dataclass(frozen=True)
class Step:
    """The model after a stage that may have changed its results."""

    stage: str
    model: StoredModel
    advice: str  # for when this stage broke parity


def trace_of(model: StoredModel, cpu: Cpu = OWN_CPU) -> Trace:
    return lambda feed: tensors_of(with_types(model, cpu), feed, cpu)


def diagnose_stages(
    steps: Sequence[Step], origin: Trace | None, checker: Checker, final: Comparison
) -> Diagnosis:
    """The last of the `steps` has failed. `origin` traces the source."""
    # By the final limit: a small, earlier error is not what made an FP16 model fail.
    precision = coarsest(checker.precision, precision_of(steps[-1].model.proto))
    checker = dataclasses.replace(checker, precision=precision)
    before = origin or (lambda feed: iter(()))
    for step in steps:
        comparison = final if step is steps[-1] else checker.compare(step.model)
        if comparison.differences:
            divergence = _locate(step.model, before, checker, comparison)
            detail = f"The {step.stage} stage introduced the error. {_describe(divergence)}"
            overflows = precision is FP16 and divergence and divergence.symptom == "overflow"
            advice = f"{step.advice} {TRY_BF16}" if overflows else step.advice
            return Diagnosis(step.stage, divergence, detail.strip(), _random_fix(checker) or advice)
        before = trace_of(step.model)
    raise AssertionError("the last stage failed")


def diagnose_pair(
    model: StoredModel, other: StoredModel, checker: Checker, comparison: Comparison
) -> Diagnosis:
    divergence = _locate(model, trace_of(other, checker.evaluator.cpu), checker, comparison)
    fix = "Compare that node's operator, attributes and weights in the two files."
    if precision_of(model.proto) is FP16:
        is_out_of_range = (divergence and divergence.symptom != "drift") or any(
            each.non_finite for each in comparison.outputs
        )
        fix = (
            f"{_CONVERT_SAFELY} {TRY_BF16}"
            if is_out_of_range
            else f"{fix} If only their precision differs: {_CONVERT_SAFELY}"
        )
    return Diagnosis(
        None,
        divergence,
        _describe(divergence) or "No tensor inside could be blamed.",
        _random_fix(checker) or fix,
    )


def _locate(
    model: StoredModel, reference: Trace, checker: Checker, comparison: Comparison
) -> Divergence | None:
    sample = checker.sample_of(comparison.differences[0])
    model, own = with_types(model, checker.evaluator.cpu), partial(tensors_of, cpu=checker.evaluator.cpu)
    dump = partial(TensorDump, scratch=model.folder)
    with closing(dump(reference(sample.feed))) as want, closing(dump(own(model, sample.feed))) as got:
        if next(iter(want), None) is None:
            return None  # a framework that shows nothing of its inside
        failing = [failure for failure in comparison.differences if failure.sample == sample.name]
        # An error within the limit can still fail, by hiding the signal: look for that much.
        errors = [output.relative_error for output in comparison.outputs if output.name == failing[0].output]
        tolerance = min(comparison.tolerance, errors[0] / 2) or comparison.tolerance
        return first_divergence(model, got, want, [failure.output for failure in failing], tolerance)


def _describe(divergence: Divergence | None) -> str:
    if divergence is None:
        return ""

    def span(bounds: tuple[float, float] | None) -> str:
        return f"{bounds[0]:.3g} to {bounds[1]:.3g}" if bounds else "no finite value"

    figures = [f"range {span(divergence.range)}"]
    if divergence.reference_range:
        figures.append(f"the reference's {span(divergence.reference_range)}")
    if divergence.relative_error is not None and divergence.symptom == "drift":
        figures.append(f"error {divergence.relative_error:.1e}")
    return (
        f"The first tensor that {_SYMPTOMS[divergence.symptom]} is {divergence.tensor}, "
        f"from node {divergence.node} ({divergence.op}): {', '.join(figures)}."
    )


def _random_fix(checker: Checker) -> str | None:
    if checker.reference.traits.random_nodes:
        return "The model's random operators may be the cause: feed the noise as an input instead."
    return None
