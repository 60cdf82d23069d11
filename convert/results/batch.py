"""What `batch` returns."""

from dataclasses import dataclass
from typing import Any

from convert.errors import EXIT_CHECK_FAILED, ConvertError
from convert.results.conversion import ConversionResult


@dataclass(frozen=True)
class JobResult:
    """Has a `conversion` or an `error`."""

    name: str
    source: str
    conversion: ConversionResult | None = None
    error: ConvertError | None = None
    up_to_date: bool = False
    """The bundle was there already, and was not built again."""
    seconds: float = 0.0
    attempts: int = 1
    """More than 1 after a lost worker."""

    @property
    def passed(self) -> bool:
        return self.conversion is not None and self.conversion.passed

    @property
    def exit_code(self) -> int:
        return self.error.exit_code if self.error else 0 if self.passed else EXIT_CHECK_FAILED

    def to_json(self) -> dict[str, Any]:
        fields = ("name", "source", "up_to_date", "seconds", "attempts", "exit_code")
        outcome = (
            self.conversion.to_json() if self.conversion else {"model": self.source, "error": str(self.error)}
        )
        return outcome | {"job": {field: getattr(self, field) for field in fields}}


@dataclass(frozen=True)
class BatchResult:
    jobs: list[JobResult]
    """In the order of the sources."""

    @property
    def passed(self) -> bool:
        return all(job.passed for job in self.jobs)

    @property
    def exit_code(self) -> int:
        return max((job.exit_code for job in self.jobs), default=0)

    def to_json(self) -> list[dict[str, Any]]:
        return [job.to_json() for job in self.jobs]
