"""Take a trained model to a checked ONNX bundle for an AMD GPU. See docs/python-api.md."""

import importlib
from typing import TYPE_CHECKING, Any

# Importing a subpackage binds its name here, once. Doing so now lets the function `audit` keep the name.
importlib.import_module("convert.audit")

from convert.api import audit, export, optimize, validate  # noqa: E402
from convert.errors import BadInputError, ConversionError, ConvertError, MissingRequirementError  # noqa: E402
from convert.version import __version__  # noqa: E402

if TYPE_CHECKING:
    from convert.audit.result import AuditResult
    from convert.pipeline.results import ConversionResult, ParityResult, ValidationResult

__all__ = [
    "AuditResult",
    "BadInputError",
    "ConversionError",
    "ConversionResult",
    "ConvertError",
    "MissingRequirementError",
    "ParityResult",
    "ValidationResult",
    "__version__",
    "audit",
    "export",
    "optimize",
    "validate",
]


def __getattr__(name: str) -> Any:
    """The result types import onnx, which `convert --help` should not wait for."""
    if name not in __all__:
        raise AttributeError(f"module 'convert' has no attribute {name!r}")
    return getattr(
        importlib.import_module(
            "convert.audit.result" if name == "AuditResult" else "convert.pipeline.results"
        ),
        name,
    )
