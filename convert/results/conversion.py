"""What `export`, `optimize` and `validate` return. Each field has the same name in the JSON."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from convert.results.deployment import WarmUp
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
    """Of several graphs, the worst."""
    opset: int
    precision: str
    audit: AuditResult
    parity: ParityResult
    manifest: dict[str, Any]
    """As stored in the bundle, where `model` is relative to the bundle."""

    def to_json(self) -> dict[str, Any]:
        audit = self.manifest["audit"] | {"model": self.audit.model}
        return self.manifest | {"model": str(self.model), "audit": audit}


def conversion_result(stored: dict[str, Any], folder: Path) -> ConversionResult:
    """`stored` is the content of the manifest's file."""
    graph = (manifest := Manifest.from_json(stored, folder)).graph
    model, audit = folder / graph.model, replace(manifest.audit, model=str(folder / manifest.audit.model))
    return ConversionResult(
        manifest.passed, folder, model, graph.opset, manifest.precision, audit, manifest.parity, stored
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
    graphs: dict[str, ParityResult] = field(default_factory=dict)
    """For a bundle of several graphs: the result of each, the worst first. `parity` is that one's."""
    warm_up: WarmUp | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "model": str(self.model),
            "passed": self.passed,
            "random_weights": self.random_weights,
            "recorded": self.recorded,
            "earlier_failures": list(self.earlier_failures),
            "parity": self.parity.to_json(),
            "warm_up": self.warm_up and vars(self.warm_up),
            "graphs": [{"name": name, "parity": each.to_json()} for name, each in self.graphs.items()],
        }
