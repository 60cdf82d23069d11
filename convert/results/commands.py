"""What `export`, `optimize` and `validate` return. Each field has the same name in the JSON."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from convert.bundle import MODEL
from convert.checks.parity import ParityFailure
from convert.results.parity import Divergence, NearTie, OutputParity
from convert.results.placement import SCHEMA, AuditResult

Basis = Literal["cpu", "emulated", "reference", "observed"]


@dataclass(frozen=True)
class Diagnosis:
    """Where a parity failure comes from."""

    stage: str | None
    """The stage that introduced the error; None between two files."""
    divergence: Divergence | None
    detail: str
    fix: str


@dataclass(frozen=True)
class ParityResult:
    passed: bool
    provider: str
    basis: Basis
    """`cpu`: FP32 on the CPU. `emulated`: FP16 emulated on the CPU. `reference`: run on MIGraphX's CPU
    reference kernels. `observed`: run on a GPU provider."""
    fp16_emulated: bool
    reference: str
    tolerance: float
    samples: list[dict[str, Any]]
    """The `name`, `kind` and `nan_only` of each."""
    outputs: list[OutputParity]
    failures: list[ParityFailure]
    diagnosis: Diagnosis | None
    random_nodes: list[str]
    notes: list[str]
    near_ties: list[NearTie]
    on_cpu: "ParityResult | None" = None
    """Beside an observed result, the CPU's. Both must pass."""
    runtime: dict[str, Any] | None = None
    """For a run on a provider or under --runtime: the versions, the GPU and the provider's options."""
    placement: dict[str, Any] | None = None
    """For a run on a GPU: where the provider put the nodes."""

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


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


def conversion_result(manifest: dict[str, Any], folder: Path) -> ConversionResult:
    model = folder / MODEL
    audit = msgspec.convert(manifest["audit"] | {"model": str(model)}, AuditResult)
    parity = msgspec.convert(manifest["parity"], ParityResult)
    return ConversionResult(
        manifest["passed"], folder, model, manifest["opset"], manifest["precision"], audit, parity, manifest
    )


@dataclass(frozen=True)
class ValidationResult:
    passed: bool
    model: Path
    random_weights: bool
    parity: ParityResult
    recorded: bool = False
    """The result was added to the bundle's manifest."""

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "model": str(self.model),
            "passed": self.passed,
            "random_weights": self.random_weights,
            "recorded": self.recorded,
            "parity": self.parity.to_json(),
        }
