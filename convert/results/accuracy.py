"""A model's accuracy on labelled data. Each field has the same name in the JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from convert.results.parity import Basis
from convert.version import SCHEMA


@dataclass(frozen=True)
class Metric:
    name: str
    value: float
    reference: float | None
    drop: float | None
    """How much worse the model is than the reference. It is negative for a better one."""
    margin: float
    """Half the 95% confidence interval of the `drop` or, without a reference, of the `value`."""


@dataclass(frozen=True)
class ClassResult:
    name: str
    value: float
    reference: float | None


@dataclass(frozen=True)
class Change:
    """An example that the two models answer differently."""

    example: str
    truth: str
    reference: str
    answer: str


@dataclass(frozen=True)
class Skipped:
    example: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    schema: int = SCHEMA
    passed: bool
    examples: int
    """Those that were scored."""
    metrics: list[Metric]
    """The first one is gated."""
    data: str
    against: str | None
    max_drop: float | None
    provider: str
    basis: Basis
    precision: str
    failures: list[str]
    non_finite: int
    """The examples for which the model gives NaN or an infinity. They count as wrong."""
    classes: list[ClassResult]
    """Those that lost most or, without a reference, the worst."""
    changed: int
    changes: list[Change]
    """Of the `changed` examples, those that lost most."""
    skipped: int
    skipped_examples: list[Skipped]
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class EvaluationResult(Accuracy):
    model: Path

    def to_json(self) -> dict[str, Any]:
        return msgspec.to_builtins(self, enc_hook=str)
