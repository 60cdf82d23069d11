"""From a framework's model to a graph, by the first exporter that gets it right."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from convert.checks.checker import Checker
from convert.data.constants import constants_of, with_constants
from convert.errors import ConversionError, brief
from convert.graph.editable import from_editable
from convert.graph.signature import inputs_of, outputs_of
from convert.graph.store import StoredModel, adopt_model, named_by_content
from convert.graph.walk import opset_of
from convert.parity.blank import with_noisy_blank_marked
from convert.parity.measure import Reference
from convert.parity.selections import selections_of
from convert.parity.traits import traits_of
from convert.passes.pin import pin
from convert.pipeline.original import Original, with_static_outputs
from convert.precision import FP32
from convert.recipe.types import DEFAULT_OPSET, Recipe
from convert.runtime.evaluate import Evaluator
from convert.sources.onnx_file import RANDOM_WEIGHTS_KEY
from convert.sources.opening import open_source
from convert.sources.source import Source
from convert.system.arrays import Arrays
from convert.system.progress import Timeline
from convert.targets.reasons import Hazard

EXPORT_FIX = "Try another --opset or, for PyTorch, --exporter: part of the model is exported wrongly."
_FOLDED = ("Constant", "Identity", "Shape")
_FROZEN_FIX = (
    "Write the choice with torch.where, or keep the value a tensor. "
    f"If every input gives the same there, add --allow-warning {Hazard.FROZEN_DATA}."
)


class _FrozenDataError(ConversionError):
    """A trace has recorded one sample's value, or its side of a branch, for every input."""


def load_and_export(recipe: Recipe, scratch: Path, evaluator: Evaluator, timeline: Timeline) -> Original:
    with timeline.stage("load") as changes:
        source = open_source(recipe, scratch)
        source = replace(
            source, samples=with_constants(source.samples, constants_of(recipe.set, source.inputs))
        )
        expected = source.run([sample.feed for sample in source.samples])
        changes.append(f"{recipe.source}, weights {source.provenance.weights.source.partition('@')[0]}")
    with timeline.stage("export") as changes:
        original = _by_best_exporter(source, expected, recipe, scratch, evaluator)
        changes.append(f"by the {original.exporter} exporter")
        return original.without_inputs(recipe.set)


def _by_best_exporter(
    source: Source, expected: list[Arrays], recipe: Recipe, scratch: Path, evaluator: Evaluator
) -> Original:
    """The first export that is right; else the first that is merely wrong, for parity to report."""
    problems: dict[str, str] = {}
    wrong, fix = [], "Try another --opset; --verbose shows more."
    for exporter in source.exporters if recipe.exporter == "auto" else [recipe.exporter]:
        try:
            original = _export(source, exporter, expected, recipe, scratch, evaluator)
        except ConversionError as error:
            problems[exporter] = error.cause.rstrip(".")
            fix = _FROZEN_FIX if isinstance(error, _FrozenDataError) else fix
            continue
        checker = Checker(original.reference, recipe.tolerances, evaluator)
        if not (faults := checker.compare(original.model, original.outputs).differences):
            skipped = (f"The {name} exporter was skipped: {problem}." for name, problem in problems.items())
            return replace(original, notes=[*source.notes, *skipped, *original.notes])
        problems[exporter] = faults[0].detail
        wrong.append(original)
    summary = "; ".join(f"{name}: {problem}" for name, problem in problems.items())
    if not wrong:
        raise ConversionError(f"{recipe.source} cannot be exported. {summary}.", fix)
    note = f"No exporter gave the framework's results. {summary}."
    return replace(wrong[0], notes=[*source.notes, *wrong[0].notes, note], is_faithful=False)


def _export(
    source: Source, exporter: str, expected: list[Arrays], recipe: Recipe, scratch: Path, evaluator: Evaluator
) -> Original:
    opset = recipe.opset or DEFAULT_OPSET
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        try:
            frozen = source.exporters[exporter](Path(folder, "model.onnx"), opset) or ()
        except (ConversionError, OSError, MemoryError):
            raise
        except Exception as error:  # exporters raise anything, and the dynamo one wraps it in pages of advice
            raise ConversionError(brief(error.__cause__ or error, 200)) from error
        if frozen and Hazard.FROZEN_DATA not in recipe.allow_warnings:
            raise _FrozenDataError(f"it would freeze {_frozen_values(frozen)}")
        model = named_by_content(adopt_model(Path(folder, "model.onnx"), scratch))
    model = _without_local_traces(model)
    # Dynamo writes opset 18 or later, which is lowered after the rewrites.
    model = pin(model, opset_of(model.proto)).model
    model = with_static_outputs(model, traits := traits_of(model), expected)
    if source.provenance.weights.random:
        onnx.helper.set_model_props(model.proto, {RANDOM_WEIGHTS_KEY: source.provenance.weights.source})
    ports = inputs_of(model.proto)
    if [str(port) for port in ports] != [str(spec) for spec in source.inputs]:
        raise ConversionError(f"it wrote the inputs {', '.join(map(str, ports))}")
    if [port.name for port in outputs_of(model.proto)] != list(expected[0]):
        raise ConversionError(f"it wrote the outputs {', '.join(map(str, outputs_of(model.proto)))}")
    may_fold = recipe.simplify and any(node.op_type in _FOLDED for node in model.proto.graph.node)
    outputs = evaluator.outputs(model, source.samples, may_be_final=not may_fold)
    samples = with_noisy_blank_marked(
        model, source.samples, outputs, recipe.tolerances.of(FP32), evaluator.cpu
    )
    selections = selections_of(model, traits, samples, evaluator.cpu, source.top_k_calls)
    reference = Reference(samples, expected, traits, recipe.task or source.task, selections, source.framework)
    notes = [f"As allowed, the graph has frozen {_frozen_values(frozen)}."] if frozen else []
    return Original(
        model, outputs, reference, source.provenance, notes, exporter, source.trace, source.origins
    )


def _frozen_values(places: Sequence[str]) -> str:
    more = f", and at {len(places) - 1} more {'places' if places[2:] else 'place'}" if places[1:] else ""
    return f"what the first sample gives at {places[0]}{more}"


def _without_local_traces(model: StoredModel) -> StoredModel:
    """Exporters write stack traces, with this machine's paths, into metadata and doc strings."""
    editable = ir.from_proto(model.proto)
    ClearMetadataAndDocStringPass()(editable)
    for node in editable.graph.all_nodes():
        for value in (*node.inputs, *node.outputs):
            if value is not None:
                value.metadata_props.clear()
    editable.metadata_props.clear()
    return from_editable(editable, model.folder)
