"""The Python API. Each function does what the command of its name does, and returns a typed result.

A failed check is a result with `passed` false. Everything else raises a `ConvertError`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from convert.system.progress import Progress, Timeline

if TYPE_CHECKING:
    from convert.batching.results import BatchResult, JobResult
    from convert.commands.bench import BenchResult
    from convert.commands.run import RunResult
    from convert.results.commands import ConversionResult, ValidationResult
    from convert.results.placement import AuditResult
    from convert.runtime.doctor.findings import DoctorResult

StrPath = str | os.PathLike[str]


class DeviceOptions(TypedDict, total=False):
    """Recipe keys (docs/recipes.md) that say where a model runs."""

    runtime: StrPath | None
    device: int | None
    provider_timeout: float | None


class SessionOptions(DeviceOptions, total=False):
    require_gpu: bool | None
    provider_options: Mapping[str, Any] | None


class ProviderOptions(SessionOptions, total=False):
    provider: str | None
    cache: bool | None


class BenchOptions(SessionOptions, total=False):
    inputs: Sequence[str] | None
    batch: int | None
    trust_code: bool | None


class RunOptions(ProviderOptions, total=False):
    inputs: Sequence[str] | None
    batch: int | None
    preprocessing: Mapping[str, Any] | None
    task: str | None
    labels: StrPath | None
    output: StrPath | None


class ValidateOptions(ProviderOptions, total=False):
    """Recipe keys that bear on a comparison."""

    inputs: Sequence[str] | None
    batch: int | None
    samples: StrPath | None
    set: Mapping[str, Any] | Sequence[str] | None
    preprocessing: Mapping[str, Any] | None
    task: str | None
    tolerances: Mapping[str, float] | None
    allow_cpu: Sequence[str] | None
    placement_gate: bool | None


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
    allow_warnings: Sequence[str] | None
    labels: StrPath | None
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
    reference_device: str | None
    trust_code: bool | None


def export(
    source: StrPath, *, progress: Progress | None = None, **options: Unpack[ExportOptions]
) -> ConversionResult:
    """Take a recipe or a model (docs/sources.md) to a checked bundle.

    The options override the recipe. `progress` is called as each stage starts and as it ends.
    """
    from convert.commands.export import export_recipe
    from convert.recipe.load import find_recipe, with_options

    return export_recipe(with_options(find_recipe(os.fspath(source)), options), progress)


def optimize(
    model: StrPath, *, progress: Progress | None = None, **options: Unpack[OptimizeOptions]
) -> ConversionResult:
    """Run the same pipeline on an ONNX file, which is both its source and its reference."""
    from convert.commands.export import optimize_file
    from convert.recipe.load import with_options
    from convert.recipe.types import Recipe

    path = Path(model)
    return optimize_file(with_options(Recipe(path.stem, str(path)), options), progress)


def batch(
    *sources: StrPath,
    precisions: Sequence[str] | str = (),
    batches: Sequence[int] | int = (),
    jobs: int | None = None,
    job_timeout: float | None = None,
    shard: str | None = None,
    ray: str | None = None,
    progress: Callable[[JobResult], None] | None = None,
    **options: Unpack[ExportOptions],
) -> BatchResult:
    """Convert each source in each precision and batch size. `progress` is called as each job ends.

    `output` is the folder for all the bundles. A job's error is part of the result, and is not raised.
    """
    from convert.batching.jobs import expand, shard_of
    from convert.batching.scheduling import Workers, run_batch

    def watch(_running: list[str], ended: JobResult | None) -> None:
        if progress and ended:
            progress(ended)

    precisions = [precisions] if isinstance(precisions, str) else precisions
    batches = [batches] if isinstance(batches, int) else batches
    todo = shard_of(expand([os.fspath(source) for source in sources], precisions, batches, options), shard)
    return run_batch(todo, Workers(jobs, ray, job_timeout), watch)


def audit(
    model: StrPath,
    *,
    target: str | None = None,
    inputs: Sequence[str] = (),
    allow_cpu: Sequence[str] = (),
    allow_warnings: Sequence[str] = (),
    live: bool = False,
    **options: Unpack[ProviderOptions],
) -> AuditResult:
    """Predict where each node of an ONNX file, or of a bundle's model, runs on an AMD target.

    With `live`, ask the provider that the `options` name instead.
    """
    from convert.checks.audit import audit_model, refuse_live_options
    from convert.recipe.keys import parse_options

    lists = parse_options({"inputs": inputs, "allow_cpu": allow_cpu, "allow_warnings": allow_warnings})
    if not live:
        refuse_live_options(options)
        return audit_model(os.fspath(model), target=target, **lists)

    from convert.checks.live_audit import audit_live, live_backend
    from convert.recipe.load import settings_from

    return audit_live(
        os.fspath(model), live_backend(settings_from({**options, **lists, "target": target})), Timeline()
    )


def validate(
    model: StrPath,
    *,
    against: StrPath | None = None,
    record: bool = True,
    progress: Progress | None = None,
    **options: Unpack[ValidateOptions],
) -> ValidationResult:
    """Replay a bundle and `record` the result in it or, with `against`, compare two ONNX files."""
    from convert.commands.validate import validate_bundle, validate_pair

    if against is None:
        return validate_bundle(Path(model), options, progress, record=record)
    return validate_pair(Path(model), Path(against), options, progress)


def bench(
    *models: StrPath,
    providers: Sequence[str] = (),
    runs: int = 100,
    warmup: int = 10,
    seconds: float = 10.0,
    framework: bool = True,
    progress: Progress | None = None,
    **options: Unpack[BenchOptions],
) -> list[BenchResult]:
    """Time bundles or ONNX files on each provider and, with `framework`, a bundle's source too."""
    from convert.commands.bench import Bench, Effort, bench_backends
    from convert.recipe.load import settings_from

    settings = settings_from(options)
    timer = Bench(settings, bench_backends(settings, providers), Effort(runs, warmup, seconds), framework)
    return [timer.measure(os.fspath(model), Timeline(progress)) for model in models]


def run(
    model: StrPath,
    *files: StrPath,
    top: int = 5,
    threshold: float = 0.5,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> RunResult:
    """Run a bundle or an ONNX file on pictures, array files, or folders of them."""
    from convert.commands.run import run_model
    from convert.recipe.load import settings_from

    paths = [Path(file) for file in files]
    return run_model(
        Path(model), paths, settings_from(options), Timeline(progress), top=top, threshold=threshold
    )


def doctor(*, progress: Progress | None = None, **options: Unpack[DeviceOptions]) -> DoctorResult:
    """Examine this machine's driver, ROCm and ONNX Runtime. It changes nothing."""
    from convert.recipe.load import settings_from
    from convert.runtime.doctor.examine import examine

    with (timeline := Timeline(progress)).stage("examine"):
        return examine(settings_from(options), timeline.waiting)
