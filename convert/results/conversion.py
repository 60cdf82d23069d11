"""What `export`, `optimize` and `validate` return. Each field has the same name in the JSON."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from convert.results.manifest import Manifest
from convert.results.parity import ParityResult
from convert.results.placement import AuditResult
from convert.version import SCHEMA


@dataclass(frozen=True)
class ConversionResult:
    passed: bool
    bundle: Path
    """The folder that was written. It ends in `.failed` when a check failed."""
    model: Path
    opset: int
    precision: str
    audit: AuditResult
    parity: ParityResult
    manifest: dict[str, Any]
    """As stored in the bundle, where `model` is relative to the bundle."""

    def to_json(self) -> dict[str, Any]:
        model = str(self.model)
        return self.manifest | {"model": model, "audit": self.manifest["audit"] | {"model": model}}


def conversion_result(stored: dict[str, Any], folder: Path) -> ConversionResult:
    """`stored` is the content of the manifest's file."""
    graph = (manifest := Manifest.from_json(stored, folder)).graph
    audit = replace(graph.audit, model=str(model := folder / graph.model))
    return ConversionResult(
        manifest.passed, folder, model, graph.opset, graph.precision, audit, graph.parity, stored
    )


@dataclass(frozen=True)
class ValidationResult:
    passed: bool
    model: Path
    random_weights: bool
    parity: ParityResult
    recorded: bool = False
    """The result was added to the bundle's manifest."""
    earlier_failures: tuple[str, ...] = ()
    """The checks that the bundle failed when it was made. They fail this validation too."""

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "model": str(self.model),
            "passed": self.passed,
            "random_weights": self.random_weights,
            "recorded": self.recorded,
            "earlier_failures": list(self.earlier_failures),
            "parity": self.parity.to_json(),
        }
