"""What `doctor` returns. Each field has the same name in the JSON."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

Level = Literal["ok", "note", "warning", "error"]


@dataclass(frozen=True)
class DoctorFinding:
    level: Level
    """Only an error keeps a model from the GPU."""
    code: str
    detail: str
    fix: str = ""
    """A shell command. What follows a # is advice."""


@dataclass(frozen=True)
class DoctorResult:
    findings: list[DoctorFinding]
    gpus: list[dict[str, Any]]
    rocm: str | None
    runtime: dict[str, Any]

    @property
    def passed(self) -> bool:
        return all(finding.level != "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {"schema": 1, "passed": self.passed} | dataclasses.asdict(self)
