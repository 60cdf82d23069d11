"""Take a trained model to a checked ONNX bundle for an AMD GPU. See docs/python-api.md."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime would upload the names of files and nodes. It reads this as it loads; workers inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Importing a subpackage binds its name here, once. Doing so now lets the function `audit` keep the name.
importlib.import_module("convert.audit")

from convert.api import audit, batch, bench, doctor, export, optimize, run, validate  # noqa: E402
from convert.errors import BadInputError, ConversionError, ConvertError, MissingRequirementError  # noqa: E402
from convert.version import __version__  # noqa: E402

if TYPE_CHECKING:
    from convert.audit.result import AuditResult
    from convert.batching.results import BatchResult, JobResult
    from convert.pipeline.benchmarking import BenchResult
    from convert.pipeline.inference import RunResult
    from convert.pipeline.results import ConversionResult, ParityResult, ValidationResult
    from convert.runtime.doctor.findings import DoctorResult

__all__ = [
    "AuditResult",
    "BadInputError",
    "BatchResult",
    "BenchResult",
    "ConversionError",
    "ConversionResult",
    "ConvertError",
    "DoctorResult",
    "JobResult",
    "MissingRequirementError",
    "ParityResult",
    "RunResult",
    "ValidationResult",
    "__version__",
    "audit",
    "batch",
    "bench",
    "doctor",
    "export",
    "optimize",
    "run",
    "validate",
]

_RESULT_MODULES = {
    "AuditResult": "audit.result",
    "BenchResult": "pipeline.benchmarking",
    "DoctorResult": "runtime.doctor.findings",
    "RunResult": "pipeline.inference",
    **dict.fromkeys(("BatchResult", "JobResult"), "batching.results"),
    **dict.fromkeys(("ConversionResult", "ParityResult", "ValidationResult"), "pipeline.results"),
}


def __getattr__(name: str) -> Any:
    """The result types import onnx, which `convert --help` should not wait for."""
    if name not in _RESULT_MODULES:
        raise AttributeError(f"module 'convert' has no attribute {name!r}")
    return getattr(importlib.import_module(f"convert.{_RESULT_MODULES[name]}"), name)
