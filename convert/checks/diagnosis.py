"""Says where parity broke: the stage, the first tensor that diverges, and what to try."""

import dataclasses
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from convert.checks.checker import Checker, Comparison
from convert.graph.store import StoredModel
from convert.parity.locate import first_divergence
from convert.parity.tensors import TensorDump, tensors_of
from convert.passes.fp16.plain import SAFE_MODE_FIX
from convert.recipe.types import Recipe
from convert.results.commands import Diagnosis
from convert.results.parity import Divergence
from convert.runtime.type_inference import typed, uses_fp16
from convert.system.arrays import Arrays

Trace = Callable[[Arrays], Iterator[tuple[str, np.ndarray]]]

_SYMPTOMS = {"overflow": "overflows", "nan": "becomes NaN", "underflow": "underflows", "drift": "diverges"}
_STAGE_FIXES = {
    "export": "Try another --opset or, for PyTorch, --exporter: part of the model is exported wrongly.",
    "simplify": "Try --no-simplify.",
    "rewrite": "Try --no-rewrite.",
    "pin": "Choose another --opset: that operator does not survive the change.",
}


def trace_of(model: StoredModel) -> Trace:
    return lambda feed: tensors_of(typed(model), feed)


def diagnose_stages(
    stages: Sequence[tuple[str, StoredModel]],
    origin: Trace,
    checker: Checker,
    recipe: Recipe,
    final: Comparison,
) -> Diagnosis:
    """`stages` holds the model after each stage, the last of which failed; `origin` traces the source."""
    # By the final limit: a small, earlier error is not what made an FP16 model fail.
    checker = dataclasses.replace(checker, always_fp16_limit=uses_fp16(stages[-1][1].proto))
    before = origin
    for index, (stage, model) in enumerate(stages):
        comparison = final if index == len(stages) - 1 else checker.compare(model)
        if comparison.differences:
            divergence = _locate(model, before, checker, comparison)
            fix = _STAGE_FIXES.get(stage) or _fp16_fix(divergence, recipe)
            detail = f"The {stage} stage introduced the error. {_describe(divergence)}"
            return Diagnosis(stage, divergence, detail.strip(), _random_fix(checker) or fix)
        before = trace_of(model)
    raise AssertionError("the last stage failed")


def diagnose_pair(
    model: StoredModel, other: StoredModel, checker: Checker, comparison: Comparison
) -> Diagnosis:
    divergence = _locate(model, trace_of(other), checker, comparison)
    fix = "Compare that node's operator, attributes and weights in the two files."
    if divergence and divergence.symptom != "drift" and uses_fp16(model.proto):
        fix = "Convert the FP32 file with convert optimize --fp16, which keeps such nodes in FP32."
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
    model = typed(model)
    dump = partial(TensorDump, scratch=model.folder)
    with closing(dump(reference(sample.feed))) as want, closing(dump(tensors_of(model, sample.feed))) as got:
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


def _fp16_fix(divergence: Divergence | None, recipe: Recipe) -> str:
    if recipe.fp16_mode == "plain":
        return SAFE_MODE_FIX
    options = [f"add --keep-fp32 {shlex.quote(divergence.node)}"] if divergence else []
    options += ["leave out --fp16-io"] if recipe.fp16_io else []
    options.append("raise --tolerance if the task can bear this error")
    return f"Try to {', '.join(options)}, or stay in FP32."


def _random_fix(checker: Checker) -> str | None:
    if checker.reference.traits.random_nodes:
        return "The model's random operators may be the cause: feed the noise as an input instead."
    return None
