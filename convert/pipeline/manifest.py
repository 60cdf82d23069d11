"""Collects the stages' entries into a manifest."""

import importlib.metadata
import platform
from collections.abc import Sequence
from dataclasses import replace

from convert.bundle.layout import MODEL
from convert.checks.verdict import failed_checks
from convert.graph.precision import named_precision
from convert.graph.signature import inputs_of, outputs_of
from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes, opset_of
from convert.pipeline.stage import Draft
from convert.precision import BF16
from convert.results.accuracy import Accuracy
from convert.results.manifest import Edges, FileRecord, GraphRecord, Manifest, Size
from convert.system.progress import StageRecord
from convert.version import __version__

_LAYOUT_ORDERS = ((0, 3, 1, 2), (0, 2, 3, 1))
_LIBRARIES = ("numpy", "onnx", "onnx-ir", "onnxconverter_common", "onnxscript", "onnxsim")


def build_manifest(
    drafts: Sequence[Draft],
    files: dict[str, FileRecord],
    stages: list[StageRecord],
    accuracy: Accuracy | None,
) -> Manifest:
    context, entries = drafts[0].context, [each.context.entries for each in drafts]
    plan, original, source = context.plan, context.original, context.original.provenance
    versions = {"convert": __version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}
    manifest = Manifest(
        name=plan.recipe.name,
        passed=False,
        target=plan.target.name,
        nms=source.nms,
        labels=plan.labels or source.labels,
        preprocessing=source.checks,
        text=source.text,
        sound=source.sound,
        head=source.head,
        sizes=source.sizes,
        generation=source.generation,
        accuracy=accuracy,
        weights=source.weights,
        exporter=original.exporter,
        notes=list(dict.fromkeys(note for each in entries for note in each.notes)),
        recipe=replace(
            plan.recipe, preprocessing=source.preprocessing, task=original.reference.task
        ).to_json(),
        versions=versions | {"onnxruntime": context.checker.evaluator.cpu.version} | source.versions,
        files=files,
        stages=stages,
        graphs=[_record(each, files, is_alone=not drafts[1:]) for each in drafts],
    )
    if failed_checks(manifest):
        return manifest
    is_repeatable = all(each.is_repeatable for each in entries)
    return replace(manifest, passed=True, fingerprint=plan.bundle_key if is_repeatable else None)


def _record(draft: Draft, files: dict[str, FileRecord], *, is_alone: bool) -> GraphRecord:
    model, entries, original, file = (
        draft.model,
        draft.context.entries,
        draft.context.original,
        draft.context.file,
    )
    assert entries.audit and entries.parity and file
    size = (
        sum(each.bytes for name, each in files.items() if name.startswith(MODEL)) if is_alone else model.size
    )
    is_bf16 = draft.context.plan.precision is BF16
    return GraphRecord(
        name="" if is_alone else original.name,
        model=file.name,
        opset=opset_of(model.proto),
        ir_version=model.proto.ir_version,
        precision=named_precision(model.proto).name,
        inputs=inputs_of(model.proto),
        outputs=outputs_of(model.proto),
        layout_transposes=_layout_transposes(model) if original.provenance.channels_last else None,
        size=Size(size, entries.fp32_bytes or model.size),
        rewrites=entries.rewrites,
        fp16=None if is_bf16 else entries.fp16,
        bf16=entries.fp16 if is_bf16 else None,
        int8=entries.int8,
        parity=entries.parity,
        audit=entries.audit,
        edges=Edges(_reads(model)),
    )


def _reads(model: StoredModel) -> list[list[int]]:
    """For each of the audit's nodes, the positions of those whose outputs it reads."""
    producers: dict[str, int] = {}
    reads = []
    for position, node in enumerate(all_nodes(model.proto.graph)):
        reads.append(sorted({producers[name] for name in node.input if name in producers}))
        producers |= dict.fromkeys(filter(None, node.output), position)
    return reads


def _layout_transposes(model: StoredModel) -> int:
    transposes = (node for node in all_nodes(model.proto.graph) if node.op_type == "Transpose")
    return sum(tuple(each.ints) in _LAYOUT_ORDERS for node in transposes for each in node.attribute)
