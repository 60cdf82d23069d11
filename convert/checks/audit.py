"""Audit a file: read it, predict its placement, and judge that."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from convert.bundle.layout import model_file
from convert.checks.placement import check_warning_codes, placement_failures, summarise
from convert.graph.input_spec import InputSpec
from convert.graph.limits import LimitError
from convert.graph.skeleton import Skeleton, past_limit, read_skeleton
from convert.placement.predict import predict
from convert.recipe.types import Recipe
from convert.results.placement import AuditResult, Prediction
from convert.targets.reasons import Hazard
from convert.targets.registry import TARGETS, Target, get_target


def audit_model(
    path: str | Path,
    *,
    target: str | None = None,
    inputs: Sequence[InputSpec] = (),
    allow_cpu: Sequence[str] = (),
    allow_warnings: Sequence[str] = (),
    rewritten: bool = False,
) -> AuditResult:
    """Predict where each node of an ONNX file, or of a bundle's model, runs on a target.

    `inputs` fixes dynamic shapes. `allow_cpu` names operators that may stay on the CPU, and
    `allow_warnings` the codes of warnings to accept. For a model that is `rewritten` already, the fixes
    do not offer that again. Raises BadInputError for an unusable file.
    """
    return next(audit_targets(path, [target], inputs, allow_cpu, allow_warnings, rewritten=rewritten))


def audit_targets(
    path: str | Path,
    targets: Sequence[str | None],
    inputs: Sequence[InputSpec] = (),
    allow_cpu: Sequence[str] = (),
    allow_warnings: Sequence[str] = (),
    *,
    rewritten: bool = False,
) -> Iterator[AuditResult]:
    """As `audit_model`, for several targets, reading the file once."""
    chosen = [get_target(name) for name in targets]
    check_warning_codes(allow_warnings)
    file = model_file(Path(path))
    skeleton = read_skeleton(file)
    for target in chosen:
        prediction = predict_within_limits(skeleton, file, target, inputs, rewritten=rewritten)
        yield judged(prediction, path, target, allow_cpu, allow_warnings)


def predict_within_limits(
    skeleton: Skeleton,
    file: Path,
    target: Target,
    inputs: Sequence[InputSpec] = (),
    *,
    rewritten: bool = False,
) -> Prediction:
    try:
        return predict(skeleton, file, target, inputs, rewritten=rewritten)
    except LimitError as error:
        raise past_limit(file, error) from None


def judged(
    prediction: Prediction,
    path: str | Path,
    target: Target,
    allow_cpu: Sequence[str],
    allow_warnings: Sequence[str],
) -> AuditResult:
    failures = placement_failures(prediction, frozenset(allow_cpu), frozenset(allow_warnings))
    return AuditResult(
        **{field.name: getattr(prediction, field.name) for field in dataclasses.fields(Prediction)},
        model=str(path),
        target=target.name,
        basis="predicted",
        evidence=target.evidence,
        summary=summarise(prediction, target.name, failures),
        failures=tuple(failures),
    )


def other_targets(file: Path, failed: AuditResult, recipe: Recipe) -> list[str]:
    """A note that names the targets on which a model that has failed would pass."""
    # What the samples showed holds wherever MIGraphX runs the model.
    by_values = any(each.code == Hazard.VALUE_OUT_OF_RANGE for each in failed.warnings)
    names = [
        name for name, each in TARGETS.items() if name != failed.target and not (by_values and each.migraphx)
    ]
    audits = audit_targets(file, names, (), recipe.allow_cpu, recipe.allow_warnings, rewritten=True)
    if passing := [each.target for each in audits if each.passed]:
        return [
            f"The placement of this model is predicted to pass on {', '.join(passing)}. "
            "Choose one with --target."
        ]
    return ["The placement of this model is predicted to fail on every other target too."]
