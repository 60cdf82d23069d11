"""From a framework's model to a graph, by the first exporter that gets it right."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from convert.checks.checker import Checker
from convert.checks.further import Further
from convert.data.constants import constants_of, with_constants
from convert.data.resized_samples import Bucket, buckets_of, other_batches
from convert.data.samples import Sample
from convert.errors import ConversionError, brief
from convert.graph.editable import from_editable
from convert.graph.signature import inputs_of, outputs_of
from convert.graph.store import StoredModel, adopt_model, named_by_content
from convert.graph.walk import opset_of
from convert.parity.blank import with_noisy_blank_marked
from convert.parity.measure import Reference
from convert.parity.selections import selections_of
from convert.parity.traits import traits_of
from convert.passes.pin import pin, pin_inputs
from convert.pipeline.original import Original, with_static_outputs
from convert.pipeline.sizing import with_sizes
from convert.precision import FP32
from convert.recipe.types import Recipe
from convert.results.generation import STEP
from convert.runtime.evaluate import Evaluator
from convert.sources.onnx_file import RANDOM_WEIGHTS_KEY
from convert.sources.opening import open_source
from convert.sources.source import ExportRequest, Source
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


@dataclass(frozen=True)
class _Wanted:
    """One graph, and what the framework gives for it."""

    name: str
    source: Source
    others: list[Sample]  # at other batch sizes
    expected: list[Arrays]
    expected_of_others: list[Arrays]


def load_and_export(
    recipe: Recipe, scratch: Path, evaluator: Evaluator, timeline: Timeline
) -> list[Original]:
    with timeline.stage("load") as changes:
        source = open_source(recipe, scratch)
        source = replace(
            source, samples=with_constants(source.samples, constants_of(recipe.set, source.inputs))
        )
        largest = Bucket("", source.inputs, source.samples)
        wanted = _parts(source) if source.parts else _sizes(source, largest, recipe)
        sequences = source.run([each.feed for each in source.samples]) if source.parts else []
        changes.append(f"{recipe.source}, weights {source.provenance.weights.source.partition('@')[0]}")
    originals: list[Original] = []
    for graph in wanted:
        with timeline.stage("export") as changes:
            original = _by_best_exporter(graph, recipe, scratch, evaluator)
            changes += filter(None, [graph.name, f"by the {original.exporter} exporter"])
        if source.parts and graph.name == STEP:
            traits = replace(original.reference.traits, precisions={})
            whole = replace(original.reference.with_samples(source.samples, sequences), traits=traits)
            original = replace(original, further=whole)
        originals.append(original.without_inputs(recipe.set))
    return with_sizes(originals, largest, source.run, recipe, timeline)


def _parts(source: Source) -> list[_Wanted]:
    return [
        _Wanted(name, part, [], part.run([each.feed for each in part.samples]), [])
        for name, part in source.parts.items()
    ]


def _sizes(source: Source, largest: Bucket, recipe: Recipe) -> list[_Wanted]:
    """In one call, for which TensorFlow loads the model once."""
    buckets = buckets_of(recipe.buckets, largest.inputs, largest.samples)
    others = [other_batches(each) if recipe.dynamic_batch else [] for each in buckets]
    feeds = [it.feed for each, more in zip(buckets, others, strict=True) for it in (*each.samples, *more)]
    outputs = iter(source.run(feeds))
    return [
        _Wanted(
            each.name,
            replace(source, inputs=each.inputs, samples=each.samples),
            more,
            [next(outputs) for _ in each.samples],
            [next(outputs) for _ in more],
        )
        for each, more in zip(buckets, others, strict=True)
    ]


def _by_best_exporter(graph: _Wanted, recipe: Recipe, scratch: Path, evaluator: Evaluator) -> Original:
    """The first export that is right; else the first that is merely wrong, for parity to report."""
    problems: dict[str, str] = {}
    source, wrong, fix = graph.source, [], "Try another --opset; --verbose shows more."
    for exporter in source.exporters if recipe.exporter == "auto" else [recipe.exporter]:
        try:
            original = _export(graph, exporter, recipe, scratch, evaluator)
        except ConversionError as error:
            problems[exporter] = error.cause.rstrip(".")
            fix = _FROZEN_FIX if isinstance(error, _FrozenDataError) else fix
            continue
        checker = Checker(original.reference, recipe.tolerances, evaluator)
        faults = checker.compare(original.model, original.outputs).differences
        if original.further and not faults:
            faults = Further(original.further, None, {}).on_cpu(original.model, checker).failures
        if not faults:
            skipped = (f"The {name} exporter was skipped: {problem}." for name, problem in problems.items())
            return replace(original, notes=[*source.notes, *skipped, *original.notes])
        problems[exporter] = faults[0].detail.rstrip(".")
        wrong.append(original)
    summary = "; ".join(f"{name}: {problem}" for name, problem in problems.items())
    if not wrong:
        raise ConversionError(f"{recipe.source} cannot be exported. {summary}.", fix)
    note = f"No exporter gave the framework's results. {summary}."
    return replace(wrong[0], notes=[*source.notes, *wrong[0].notes, note], is_faithful=False)


def _export(graph: _Wanted, exporter: str, recipe: Recipe, scratch: Path, evaluator: Evaluator) -> Original:
    source, expected, cpu = graph.source, graph.expected, evaluator.cpu
    model, frozen = _written(source, exporter, recipe, scratch)
    model = with_static_outputs(model, traits := traits_of(model), [*expected, *graph.expected_of_others])
    if source.provenance.weights.random:
        onnx.helper.set_model_props(model.proto, {RANDOM_WEIGHTS_KEY: source.provenance.weights.source})
    if [port.name for port in outputs_of(model.proto)] != list(expected[0]):
        raise ConversionError(f"it wrote the outputs {', '.join(map(str, outputs_of(model.proto)))}")
    may_fold = recipe.simplify and any(node.op_type in _FOLDED for node in model.proto.graph.node)
    outputs = evaluator.outputs(model, source.samples, may_be_final=not may_fold)
    samples = with_noisy_blank_marked(model, source.samples, outputs, recipe.tolerances.of(FP32), cpu)
    selections = selections_of(model, traits, samples, cpu, source.top_k_calls)
    task = source.task if source.provenance.generation else recipe.task or source.task
    reference = Reference(samples, expected, traits, task, selections, source.framework)
    notes = [f"As allowed, the graph has frozen {_frozen_values(frozen)}."] if frozen else []
    original = Original(
        model,
        outputs,
        reference,
        source.provenance,
        notes,
        exporter,
        source.trace,
        source.origins,
        name=graph.name,
        run=source.run,
        dataset=source.dataset,
    )
    if not graph.others:
        return original
    chosen = selections_of(model, traits, graph.others, cpu, source.top_k_calls) if selections else []
    return replace(original, further=reference.with_samples(graph.others, graph.expected_of_others, chosen))


def _written(
    source: Source, exporter: str, recipe: Recipe, scratch: Path
) -> tuple[StoredModel, Sequence[str]]:
    """Also returns the places at which a value is frozen."""
    ports = [spec.declared(recipe.dynamic_batch) for spec in source.inputs]
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path, opset = Path(folder, "model.onnx"), recipe.export_opset
        try:
            frozen = (
                source.exporters[exporter](ExportRequest(path, opset, ports, source.samples[0].feed)) or ()
            )
        except (ConversionError, OSError, MemoryError):
            raise
        except Exception as error:  # exporters raise anything, and the dynamo one wraps it in pages of advice
            raise ConversionError(brief(error.__cause__ or error, 200)) from error
        if frozen and Hazard.FROZEN_DATA not in recipe.allow_warnings:
            raise _FrozenDataError(f"it would freeze {_frozen_values(frozen)}")
        model = named_by_content(adopt_model(path, scratch))
    model = _without_local_traces(model)
    # Dynamo writes opset 18 or later, which is lowered after the rewrites.
    model = pin(model, opset_of(model.proto)).model
    written = inputs_of(model.proto)
    is_open = not all(port.is_static for port in written)
    if is_open and [port.name for port in written] == [port.name for port in ports]:
        model = pin_inputs(model, ports).model
    if inputs_of(model.proto) != ports:
        raise ConversionError(f"it wrote the inputs {', '.join(map(str, written))}")
    return model, frozen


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
