"""`validate BUNDLE`: replay a bundle, and record the result in it."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from convert.bundle.reading import Bundle
from convert.bundle.writing import amend
from convert.checks.checker import Checker, check_on_cpu
from convert.checks.provider import ProviderCheck
from convert.checks.verdict import failures_at_export, standing
from convert.data.samples import Sample
from convert.errors import BadInputError
from convert.graph.store import StoredModel, load_model
from convert.parity.measure import Reference
from convert.parity.traits import traits_of
from convert.recipe.load import with_options
from convert.report.html.page import render_html
from convert.results.conversion import ValidationResult
from convert.results.manifest import Allowances, Validation
from convert.results.parity import Diagnosis, ParityResult
from convert.runtime.cpu import cpu_beside
from convert.runtime.evaluate import Evaluator
from convert.runtime.exact_kernels import has_inexact_kernels
from convert.runtime.providers import Backend, choose_backend, with_idle_gpu_notes
from convert.sources.onnx_file import check_file_loads
from convert.system.processes import scratch_folder
from convert.system.progress import Progress, Timeline
from convert.version import __version__

MOST_VALIDATIONS = 50

_STORED_SETTINGS = ("tolerances", "task", "allow_cpu", "allow_warnings", "placement_gate")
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
    file, stored, samples = bundle.model, bundle.manifest.graph.parity, samples_of(bundle)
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
        parity = with_provider(on_cpu, model, file, checker, backend, Timeline(progress))
    allowances = Allowances(recipe.tolerances.agreement, recipe.allow_cpu, recipe.placement_gate)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    entry = Validation(now, __version__, parity.passed, parity, allowances)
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
    return ValidationResult(
        parity.passed and not earlier, file, is_random, parity, record and not problem, earlier
    )


def samples_of(bundle: Bundle) -> list[Sample]:
    return [
        Sample(each["name"], each["kind"], feed, each.get("nan_only", False))
        for each, feed in zip(bundle.manifest.graph.parity.samples, bundle.feeds, strict=True)
    ]


def with_provider(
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
