"""Audit a file: read it, predict its placement, and judge that."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx

from convert.bundle.layout import model_file
from convert.checks.placement import placement_failures, summarise
from convert.graph.input_spec import InputSpec, Port
from convert.graph.precision import named_precision
from convert.graph.skeleton import read_skeleton
from convert.placement.predict import predict
from convert.placement.quantized_nodes import quantization_of
from convert.recipe.types import OPEN_BATCH_ROWS, Recipe
from convert.results.placement import AuditResult, Prediction
from convert.targets.reasons import Hazard
from convert.targets.registry import TARGETS, Target


def audit_targets(
    path: str | Path, targets: Iterable[Target], settings: Recipe, *, rewritten: bool = False
) -> Iterator[AuditResult]:
    """Reads the file, or a bundle's model, once. A model that is `rewritten` is not offered that again."""
    skeleton = read_skeleton(file := model_file(Path(path)))
    for target in targets:
        found = judged(
            predict(skeleton, file, target, settings.inputs, rewritten=rewritten), path, target, settings
        )
        yield with_precision(found, skeleton.model, rewritten=rewritten)


def with_precision(found: AuditResult, model: onnx.ModelProto, *, rewritten: bool = False) -> AuditResult:
    quantization, warnings = quantization_of(model.graph, found.nodes, rewritten=rewritten)
    return dataclasses.replace(
        found,
        precision=named_precision(model).name,
        quantization=quantization,
        warnings=(*found.warnings, *warnings),
    )


def with_each_batch(found: AuditResult, inputs: Sequence[Port], target: Target) -> AuditResult:
    """MIGraphX compiles an open batch for the size that it is fed, and many faults depend on the sizes."""
    warnings = dict.fromkeys(found.warnings)
    for rows in (1, OPEN_BATCH_ROWS):
        shapes = {it.name: tuple(n if isinstance(n, int) else rows for n in it.shape or ()) for it in inputs}
        sized = Recipe(inputs=tuple(InputSpec(*each) for each in shapes.items()))
        (pinned,) = audit_targets(found.model, [target], sized, rewritten=True)
        if pinned.outcome == "fails" and found.outcome != "fails":
            return pinned
        known = {(each.code, each.node) for each in warnings}
        warnings |= {
            it: None
            for it in pinned.warnings
            if it.changes_results and it.node and (it.code, it.node) not in known
        }
    return dataclasses.replace(found, warnings=tuple(warnings))


def judged(prediction: Prediction, path: str | Path, target: Target, settings: Recipe) -> AuditResult:
    failures = tuple(placement_failures(prediction, settings.allow_cpu, settings.allow_warnings))
    summary = summarise(prediction, target.name, failures)
    fields: dict[str, Any] = vars(prediction) | {
        "model": str(path),
        "target": target.name,
        "evidence": target.evidence,
    }
    fields |= {"basis": "predicted", "summary": summary, "failures": failures}
    return AuditResult(**fields)


def other_targets(file: Path, failed: AuditResult, recipe: Recipe) -> list[str]:
    """A note that names the targets on which a model that has failed would pass."""
    # What the samples showed holds wherever MIGraphX runs the model.
    by_values = any(each.code == Hazard.VALUE_OUT_OF_RANGE for each in failed.warnings)
    others = (it for it in TARGETS.values() if it.name != failed.target and not (by_values and it.migraphx))
    audits = audit_targets(file, others, dataclasses.replace(recipe, inputs=()), rewritten=True)
    if passing := ", ".join(each.target for each in audits if each.passed):
        return [f"The placement of this model is predicted to pass on {passing}. Choose one with --target."]
    return ["The placement of this model is predicted to fail on every other target too."]
