"""Stages through the cache. After the export, a key holds the very graph and reference that go in."""

import dataclasses
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import onnx

from convert import bundle
from convert.checks.checker import Checker
from convert.checks.diagnosis import trace_of
from convert.graph.store import StoredModel, data_files
from convert.parity.measure import Reference
from convert.parity.traits import Traits
from convert.pipeline.cache_keys import Fingerprint
from convert.pipeline.original import Provenance, Start
from convert.pipeline.stage import Run
from convert.sources import cache_inputs
from convert.sources.source import Sample, SampleKind
from convert.system.cache import Cache
from convert.system.hashing import digest_of
from convert.system.processes import scratch_folder
from convert.system.progress import Stage

_SAMPLE_FILES = ("feeds.npz", "expected.npz", "outputs.npz", "selections.npz")


@dataclass(frozen=True)
class _Step:
    """What stages left behind, besides their files."""

    model_file: str
    stages: list[Stage]
    notes: list[str]
    recorded_as: str | None
    extra: Any


@dataclass(frozen=True)
class _StartFacts:
    samples: list[tuple[str, SampleKind, bool]]
    traits: Traits
    task: str | None
    reference_name: str
    always_fp16_limit: bool
    has_selections: bool
    provenance: Provenance


def remembered_start(run: Run, known: Fingerprint, begin: Callable[[], Start]) -> tuple[Start, Fingerprint]:
    if known.cache and known.export and (found := _replay(run, known.cache, known.export)):
        return _unpacked(run, *found, is_onnx=known.is_onnx), known
    marks = _marks(run)
    with cache_inputs.noting_origins() as origins:
        start = begin()
    known = known.after_loading(origins)
    # To say where a wrong export goes wrong, the framework has to be at hand.
    if known.export and start.checker.compare(start.model, start.outputs).differences:
        return start, dataclasses.replace(known, export=None)
    if known.cache and known.export:
        reference = start.checker.reference
        arrays = (
            [each.feed for each in reference.samples],
            reference.outputs,
            start.outputs,
            reference.selections,
        )
        with scratch_folder() as folder:
            for name, samples in zip(_SAMPLE_FILES, arrays, strict=True):
                bundle.save_numbered(folder / name, samples)
            files = [*folder.iterdir(), *data_files(start.model)]
            _store(run, known.cache, known.export, marks, start.model, _facts(start), files)
    return start, known


def remembered_stage(
    run: Run, cache: Cache | None, settings: Sequence[Any], model: StoredModel, checker: Checker,
    stage: Callable[[], tuple[StoredModel, Any]],
) -> tuple[StoredModel, Any]:  # fmt: skip
    """`settings` are the stage's name and options. It returns a model, and plain data."""
    if not cache:
        return stage()
    graph = hashlib.sha256(model.proto.SerializeToString(deterministic=True)).hexdigest()
    key = digest_of(settings, graph, _digest_of_reference(checker), cache_inputs.tools())
    if found := _replay(run, cache, key):
        return found
    marks = _marks(run)
    result, extra = stage()
    if run.is_repeatable:
        # Weights files are named by their content, so those that went in are there whenever the key matches.
        _store(run, cache, key, marks, result, extra, list(set(data_files(result)) - set(data_files(model))))
    return result, extra


def _marks(run: Run) -> tuple[int, int, int]:
    return len(run.timeline.stages), len(run.notes), len(run.history)


def _store(
    run: Run,
    cache: Cache,
    key: str,
    marks: tuple[int, int, int],
    model: StoredModel,
    extra: Any,
    files: list[Any],
) -> None:
    file, recorded_as = model.save(), next((name for name, _ in run.history[marks[2] :]), None)
    step = _Step(file.name, run.timeline.stages[marks[0] :], run.notes[marks[1] :], recorded_as, extra)
    cache.store(key, msgspec.to_builtins(step), [file, *files])


def _replay(run: Run, cache: Cache, key: str) -> tuple[StoredModel, Any] | None:
    if (data := cache.fetch(key, run.scratch)) is None:
        return None
    step = msgspec.convert(data, _Step)
    model = StoredModel(onnx.load(run.scratch / step.model_file, load_external_data=False), run.scratch)
    for stage in step.stages:
        run.timeline.add(dataclasses.replace(stage, cached=True))
    run.notes += step.notes
    run.history += [(step.recorded_as, model)] if step.recorded_as else []
    return model, step.extra


def _facts(start: Start) -> _StartFacts:
    checker, reference = start.checker, start.checker.reference
    return _StartFacts(
        [(each.name, each.kind, each.nan_only) for each in reference.samples],
        reference.traits, reference.task,
        checker.reference_name, checker.always_fp16_limit, bool(reference.selections), start.provenance,
    )  # fmt: skip


def _unpacked(run: Run, model: StoredModel, extra: Any, *, is_onnx: bool) -> Start:
    facts = msgspec.convert(extra, _StartFacts)
    feeds, expected, outputs, selections = (
        bundle.load_numbered(run.scratch / name, len(facts.samples)) for name in _SAMPLE_FILES
    )
    samples = [
        Sample(name, kind, feed, nan_only)
        for (name, kind, nan_only), feed in zip(facts.samples, feeds, strict=True)
    ]
    reference = Reference(
        samples, expected, facts.traits, facts.task, selections if facts.has_selections else []
    )
    checker = Checker(reference, facts.reference_name, run.recipe.tolerances, facts.always_fp16_limit)
    return Start(
        model, outputs, checker, trace_of(model) if is_onnx else lambda _: iter(()), facts.provenance
    )


def _digest_of_reference(checker: Checker) -> str:
    reference, values = checker.reference, hashlib.sha256()
    for arrays in (*(each.feed for each in reference.samples), *reference.outputs, *reference.selections):
        for name, array in arrays.items():
            plain = array.astype(str) if array.dtype == object else array
            values.update(repr((name, plain.dtype.str, plain.shape)).encode() + plain.tobytes())
    samples = [(each.name, each.kind, each.nan_only) for each in reference.samples]
    return digest_of(
        values.hexdigest(), samples, reference.task, vars(checker.tolerances), checker.always_fp16_limit
    )
