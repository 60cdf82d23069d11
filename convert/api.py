"""The Python API. Each function does what the command of its name does, and returns a typed result.

A failed check is a result with `passed` false. Everything else raises a `ConvertError`.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

if TYPE_CHECKING:
    from convert.audit.result import AuditResult
    from convert.pipeline.results import ConversionResult, ValidationResult
    from convert.pipeline.run import Progress

StrPath = str | os.PathLike[str]


class ValidateOptions(TypedDict, total=False):
    """Recipe keys (docs/recipes.md) that bear on a comparison."""

    inputs: Sequence[str] | None
    batch: int | None
    samples: StrPath | None
    preprocessing: Mapping[str, Any] | None
    task: str | None
    tolerances: Mapping[str, float] | None
    provider: str | None
    runtime: StrPath | None


class OptimizeOptions(ValidateOptions, total=False):
    """Recipe keys that bear on an ONNX graph."""

    name: str | None
    opset: int | None
    simplify: bool | None
    simplify_timeout: float | None
    rewrite: bool | None
    fp16: bool | None
    fp16_mode: str | None
    fp16_io: bool | None
    keep_fp32: Sequence[str] | None
    target: str | None
    allow_cpu: Sequence[str] | None
    allow_warnings: Sequence[str] | None
    placement_gate: bool | None
    cache: bool | None
    output: StrPath | None


class ExportOptions(OptimizeOptions, total=False):
    """Recipe keys that bear on a framework's model."""

    weights: StrPath | None
    weights_sha256: str | None
    arguments: Mapping[str, Any] | None
    random_config: Mapping[str, Any] | None
    exporter: str | None
    outputs: Sequence[str] | None
    signature: str | None
    nchw: bool | None
    trust_code: bool | None


def export(
    source: StrPath, *, progress: Progress | None = None, **options: Unpack[ExportOptions]
) -> ConversionResult:
    """Take a recipe or a model (docs/sources.md) to a checked bundle.

    The options override the recipe. `progress` is called as each stage starts and as it ends.
    """
    from convert.pipeline.conversion import export_recipe
    from convert.recipe.load import find_recipe, with_options

    return export_recipe(with_options(find_recipe(os.fspath(source)), options), progress)


def optimize(
    model: StrPath, *, progress: Progress | None = None, **options: Unpack[OptimizeOptions]
) -> ConversionResult:
    """Run the same pipeline on an ONNX file, which is both its source and its reference."""
    from convert.pipeline.conversion import optimize_file
    from convert.recipe.load import with_options
    from convert.recipe.types import Recipe

    path = Path(model)
    return optimize_file(path, with_options(Recipe(path.stem, str(path)), options), progress)


def audit(
    model: StrPath,
    *,
    target: str | None = None,
    inputs: Sequence[str] = (),
    allow_cpu: Sequence[str] = (),
    allow_warnings: Sequence[str] = (),
) -> AuditResult:
    """Predict where each node of an ONNX file, or of a bundle's model, runs on an AMD target."""
    from convert.pipeline.auditing import audit_model
    from convert.recipe.keys import parse_options

    lists = parse_options({"inputs": inputs, "allow_cpu": allow_cpu, "allow_warnings": allow_warnings})
    return audit_model(os.fspath(model), target=target, **lists)


def validate(
    model: StrPath, *, against: StrPath | None = None, **options: Unpack[ValidateOptions]
) -> ValidationResult:
    """Replay a bundle against its stored reference or, with `against`, compare two ONNX files."""
    from convert.pipeline.validation import validate_bundle, validate_pair

    if against is None:
        return validate_bundle(Path(model), options)
    return validate_pair(Path(model), Path(against), options)
