"""Audit a file: read it, predict its placement, and judge that."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from convert.checks.placement import check_warning_codes, placement_failures, summarise
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec
from convert.graph.limits import LimitError
from convert.graph.skeleton import past_limit, read_skeleton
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
        try:
            prediction = predict(skeleton, file, target, inputs, rewritten=rewritten)
        except LimitError as error:
            raise past_limit(file, error) from None
        yield judged(prediction, path, target, allow_cpu, allow_warnings)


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


def refuse_live_options(options: Mapping[str, Any]) -> None:
    if stated := [key for key, value in options.items() if value is not None and key != "cache"]:
        flag = stated[0].replace("_", "-").removesuffix("s")
        raise BadInputError(
            f"--{flag} applies only to a live audit.", "Add --live, or choose a build with --target."
        )


def model_file(path: Path) -> Path:
    try:
        return path / "model.onnx" if (path / "model.onnx").is_file() else path
    except OSError:
        return path  # reading it names the cause
