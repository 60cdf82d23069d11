"""The manifest: everything about one conversion. Every report is drawn from it."""

import dataclasses
import importlib.metadata
import platform
import sys
from typing import Any

from convert.bundle import BUNDLE_FORMAT, MODEL
from convert.graph.signature import inputs_of, outputs_of
from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes, opset_of
from convert.pipeline.original import Start
from convert.pipeline.stage import Run
from convert.results.commands import ParityResult
from convert.results.placement import SCHEMA, AuditResult
from convert.version import __version__

_LAYOUT_ORDERS = ((0, 3, 1, 2), (0, 2, 3, 1))
_ALWAYS_USED = ("numpy", "onnx", "onnx-ir", "onnxsim")
_USED_IF_IMPORTED = ("onnxconverter_common", "onnxruntime", "onnxscript")


@dataclasses.dataclass(frozen=True)
class Passes:
    """The entries of the stages that change the graph."""

    rewrites: dict[str, Any] | None
    fp16: dict[str, Any] | None
    fp32_bytes: int


def build_manifest(
    run: Run,
    start: Start,
    model: StoredModel,
    *,
    passed: bool,
    precision: str,
    audit: AuditResult,
    parity: ParityResult,
    passes: Passes,
    files: dict[str, dict[str, Any]],
    labels: list[str] | None,
    fingerprint: str | None,
) -> dict[str, Any]:
    source = start.provenance
    recipe = dataclasses.replace(
        run.recipe, preprocessing=source.preprocessing, task=start.checker.reference.task
    )
    return {
        "schema": SCHEMA,
        "bundle_format": BUNDLE_FORMAT,
        "name": recipe.name,
        "model": MODEL,
        "passed": passed,
        "target": run.target.name,
        "opset": opset_of(model.proto),
        "ir_version": model.proto.ir_version,
        "precision": precision,
        "inputs": [port.to_json() for port in inputs_of(model.proto)],
        "outputs": [port.to_json() for port in outputs_of(model.proto)],
        "layout_transposes": _layout_transposes(model) if source.channels_last else None,
        "nms": source.suppression,
        "labels": labels or source.labels,
        "weights": dataclasses.asdict(source.weights),
        "exporter": source.exporter,
        "size": {
            "bytes": sum(file["bytes"] for name, file in files.items() if name.startswith(MODEL)),
            "fp32_bytes": passes.fp32_bytes,
        },
        "notes": run.notes,
        "recipe": recipe.to_json(),
        "versions": _versions() | source.versions,
        "files": files,
        "fingerprint": fingerprint,
        "stages": [dataclasses.asdict(stage) for stage in run.timeline.stages],
        "rewrites": passes.rewrites,
        "fp16": passes.fp16,
        "parity": parity.to_json(),
        "audit": audit.to_json(),
        "graph": {"reads": _reads(model)},
        "validations": [],
    }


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


def _versions() -> dict[str, str]:
    return {
        "convert": __version__,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in _ALWAYS_USED},
        **{name: str(sys.modules[name].__version__) for name in _USED_IF_IMPORTED if sys.modules.get(name)},
    }
