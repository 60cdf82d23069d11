"""The Python API. Each function does what the command of its name does, and returns a typed result.

Keyword `options` are the keys of a recipe; see docs/recipes.md.
A failed check is a result with `passed` false. Everything else raises a `ConvertError`.
"""

from __future__ import annotations

import functools
import inspect
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from convert.errors import BadInputError, ConvertError, as_convert_error
from convert.recipe.types import OPTIONS
from convert.system.progress import Progress, Timeline

if TYPE_CHECKING:
    from convert.results.accuracy import EvaluationResult
    from convert.results.batch import BatchResult, JobResult
    from convert.results.bench import BenchResult
    from convert.results.conversion import ConversionResult, ValidationResult
    from convert.results.deployment import PackageResult
    from convert.results.placement import AuditResult
    from convert.results.run import RunResult
    from convert.runtime.doctor.findings import DoctorResult
    from convert.serving.model import Model

StrPath = str | os.PathLike[str]
P = ParamSpec("P")
R = TypeVar("R")
_OPTIONS_OF = {"batch": "export", "load": "run"}


def _command(function: Callable[P, R]) -> Callable[P, R]:
    """Warns of a keyword that has no effect, and turns any error but the caller's own into a ConvertError."""
    name, signature = function.__name__, inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        own_errors: list[Exception] = []
        if callable(progress := keywords.get("progress")):
            keywords["progress"] = functools.partial(_report, progress, own_errors)
        for key in [key for key in keywords if key in OPTIONS and key not in signature.parameters]:
            if keywords[key] is not None and _OPTIONS_OF.get(name, name) not in OPTIONS[key].commands:
                warnings.warn(f"The keyword {key!r} has no effect on convert.{name}.", stacklevel=2)
            if key == "source":  # it would replace the model that was named
                del keywords[key]
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise BadInputError(f"Bad call of convert.{name}: {error}.", "See docs/python-api.md.") from error
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            if isinstance(error, ConvertError) or error in own_errors:
                raise
            raise as_convert_error(error) from error

    return call


def _report(progress: Callable[[Any], None], errors: list[Exception], event: Any) -> None:
    try:
        progress(event)
    except Exception as error:  # a caller can raise to stop the work
        errors.append(error)
        raise


