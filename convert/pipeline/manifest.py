"""Collects the stages' entries into a manifest."""

import importlib.metadata
import platform
from dataclasses import replace

from convert.bundle.layout import MODEL
from convert.checks.verdict import failed_checks
from convert.graph.signature import inputs_of, outputs_of
from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes, opset_of
from convert.pipeline.stage import Context
from convert.results.manifest import Edges, FileRecord, GraphRecord, Manifest, Size
from convert.system.progress import StageRecord
from convert.version import __version__

_LAYOUT_ORDERS = ((0, 3, 1, 2), (0, 2, 3, 1))
_LIBRARIES = ("numpy", "onnx", "onnx-ir", "onnxconverter_common", "onnxscript", "onnxsim")


def build_manifest(
    model: StoredModel,
    precision: str,
    context: Context,
    files: dict[str, FileRecord],
    stages: list[StageRecord],
) -> Manifest:
    plan, original, entries, source = (
        context.plan,
        context.original,
        context.entries,
        context.original.provenance,
    )
    assert entries.audit and entries.parity
    size = sum(file.bytes for name, file in files.items() if name.startswith(MODEL))
    graph = GraphRecord(
        model=MODEL,
        opset=opset_of(model.proto),
        ir_version=model.proto.ir_version,
        precision=precision,
        inputs=inputs_of(model.proto),
        outputs=outputs_of(model.proto),
        layout_transposes=_layout_transposes(model) if source.channels_last else None,
        size=Size(size, entries.fp32_bytes or model.size),
        rewrites=entries.rewrites,
        fp16=entries.fp16,
        parity=entries.parity,
        audit=entries.audit,
        edges=Edges(_reads(model)),
    )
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
        weights=source.weights,
        exporter=original.exporter,
        notes=list(entries.notes),
        recipe=replace(
            plan.recipe, preprocessing=source.preprocessing, task=original.reference.task
        ).to_json(),
        versions=versions | {"onnxruntime": context.checker.evaluator.cpu.version} | source.versions,
        files=files,
        stages=stages,
        graphs=[graph],
    )
    if failed_checks(manifest):
        return manifest
    return replace(manifest, passed=True, fingerprint=plan.bundle_key if entries.is_repeatable else None)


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
