"""`validate`: replay a bundle, or compare two ONNX files."""

import dataclasses
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from convert import bundle
from convert.checks.checker import Checker, check_on_cpu
from convert.checks.diagnosis import diagnose_pair
from convert.checks.provider import with_provider
from convert.errors import BadInputError
from convert.graph.signature import Port, inputs_of
from convert.graph.store import load_model
from convert.parity.measure import Reference
from convert.parity.traits import traits_of
from convert.passes.pin import pin_inputs
from convert.pipeline.original import check_file_loads, has_random_weights, open_onnx, start_from_file
from convert.pipeline.stage import Run
from convert.recipe.load import stored_recipe, with_options
from convert.recipe.types import Recipe
from convert.report.html.page import render_html
from convert.results.commands import Diagnosis, ParityResult, ValidationResult
from convert.runtime.cpu import RunError, borrowing_from
from convert.runtime.evaluate import evaluate
from convert.runtime.exact_kernels import has_inexact_kernels
from convert.runtime.providers import choose_backend
from convert.sources.source import Sample
from convert.system.processes import scratch_folder
from convert.system.progress import Progress, Timeline
from convert.targets.registry import get_target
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
    stored = bundle.read_bundle(folder)
    manifest, file = stored.manifest, folder / bundle.MODEL
    with bundle.reading_manifest(folder):
        recipe = stored_recipe(manifest["recipe"], _STORED_SETTINGS)
        described = zip(manifest["parity"]["samples"], stored.feeds, strict=True)
        samples = [
            Sample(sample["name"], sample["kind"], feed, sample.get("nan_only", False))
            for sample, feed in described
        ]
        name, random = manifest["parity"]["reference"], manifest["weights"]["random"]
    recipe = with_options(recipe, options)
    backend = choose_backend(recipe)
    with scratch_folder() as scratch, borrowing_from(backend):
        model = load_model(file, scratch)
        check_file_loads(model, file)
        reference = Reference(samples, stored.reference, traits_of(model), recipe.task, stored.selections)
        checker = Checker(reference, f"{name}, as stored", recipe.tolerances)
        on_cpu = check_on_cpu(model, checker, lambda _: _REPLAY)
        if not on_cpu.passed and has_inexact_kernels(model.proto):
            # An earlier release took the reference from the CPU provider's own kernels.
            plain = dataclasses.replace(checker, run_on_cpu=partial(evaluate, exact=False), last_run={})
            on_cpu = max(on_cpu, check_on_cpu(model, plain, lambda _: _REPLAY), key=lambda each: each.passed)
        parity = with_provider(on_cpu, model, file, checker, backend, Timeline(progress))
    problem = _record(stored, parity) if record else None
    if problem:
        parity = dataclasses.replace(
            parity, notes=[*parity.notes, f"The result is not added to the bundle: {problem}."]
        )
    return ValidationResult(parity.passed, file, random, parity, recorded=record and not problem)


def _record(stored: bundle.Bundle, parity: ParityResult) -> str | None:
    """Why it could not be done, if so. A read-only bundle is validated all the same."""
    entry = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "convert": __version__,
        "passed": parity.passed,
        "parity": parity.to_json(),
    }

    def add(manifest: dict[str, Any]) -> dict[str, Any]:
        if manifest["files"] != stored.manifest["files"]:
            raise BadInputError("another run has replaced it")
        return manifest | {"validations": [*manifest.get("validations", []), entry][-MOST_VALIDATIONS:]}

    try:
        bundle.amend(stored.folder, add, render_html)
    except (OSError, BadInputError) as error:
        return (getattr(error, "strerror", None) or str(error)).rstrip(".")
    return None


def validate_pair(
    path: Path, against: Path, options: Mapping[str, Any], progress: Progress | None = None
) -> ValidationResult:
    path, against = (
        side / bundle.MODEL if (side / bundle.MODEL).is_file() else side for side in (path, against)
    )
    recipe = with_options(Recipe(path.stem, str(path)), options)
    backend = choose_backend(recipe)
    with scratch_folder() as scratch, borrowing_from(backend):
        run = Run(recipe, get_target(None), scratch, Timeline())
        model = open_onnx(path, scratch, run.notes)
        # The model's own static shapes serve where the reference's are dynamic.
        stated = {spec.name for spec in recipe.inputs}
        own = [
            port.as_spec() for port in inputs_of(model.proto) if port.is_static and port.name not in stated
        ]
        other = open_onnx(against, scratch, [])
        fed = [port for port in inputs_of(other.proto) if port.name not in recipe.set]
        _check_same_inputs(inputs_of(model.proto), fed, path, against)
        run.recipe = dataclasses.replace(
            recipe, inputs=(*recipe.inputs, *(dataclasses.replace(spec, dtype=None) for spec in own))
        )
        start = start_from_file(run, against, other)
        shapes = {port.name: port.as_spec() for port in inputs_of(start.model.proto)}
        model = pin_inputs(model, [shapes[port.name] for port in inputs_of(model.proto)]).model
        # Either file may be the one that draws.
        mine, theirs = traits_of(model), start.checker.reference.traits
        traits = dataclasses.replace(theirs, random_nodes=mine.random_nodes or theirs.random_nodes)
        checker = dataclasses.replace(
            start.checker, reference=dataclasses.replace(start.checker.reference, traits=traits)
        )
        try:
            on_cpu = check_on_cpu(model, checker, partial(diagnose_pair, model, start.model, checker))
        except RunError as error:
            raise BadInputError(f"{path}: {error.cause}", "Check --input and --samples.") from error
        parity = with_provider(on_cpu, model, path, checker, backend, Timeline(progress))
        parity = dataclasses.replace(parity, notes=[*run.notes, *parity.notes])
        return ValidationResult(parity.passed, path, has_random_weights(model), parity)


def _check_same_inputs(mine: list[Port], theirs: list[Port], path: Path, against: Path) -> None:
    def kinds(ports: list[Port]) -> dict[str, str]:
        return {port.name: "float" if port.dtype in ("float16", "float32") else port.dtype for port in ports}

    if kinds(mine) != kinds(theirs):
        raise BadInputError(
            f"{path} takes {', '.join(map(str, mine))}, but {against} takes {', '.join(map(str, theirs))}.",
            "Two files can be compared when their inputs have the same names and types. "
            "--set gives a value to an input that only the reference has.",
        )
