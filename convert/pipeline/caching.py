"""How an original graph and a stage's result are stored in the cache."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import onnx

from convert.checks.checker import Checker
from convert.checks.diagnosis import trace_of
from convert.data.samples import Sample, SampleKind, digest_of_arrays
from convert.graph.store import StoredModel, data_files
from convert.parity.measure import Reference
from convert.parity.traits import Traits
from convert.pipeline.original import Original
from convert.pipeline.stage import Entries, Stage, StageResult
from convert.sources import cache_inputs
from convert.sources.source import Provenance
from convert.system.arrays import load_numbered, save_numbered
from convert.system.cache import Cache
from convert.system.hashing import digest_of
from convert.system.processes import scratch_folder
from convert.system.progress import StageRecord, Timeline

_ARRAY_FILES = ("feeds.npz", "expected.npz", "outputs.npz", "selections.npz")


@dataclass(frozen=True)
class _CachedStage:
    model: str
    record: StageRecord
    entries: Entries


@dataclass(frozen=True)
class _CachedOriginal:
    model: str
    records: list[StageRecord]
    notes: list[str]
    provenance: Provenance
    exporter: str | None
    samples: list[tuple[str, SampleKind, bool]]
    reference: tuple[Traits, str | None, str]


def stage_key(stage: Stage, model: StoredModel, checker: Checker) -> str:
    """It holds the very graph and reference that go in."""
    reference = checker.reference
    return digest_of(
        [stage.name, stage.settings, cache_inputs.tools()],
        hashlib.sha256(model.proto.SerializeToString(deterministic=True)).hexdigest(),
        [(each.name, each.kind, each.nan_only, each.digest) for each in reference.samples],
        [digest_of_arrays(each) for each in (*reference.outputs, *reference.selections)],
        [reference.task, reference.traits.precisions, checker.tolerances.to_json()],
    )


def store_stage(
    cache: Cache, key: str, before: StoredModel, result: StageResult, record: StageRecord
) -> None:
    # Weights files are named by their content, so those that went in are there whenever the key matches.
    file, weights = result.model.save(), set(data_files(result.model)) - set(data_files(before))
    cache.store(key, msgspec.to_builtins(_CachedStage(file.name, record, result.entries)), [file, *weights])


def fetch_stage(cache: Cache, key: str, scratch: Path, timeline: Timeline) -> StageResult | None:
    if (data := cache.fetch(key, scratch)) is None:
        return None
    cached = msgspec.convert(data, _CachedStage)
    timeline.add_cached([cached.record])
    return StageResult(_model(scratch / cached.model), cached.record.changes, cached.entries)


def store_original(cache: Cache, key: str, original: Original, records: list[StageRecord]) -> None:
    reference, file = original.reference, original.model.save()
    samples = [(each.name, each.kind, each.nan_only) for each in reference.samples]
    rest = reference.traits, reference.task, reference.name
    cached = _CachedOriginal(
        file.name, records, list(original.notes), original.provenance, original.exporter, samples, rest
    )
    arrays = (
        [each.feed for each in reference.samples],
        reference.outputs,
        original.outputs,
        reference.selections,
    )
    with scratch_folder() as folder:
        for name, each in zip(_ARRAY_FILES, arrays, strict=True):
            save_numbered(folder / name, each)
        cache.store(key, msgspec.to_builtins(cached), [file, *folder.iterdir(), *data_files(original.model)])


def fetch_original(cache: Cache, key: str, scratch: Path, timeline: Timeline) -> Original | None:
    if (data := cache.fetch(key, scratch)) is None:
        return None
    cached = msgspec.convert(data, _CachedOriginal)
    timeline.add_cached(cached.records)
    feeds, expected, outputs, selections = (
        load_numbered(scratch / name, len(cached.samples)) for name in _ARRAY_FILES
    )
    samples = [
        Sample(name, kind, feed, nan_only)
        for (name, kind, nan_only), feed in zip(cached.samples, feeds, strict=True)
    ]
    (traits, task, name), model = cached.reference, _model(scratch / cached.model)
    reference = Reference(samples, expected, traits, task, list(filter(None, selections)), name)
    original = Original(model, outputs, reference, cached.provenance, cached.notes, cached.exporter)
    return original if cached.exporter else replace(original, trace=trace_of(model))


def _model(file: Path) -> StoredModel:
    return StoredModel(onnx.load(file, load_external_data=False), file.parent)
