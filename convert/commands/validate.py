"""`validate BUNDLE`: replay a bundle, and record the result in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from convert.bundle.layout import FURTHER, INPUTS, REFERENCE, SELECTIONS
from convert.bundle.reading import Bundle, BundledGraph
from convert.bundle.writing import amend
from convert.checks.checker import Checker, check_on_cpu
from convert.checks.further import Further, Graphs
from convert.checks.provider import ProviderCheck
from convert.checks.verdict import failures_at_export, standing
from convert.data.samples import Sample
from convert.errors import BadInputError
from convert.graph.stamp import unstamped
from convert.graph.store import load_model
from convert.parity.measure import Reference
from convert.parity.traits import traits_of
from convert.recipe.load import with_options
from convert.report.html.page import render_html
from convert.results.conversion import ValidationResult
from convert.results.deployment import WarmUp
from convert.results.manifest import Allowances, Validation
from convert.results.parity import Diagnosis, ParityResult
from convert.runtime.compile_cache import programs_in, stated_folder
from convert.runtime.cpu import cpu_beside
from convert.runtime.evaluate import Evaluator
from convert.runtime.exact_kernels import has_inexact_kernels
from convert.runtime.execution import execute
from convert.runtime.providers import Backend, choose_backend, with_idle_gpu_notes
from convert.sources.onnx_file import check_file_loads
from convert.system.arrays import Arrays
from convert.system.processes import scratch_folder
from convert.system.progress import Progress, Timeline
from convert.version import __version__

MOST_VALIDATIONS = 50

_STORED_SETTINGS = ("tolerances", "data", "max_drop", "task", "allow_cpu", "allow_warnings", "placement_gate")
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
    files = {each.record.name: each.model for each in bundle.graphs}
    recipe = with_options(bundle.recipe(_STORED_SETTINGS), options)
    backend, timeline = choose_backend(recipe), Timeline(progress)
    warm_up = _warmed(bundle, backend, timeline) if recipe.compile_cache else None
    with scratch_folder() as scratch:
        graphs = {name: (unstamped(load_model(file, scratch)), file) for name, file in files.items()}
        results = [(it, _replayed(it, graphs, backend, timeline)) for it in bundle.graphs]
    results.sort(key=lambda each: each[1].badness, reverse=True)
    worst, parity = results[0]
    allowances = Allowances(recipe.tolerances.agreement, recipe.allow_cpu, recipe.placement_gate)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    entry = Validation(now, __version__, parity.passed, parity, allowances, worst.record.name)
    notes = [
        f"The validation of {each.time} on {each.parity.provider} failed, at a limit of "
        f"{each.parity.tolerance:g}. That stands until one as strict passes there."
        for each in standing([*bundle.manifest.validations, entry])[:-1]
        if not each.passed
    ]
    if problem := _record(bundle, entry) if record else None:
        notes.append(f"The result is not added to the bundle: {problem}.")
    earlier, is_random = tuple(failures_at_export(bundle.manifest, recipe)), bundle.manifest.weights.random
    parity = replace(parity, notes=[*parity.notes, *notes])
    each = {graph.record.name: result for graph, result in results} if results[1:] else {}
    return ValidationResult(
        parity.passed and not earlier,
        worst.model,
        is_random,
        parity,
        record and not problem,
        earlier,
        each,
        warm_up,
    )


def _warmed(bundle: Bundle, backend: Backend, timeline: Timeline) -> WarmUp:
    """The replay that follows loads these very programs. It also reports a graph that fails here."""
    before = programs_in(folder := Path(stated_folder(backend)["compiled"]))

    def seconds() -> float:
        answers = (execute(backend, it.model, it.feeds[:1], waiting=timeline.waiting) for it in bundle.graphs)
        return sum(each.facts.get("load_seconds", 0) for each in answers)

    with timeline.stage("warm-up") as changes:
        first, new = seconds(), len(programs_in(folder) - before)
        changes.append(f"into {folder}")
        return WarmUp.of(folder, new, first, seconds() if new else first)


def _replayed(graph: BundledGraph, graphs: Graphs, backend: Backend, timeline: Timeline) -> ParityResult:
    recipe, cpu, stored = backend.settings, cpu_beside(backend), graph.record.parity
    model, file = graphs[graph.record.name]
    check_file_loads(model, file, cpu)
    arrays = (graph.numbered(kind, len(stored.samples)) for kind in (REFERENCE, SELECTIONS))
    name = f"{stored.reference}, as stored"
    reference = Reference(samples_of(graph), next(arrays), traits_of(model), recipe.task, next(arrays), name)
    checker = Checker(reference, recipe.tolerances, Evaluator(cpu))
    checker = checker.for_int8(recipe) if graph.record.int8 else checker
    on_cpu = check_on_cpu(model, checker, lambda _: _REPLAY)
    if not on_cpu.passed and has_inexact_kernels(model.proto):
        # An earlier release took the reference from the CPU provider's own kernels.
        plain = replace(checker, evaluator=Evaluator(cpu, exact=False))
        on_cpu = max(on_cpu, check_on_cpu(model, plain, lambda _: _REPLAY), key=lambda each: each.passed)
    further = None
    if listed := graph.further_samples:
        feeds, *rest = (
            graph.numbered(FURTHER + kind, len(listed)) for kind in (INPUTS, REFERENCE, SELECTIONS)
        )
        more = reference.with_samples(_samples(listed, feeds), *rest)
        further = Further(more, graph.bundle.manifest.generation, graphs)
        on_cpu = on_cpu.and_further(further.on_cpu(model, checker))
    return with_provider(
        on_cpu, ProviderCheck(model, file, checker, backend, timeline.waiting, further), timeline
    )


def samples_of(graph: BundledGraph) -> list[Sample]:
    return _samples(graph.record.parity.samples, graph.feeds)


def _samples(listed: Sequence[Mapping[str, Any]], feeds: Sequence[Arrays]) -> list[Sample]:
    return [
        Sample(each["name"], each["kind"], feed, each.get("nan_only", False))
        for each, feed in zip(listed, feeds, strict=True)
    ]


def with_provider(on_cpu: ParityResult, check: ProviderCheck, timeline: Timeline) -> ParityResult:
    if check.backend.is_own_cpu:
        return with_idle_gpu_notes(on_cpu, check.backend)
    with timeline.stage("provider") as changes:
        parity = check.beside(on_cpu)
        changes.append(check.described)
    return parity


def _record(bundle: Bundle, entry: Validation) -> str | None:
    """Why it could not be done, if so. A read-only bundle is validated all the same."""

    def add(current: Bundle) -> dict[str, Any]:
        if current.manifest.files != bundle.manifest.files:
            raise BadInputError("another run has replaced it")
        entries = [*current.stored.get("validations", []), msgspec.to_builtins(entry)]
        known = [*current.manifest.validations, entry]
        failures = [each for each in standing(known) if not each.passed]
        older = zip(entries[:-MOST_VALIDATIONS], known, strict=False)
        kept = [stored for stored, each in older if any(each is failure for failure in failures)]
        return current.stored | {"validations": [*kept, *entries[-MOST_VALIDATIONS:]]}

    try:
        amend(bundle.folder, add, render_html)
    except (OSError, BadInputError) as error:
        return (getattr(error, "strerror", None) or str(error)).rstrip(".")
    return None
