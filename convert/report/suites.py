"""Any command's JSON as a model and its checks: what the JUnit and the Markdown report share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from convert.report.summary import (
    Json,
    Section,
    basis_of,
    conversion_sections,
    parity_sections,
    placement_section,
    standing_validations,
    validation_sections,
)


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


def suites_of(results: Sequence[Json]) -> list[Suite]:
    return [_suite(result) for result in results]


def _suite(result: Json) -> Suite:
    if "error" in result:
        return Suite(result.get("job", {}).get("name", result["model"]), False, error=result["error"])
    if "audit" in result:
        placement = _placement(result["audit"], gated=result["recipe"]["placement_gate"])
        later = standing_validations(result.get("validations", []))
        return Suite(
            result["model"],
            result["passed"],
            [
                placement,
                *_parity(result["parity"]),
                *(each for entry in later for each in _parity(entry["parity"], "validation")),
            ],
            conversion_sections(result),
            seconds=sum(stage["seconds"] for stage in result["stages"] if not stage.get("cached")),
            random_weights=result["weights"]["random"],
        )
    if "parity" in result:
        checks, sections = _parity(result["parity"]), validation_sections(result)
        return Suite(
            result["model"], result["passed"], checks, sections, random_weights=result["random_weights"]
        )
    name = f"{result['model']} on {result['target']}"
    return Suite(
        name, result["passed"], [_placement(result, gated=True)], [placement_section(result, gated=True)]
    )


def _placement(audit: Json, *, gated: bool) -> Check:
    lines = placement_section(audit, gated=gated).lines
    return Check(
        f"placement ({audit['basis']})",
        audit["passed"],
        lines,
        audit["summary"],
        not gated,
        audit["failures"],
    )


def _parity(parity: Json, title: str = "parity") -> list[Check]:
    sections = parity_sections(parity)
    advice = [f"{each.title}: {each.lines[0]}" for each in sections if each.passed is None]
    checks = []
    for run, section in zip(filter(None, (parity, parity["on_cpu"])), sections, strict=False):
        where = basis_of(run)
        where += (
            f", ONNX Runtime {run['runtime']['onnxruntime']}"
            if run.get("runtime") and run["basis"] != "reference"
            else ""
        )
        failure = next((f"{each['code']}: {each['detail']}" for each in run["failures"]), "")
        said = advice if failure else []
        checks.append(Check(f"{title} ({where})", not failure, [*section.lines, *said], failure, advice=said))
    return checks
