"""What `bench` returns. Each field has the same name in the JSON."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from convert.version import SCHEMA


@dataclass(frozen=True)
class Timing:
    """One model on one provider, or in its framework. With an `error`, it has no figures."""

    provider: str
    runtime: dict[str, Any]
    precision: str
    placement: str | None = None
    """On a GPU provider: `gpu`, `split` or `cpu`, as observed."""
    compile_seconds: float | None = None
    first_run_seconds: float | None = None
    runs: int = 0
    median_ms: float | None = None
    p95_ms: float | None = None
    throughput: float | None = None
    """Rows of the batch a second, over all timed runs."""
    speedup: float | None = None
    """Throughput, as a multiple of the same model's on the CPU provider; without that, on the first."""
    against_first_model: float | None = None
    """Throughput, as a multiple of the first model's on the same provider."""
    error: str | None = None


@dataclass(frozen=True)
class BenchResult:
    model: str
    precision: str
    batch: int
    timings: list[Timing]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not any(timing.error for timing in self.timings)

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "passed": self.passed, "basis": "observed"} | dataclasses.asdict(self)
