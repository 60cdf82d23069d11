"""Take a trained model to a checked ONNX bundle for an AMD GPU. See docs/python-api.md."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime would upload the names of files and nodes. It reads this as it loads; workers inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from convert.api import audit, batch, bench, doctor, evaluate, export, load, optimize, package, run, validate
from convert.errors import BadInputError, ConversionError, ConvertError, MissingRequirementError
from convert.version import __version__

if TYPE_CHECKING:
    from convert.results.accuracy import EvaluationResult
    from convert.results.batch import BatchResult, JobResult
    from convert.results.bench import BenchResult
    from convert.results.conversion import ConversionResult, ValidationResult
    from convert.results.deployment import PackageResult
    from convert.results.parity import ParityResult
    from convert.results.placement import AuditResult
    from convert.results.run import RunResult
    from convert.runtime.doctor.findings import DoctorResult
    from convert.serving.model import Model

__all__ = [
    "AuditResult",
    "BadInputError",
    "BatchResult",
    "BenchResult",
    "ConversionError",
    "ConversionResult",
    "ConvertError",
    "DoctorResult",
    "EvaluationResult",
    "JobResult",
    "MissingRequirementError",
    "Model",
    "PackageResult",
    "ParityResult",
    "RunResult",
    "ValidationResult",
    "__version__",
    "audit",
    "batch",
    "bench",
    "doctor",
    "evaluate",
    "export",
    "load",
    "optimize",
    "package",
    "run",
    "validate",
]

_RESULT_MODULES = {
    "AuditResult": "results.placement",
    "BenchResult": "results.bench",
    "DoctorResult": "runtime.doctor.findings",
    "EvaluationResult": "results.accuracy",
    "Model": "serving.model",
    "PackageResult": "results.deployment",
    "ParityResult": "results.parity",
    "RunResult": "results.run",
    **dict.fromkeys(("BatchResult", "JobResult"), "results.batch"),
    **dict.fromkeys(("ConversionResult", "ValidationResult"), "results.conversion"),
}


def __getattr__(name: str) -> Any:
    """The result types import onnx, which `convert --help` should not wait for."""
    if name not in _RESULT_MODULES:
        raise AttributeError(f"module 'convert' has no attribute {name!r}")
    return getattr(importlib.import_module(f"convert.{_RESULT_MODULES[name]}"), name)
