"""Any command's result as a model and its checks: what the JUnit and the Markdown report share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from convert.checks.verdict import current_validations, padding_failures, preprocessing_failures
from convert.report.accuracy import accuracy_sections
from convert.report.parity import basis_of, parity_sections
from convert.report.section import Section
from convert.report.summary import (
    conversion_sections,
    padding_sections,
    placement_section,
    preprocessing_sections,
    validation_sections,
)
from convert.results.accuracy import Accuracy, EvaluationResult
from convert.results.batch import JobResult
from convert.results.conversion import ConversionResult, ValidationResult
from convert.results.manifest import Manifest
from convert.results.parity import ParityResult
from convert.results.placement import AuditResult


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    lines: list[str]
    message: str
    """The first reason why it failed."""
    waived: bool = False
    advice: Sequence[str] = ()


@dataclass(frozen=True)
class Suite:
    name: str
    passed: bool
    checks: list[Check] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    error: str | None = None
    seconds: float = 0.0
    random_weights: bool = False


def suite_of(
    result: AuditResult | ConversionResult | ValidationResult | JobResult | EvaluationResult,
) -> Suite:
    match result:
        case EvaluationResult():
            return Suite(str(result.model), result.passed, _accuracy(result), accuracy_sections(result))
        case JobResult(conversion=None):
            return Suite(result.name, False, error=str(result.error))
        case JobResult(conversion=ConversionResult() as conversion) | (ConversionResult() as conversion):
            return _conversion(str(conversion.model), Manifest.from_json(conversion.manifest))
        case ValidationResult():
            checks, sections = _parity(result.parity), validation_sections(result)
            checks += [Check("as it was made", False, [line], line) for line in result.earlier_failures[:1]]
            return Suite(
                str(result.model), result.passed, checks, sections, random_weights=result.random_weights
            )
    assert isinstance(result, AuditResult)
    checks, sections = [_placement(result, gated=True)], [placement_section(result, gated=True)]
    return Suite(f"{result.model} on {result.target}", result.passed, checks, sections)


def _conversion(name: str, manifest: Manifest) -> Suite:
    checks = [
        replace(each, name=f"{graph.name}: {each.name}") if graph.name else each
        for graph in manifest.worst_first
        for each in (_placement(graph.audit, gated=manifest.is_placement_gated), *_parity(graph.parity))
    ]
    is_waived = not padding_failures(manifest, manifest.recipe.get("allow_warnings") or ())
    checks += [
        Check("padding", bool(it.passed), it.lines, it.lines[1], is_waived, it.lines[-1:])
        for it in padding_sections(manifest)
    ]
    checks += [
        each for entry in current_validations(manifest) for each in _parity(entry.parity, "validation")
    ]
    is_waived = not preprocessing_failures(manifest, manifest.recipe.get("allow_warnings") or ())
    checks += [
        Check(
            f"preprocessing of {it.title.lower()}", it.passed, it.lines, it.lines[1], is_waived, it.lines[2:]
        )
        for it in preprocessing_sections(manifest)
        if it.passed is not None
    ]
    checks += _accuracy(manifest.accuracy)
    seconds = sum(stage.seconds or 0 for stage in manifest.stages if not stage.cached)
    sections, is_random = conversion_sections(manifest), manifest.weights.random
    return Suite(name, manifest.passed, checks, sections, seconds=seconds, random_weights=is_random)


def _accuracy(found: Accuracy | None) -> list[Check]:
    if not found:
        return []
    lines = [line for section in accuracy_sections(found) for line in section.lines]
    return [Check("accuracy", found.passed, lines, next(iter(found.failures), ""), advice=found.failures[1:])]


def _placement(audit: AuditResult, *, gated: bool) -> Check:
    lines = placement_section(audit, gated=gated).lines
    return Check(f"placement ({audit.basis})", audit.passed, lines, audit.summary, not gated, audit.failures)


def _parity(parity: ParityResult, title: str = "parity") -> list[Check]:
    sections = parity_sections(parity)
    advice = [f"{each.title}: {each.lines[0]}" for each in sections if each.passed is None]
    checks = []
    for run, section in zip(parity.runs, sections, strict=False):
        where = basis_of(run)
        where += (
            f", ONNX Runtime {run.runtime['onnxruntime']}" if run.runtime and run.basis != "reference" else ""
        )
        failure = next((f"{each.code}: {each.detail}" for each in run.failures), "")
        said = advice if failure else []
        name = title if section.title == "Parity" else f"{title} over {section.title.lower()}"
        checks.append(Check(f"{name} ({where})", not failure, [*section.lines, *said], failure, advice=said))
    return checks