def _text(path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise BadInputError(f"{path!r} is not a path or a name.", "Give a string or a Path.")
    return os.path.expanduser(path)  # noqa: PTH111  # a Path would drop the ./ of ./resnet50


@_command
def export(source: StrPath, *, progress: Progress | None = None, **options: Any) -> ConversionResult:
    """Take a recipe or a model (docs/sources.md) to a checked bundle.

    The options override the recipe. `progress` is called as each stage starts and as it ends.
    """
    from convert.commands.export import export, recipe_to_export

    return export(recipe_to_export(_text(source), options), progress)


@_command
def optimize(model: StrPath, *, progress: Progress | None = None, **options: Any) -> ConversionResult:
    """Run the same pipeline on an ONNX file, which is its own reference, or on a recipe that names one."""
    from convert.commands.export import optimize, recipe_to_optimize

    return optimize(recipe_to_optimize(_text(model), options), progress)


@_command
def batch(
    *sources: StrPath,
    precisions: Sequence[str] | str = (),
    batches: Sequence[int] | int = (),
    jobs: int | None = None,
    job_timeout: float | None = None,
    shard: str | None = None,
    ray: str | None = None,
    progress: Callable[[JobResult], None] | None = None,
    **options: Any,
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
    todo = shard_of(expand([_text(source) for source in sources], precisions, batches, options), shard)
    return run_batch(todo, Workers(jobs, ray, job_timeout), watch)


@_command
def audit(
    model: StrPath,
    *,
    target: str | None = None,
    inputs: Sequence[str] = (),
    allow_cpu: Sequence[str] = (),
    allow_warnings: Sequence[str] = (),
    live: bool = False,
    **options: Any,
) -> AuditResult:
    """Predict where each node of an ONNX file, or of a bundle's model, runs on an AMD target.

    With `live`, ask the provider that the `options` name instead.
    """
    from convert.commands.audit import observer, predictor

    options |= {"inputs": inputs, "allow_cpu": allow_cpu, "allow_warnings": allow_warnings}
    if live:
        return observer(options | {"target": target})(_text(model), Timeline())
    return predictor([target], options)(_text(model))[0]


@_command
def validate(
    model: StrPath,
    *,
    against: StrPath | None = None,
    record: bool = True,
    progress: Progress | None = None,
    **options: Any,
) -> ValidationResult:
    """Replay a bundle and `record` the result in it or, with `against`, compare two ONNX files."""
    from convert.commands.compare import validate_pair
    from convert.commands.validate import validate_bundle

    if against is None:
        return validate_bundle(Path(_text(model)), options, progress, record=record)
    return validate_pair(Path(_text(model)), Path(_text(against)), options, progress)


@_command
def evaluate(
    model: StrPath, *, against: StrPath | None = None, progress: Progress | None = None, **options: Any
) -> EvaluationResult:
    """Measure a bundle's or an ONNX file's accuracy on `data`, and compare it with that of `against`."""
    from convert.commands.evaluate import evaluate_model
    from convert.recipe.load import settings_from

    other = None if against is None else Path(_text(against))
    return evaluate_model(Path(_text(model)), other, settings_from(options), Timeline(progress))


@_command
def bench(
    *models: StrPath,
    providers: Sequence[str] = (),
    runs: int = 100,
    warmup: int = 10,
    seconds: float = 10.0,
    framework: bool = True,
    progress: Progress | None = None,
    **options: Any,
) -> list[BenchResult]:
    """Time bundles or ONNX files on each provider and, with `framework`, a bundle's source too.

    There is one result for each graph.
    """
    from convert.commands.bench import Bench, Effort, bench_backends
    from convert.recipe.load import settings_from

    settings = settings_from(options)
    timer = Bench(settings, bench_backends(settings, providers), Effort(runs, warmup, seconds), framework)
    return [each for model in models for each in timer.measure(_text(model), Timeline(progress))]


@_command
def run(
    model: StrPath,
    *files: StrPath,
    texts: Sequence[str] | str = (),
    pairs: Sequence[str] | str = (),
    top: int = 5,
    threshold: float = 0.5,
    progress: Progress | None = None,
    **options: Any,
) -> RunResult:
    """Run a bundle or an ONNX file on `texts`, and on files or folders of pictures, sounds, texts or arrays.

    `pairs` has the second text of each pair.
    """
    from convert.commands.run import Given, run_model
    from convert.recipe.load import settings_from

    texts, pairs = ([each] if isinstance(each, str) else list(each) for each in (texts, pairs))
    given = Given([Path(_text(file)) for file in files], texts, pairs)
    return run_model(
        Path(_text(model)), given, settings_from(options), Timeline(progress), top=top, threshold=threshold
    )


@_command
def load(
    model: StrPath, *, allow_cpu: Sequence[str] = (), placement_gate: bool = True, **options: Any
) -> Model:
    """Open a bundle or an ONNX file to serve it. It raises if a node falls back that was not allowed to."""
    from convert.recipe.load import settings_from
    from convert.serving.loading import load_model

    options |= {"allow_cpu": allow_cpu, "placement_gate": placement_gate}
    return load_model(Path(_text(model)), settings_from(options))


@_command
def package(
    bundle: StrPath,
    *,
    format: str,
    output: StrPath,
    name: str | None = None,
    max_batch: int | None = None,
    compile_cache: StrPath | None = None,
    allow_failed: bool = False,
    allow_random: bool = False,
    require_gpu: bool = False,
) -> PackageResult:
    """Write a bundle as a Triton model repository or as an MLflow model. See docs/deployment.md."""
    from convert.bundle.reading import Bundle
    from convert.commands.package import package_bundle
    from convert.deployment.request import Gate, PackageRequest

    path, cache = Path(_text(bundle)), _text(compile_cache) if compile_cache else None
    request = PackageRequest(
        Bundle.at(path) or Bundle(path), path, Path(_text(output)), name, max_batch, cache
    )
    return package_bundle(request, format, Gate(allow_failed, allow_random, require_gpu))


@_command
def doctor(*, progress: Progress | None = None, **options: Any) -> DoctorResult:
    """Examine this machine's driver, ROCm and ONNX Runtime. It changes nothing."""
    from convert.recipe.load import settings_from
    from convert.runtime.doctor.examine import examine

    with (timeline := Timeline(progress)).stage("examine"):
        return examine(settings_from(options), timeline.waiting)
