"""`validate`: replay a bundle, or compare two ONNX files."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from convert.bundle.layout import model_file
from convert.bundle.reading import Bundle
from convert.bundle.writing import amend
from convert.checks.checker import Checker, check_on_cpu
from convert.checks.diagnosis import diagnose_pair
from convert.checks.provider import ProviderCheck
from convert.data.samples import Sample
from convert.errors import BadInputError
from convert.graph.input_spec import Port
from convert.graph.signature import inputs_of
from convert.graph.store import StoredModel, load_model
from convert.parity.measure import Reference
from convert.parity.traits import traits_of
from convert.passes.pin import pin_inputs
from convert.pipeline.original import original_of_file
from convert.recipe.load import with_options
from convert.recipe.types import Recipe
from convert.report.html.page import render_html
from convert.results.conversion import ValidationResult
from convert.results.manifest import Validation
from convert.results.parity import Diagnosis, ParityResult
from convert.runtime.cpu import RunError, cpu_beside
from convert.runtime.evaluate import Evaluator
from convert.runtime.exact_kernels import has_inexact_kernels
from convert.runtime.providers import Backend, choose_backend, with_idle_gpu_notes
from convert.sources.onnx_file import check_file_loads, has_random_weights, open_onnx
from convert.system.processes import scratch_folder
from convert.system.progress import Progress, Timeline
from convert.version import __version__

MOST_VALIDATIONS = 50

_STORED_SETTINGS = ("tolerances", "task", "allow_cpu", "placement_gate")
_REPLAY = Diagnosis(
    None,
    None,
    "The model does not give the outputs that the bundle stores.",
    "Its report.html says whether it did at export; if so, this machine's ONNX Runtime computes differently.",
)


def validate_bundle(
    folder: Path, options: Mapping[str, Any], progress: Progress | None = None, *, record: bool = True
) -> ValidationResult:
    if any(map(options.get, ("samples", "inputs", "batch", "set"))):
        raise BadInputError(
            "A bundle is replayed on its own inputs.", "To use others, compare two files with --against."
        )
    bundle = Bundle(folder)
    file, stored = bundle.model, bundle.manifest.graph.parity
    samples = [
        Sample(each["name"], each["kind"], feed, each.get("nan_only", False))
        for each, feed in zip(stored.samples, bundle.feeds, strict=True)
    ]
    recipe = with_options(bundle.recipe(_STORED_SETTINGS), options)
    cpu = cpu_beside(backend := choose_backend(recipe))
    with scratch_folder() as scratch:
        check_file_loads(model := load_model(file, scratch), file, cpu)
        name = f"{stored.reference}, as stored"
        reference = Reference(
            samples, bundle.reference, traits_of(model), recipe.task, bundle.selections, name
        )
        checker = Checker(reference, recipe.tolerances, Evaluator(cpu))
        on_cpu = check_on_cpu(model, checker, lambda _: _REPLAY)
        if not on_cpu.passed and has_inexact_kernels(model.proto):
            # An earlier release took the reference from the CPU provider's own kernels.
            plain = replace(checker, evaluator=Evaluator(cpu, exact=False))
            on_cpu = max(on_cpu, check_on_cpu(model, plain, lambda _: _REPLAY), key=lambda each: each.passed)
        parity = _with_provider(on_cpu, model, file, checker, backend, Timeline(progress))
    if problem := _record(bundle, parity) if record else None:
        parity = replace(parity, notes=[*parity.notes, f"The result is not added to the bundle: {problem}."])
    return ValidationResult(
        parity.passed, file, bundle.manifest.weights.random, parity, record and not problem
    )


def validate_pair(
    path: Path, against: Path, options: Mapping[str, Any], progress: Progress | None = None
) -> ValidationResult:
    path, against = model_file(path), model_file(against)
    recipe = with_options(Recipe(path.stem, str(path)), options)
    evaluator = Evaluator(cpu_beside(backend := choose_backend(recipe)))
    with scratch_folder() as scratch:
        (model, notes), (other, _) = (open_onnx(each, scratch, evaluator.cpu) for each in (path, against))
        ports = inputs_of(model.proto)
        _check_same_inputs(
            ports, [port for port in inputs_of(other.proto) if port.name not in recipe.set], path, against
        )
        # The model's own static shapes serve where the reference's are dynamic.
        stated = {spec.name for spec in recipe.inputs}
        own = [
            replace(port.as_spec(), dtype=None)
            for port in ports
            if port.is_static and port.name not in stated
        ]
        original, _ = original_of_file(
            other, against, replace(recipe, inputs=(*recipe.inputs, *own)), evaluator
        )
        shapes = {port.name: port.as_spec() for port in inputs_of(original.model.proto)}
        model = pin_inputs(model, [shapes[port.name] for port in ports]).model
        # Either file may be the one that draws.
        mine, theirs = traits_of(model), original.reference.traits
        traits = replace(theirs, random_nodes=mine.random_nodes or theirs.random_nodes)
        checker = Checker(replace(original.reference, traits=traits), recipe.tolerances, evaluator)
        try:
            on_cpu = check_on_cpu(model, checker, partial(diagnose_pair, model, original.model, checker))
        except RunError as error:
            raise BadInputError(f"{path}: {error.cause}", "Check --input and --samples.") from error
        parity = _with_provider(on_cpu, model, path, checker, backend, Timeline(progress))
        parity = replace(parity, notes=[*notes, *original.notes, *parity.notes])
        return ValidationResult(parity.passed, path, has_random_weights(model), parity)


def _with_provider(
    on_cpu: ParityResult,
    model: StoredModel,
    file: Path,
    checker: Checker,
    backend: Backend,
    timeline: Timeline,
) -> ParityResult:
    if backend.is_own_cpu:
        return with_idle_gpu_notes(on_cpu, backend)
    check = ProviderCheck(model, file, checker, backend, timeline.waiting)
    with timeline.stage("provider") as changes:
        parity = check.beside(on_cpu)
        changes.append(check.described)
    return parity


def _record(bundle: Bundle, parity: ParityResult) -> str | None:
    """Why it could not be done, if so. A read-only bundle is validated all the same."""
    entry = Validation(datetime.now(UTC).isoformat(timespec="seconds"), __version__, parity.passed, parity)

    def add(current: Bundle) -> dict[str, Any]:
        if current.manifest.files != bundle.manifest.files:
            raise BadInputError("another run has replaced it")
        entries = [*current.stored.get("validations", []), msgspec.to_builtins(entry)]
        return current.stored | {"validations": entries[-MOST_VALIDATIONS:]}

    try:
        amend(bundle.folder, add, render_html)
    except (OSError, BadInputError) as error:
        return (getattr(error, "strerror", None) or str(error)).rstrip(".")
    return None


def _check_same_inputs(mine: list[Port], theirs: list[Port], path: Path, against: Path) -> None:
    def kinds(ports: list[Port]) -> dict[str, str]:
        return {port.name: "float" if port.dtype in ("float16", "float32") else port.dtype for port in ports}

    if kinds(mine) != kinds(theirs):
        raise BadInputError(
            f"{path} takes {', '.join(map(str, mine))}, but {against} takes {', '.join(map(str, theirs))}.",
            "Two files can be compared when their inputs have the same names and types. "
            "--set gives a value to an input that only the reference has.",
        )
