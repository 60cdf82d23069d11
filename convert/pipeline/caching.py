"""How an original graph and a stage's result are stored in the cache."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import onnx

from convert.checks.diagnosis import trace_of
from convert.data.samples import Sample, SampleKind, digest_of_arrays
from convert.graph.store import StoredModel, data_files
from convert.parity.measure import Reference
from convert.parity.traits import Traits
from convert.pipeline.original import Original
from convert.pipeline.stage import Context, Entries, Stage, StageResult
from convert.sources import cache_inputs
from convert.sources.source import Provenance
from convert.system.arrays import load_numbered, save_numbered
from convert.system.cache import Cache
from convert.system.hashing import digest_of
from convert.system.processes import scratch_folder
from convert.system.progress import StageRecord, Timeline

_ARRAY_FILES = ("feeds", "expected", "selections")


@dataclass(frozen=True)
class _CachedStage:
    model: str
    record: StageRecord
    entries: Entries


@dataclass(frozen=True)
class _CachedReference:
    samples: list[tuple[str, SampleKind, bool]]
    traits: Traits
    task: str | None
    name: str


@dataclass(frozen=True)
class _CachedOriginal:
    name: str
    model: str
    notes: list[str]
    exporter: str | None
    reference: _CachedReference
    further: _CachedReference | None


@dataclass(frozen=True)
class _CachedExport:
    records: list[StageRecord]
    provenance: Provenance
    originals: list[_CachedOriginal]


def stage_key(stage: Stage, model: StoredModel, context: Context) -> str:
    """It holds the very graph and reference that go in."""
    reference = (checker := context.checker).reference
    return digest_of(
        [stage.name, stage.settings, cache_inputs.tools()],
        [context.original.name, msgspec.to_builtins(context.shared)],
        [each.digest for it in context.originals if it.further for each in it.further.samples],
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


def store_originals(
    cache: Cache, key: str, originals: Sequence[Original], records: list[StageRecord]
) -> None:
    cached, files = [], set()
    with scratch_folder() as folder:
        for at, it in enumerate(originals):
            files |= {file := it.model.save(), *data_files(it.model)}
            save_numbered(folder / f"{at}.outputs.npz", it.outputs)
            own = _saved(it.reference, folder / str(at))
            further = _saved(it.further, folder / f"{at}.further") if it.further else None
            cached.append(_CachedOriginal(it.name, file.name, list(it.notes), it.exporter, own, further))
        whole = _CachedExport(records, originals[0].provenance, cached)
        cache.store(key, msgspec.to_builtins(whole), [*files, *folder.iterdir()])


def fetch_originals(cache: Cache, key: str, scratch: Path, timeline: Timeline) -> list[Original]:
    if (data := cache.fetch(key, scratch)) is None:
        return []
    cached, originals = msgspec.convert(data, _CachedExport), []
    timeline.add_cached(cached.records)
    for at, it in enumerate(cached.originals):
        model, reference = _model(scratch / it.model), _loaded(it.reference, scratch / str(at))
        outputs = load_numbered(scratch / f"{at}.outputs.npz", len(reference.samples))
        further = _loaded(it.further, scratch / f"{at}.further") if it.further else None
        trace = None if it.exporter else trace_of(model)
        original = Original(model, outputs, reference, cached.provenance, it.notes, it.exporter, trace)
        originals.append(replace(original, name=it.name, further=further))
    return originals


def _saved(reference: Reference, stem: Path) -> _CachedReference:
    arrays = [each.feed for each in reference.samples], reference.outputs, reference.selections
    for kind, each in zip(_ARRAY_FILES, arrays, strict=True):
        save_numbered(Path(f"{stem}.{kind}.npz"), each)
    samples = [(each.name, each.kind, each.nan_only) for each in reference.samples]
    return _CachedReference(samples, reference.traits, reference.task, reference.name)


def _loaded(cached: _CachedReference, stem: Path) -> Reference:
    feeds, expected, selections = (
        load_numbered(Path(f"{stem}.{kind}.npz"), len(cached.samples)) for kind in _ARRAY_FILES
    )
    samples = [
        Sample(name, kind, feed, nan_only)
        for (name, kind, nan_only), feed in zip(cached.samples, feeds, strict=True)
    ]
    return Reference(
        samples, expected, cached.traits, cached.task, list(filter(None, selections)), cached.name
    )


def _model(file: Path) -> StoredModel:
    return StoredModel(onnx.load(file, load_external_data=False), file.parent)
