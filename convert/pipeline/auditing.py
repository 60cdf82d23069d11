"""Audit a file: read it, predict its placement, and judge that."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from convert.audit.predict import predict
from convert.audit.result import AuditResult
from convert.audit.rewrite_advice import advised
from convert.gate.placement import check_warning_codes, placement_failures, summarise
from convert.graph.input_spec import InputSpec
from convert.graph.limits import LimitError
from convert.graph.skeleton import past_limit, read_skeleton
from convert.targets.registry import get_target

__all__ = ["AuditResult", "audit_model", "audit_targets"]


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
    file = _model_file(Path(path))
    skeleton = read_skeleton(file)
    for target in chosen:
        try:
            prediction = predict(skeleton, file, target, inputs)
        except LimitError as error:
            raise past_limit(file, error) from None
        prediction = prediction if rewritten else advised(prediction)
        failures = placement_failures(prediction, frozenset(allow_cpu), frozenset(allow_warnings))
        yield AuditResult(
            **vars(prediction),
            model=str(path),
            target=target.name,
            basis="predicted",
            evidence=target.evidence,
            summary=summarise(prediction, target.name, failures),
            failures=tuple(failures),
        )


def _model_file(path: Path) -> Path:
    try:
        return path / "model.onnx" if (path / "model.onnx").is_file() else path
    except OSError:
        return path  # reading it names the cause
