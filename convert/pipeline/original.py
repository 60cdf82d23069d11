"""The two ways into the pipeline: exporting a framework's model, and loading an ONNX file."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from convert.checks.checker import Checker
from convert.checks.diagnosis import Trace, trace_of
from convert.data.constants import constants_of, with_constants
from convert.data.dataset import own_samples
from convert.data.index_limits import index_limits
from convert.data.input_shapes import static_inputs
from convert.errors import BadInputError, ConversionError, brief
from convert.graph.editable import from_editable, to_editable
from convert.graph.signature import inputs_of, outputs_of
from convert.graph.store import StoredModel, adopt_model, load_model, named_by_content
from convert.graph.walk import fed_inputs, opset_of
from convert.graph.write import why_invalid
from convert.parity.blank import with_noisy_blank_marked
from convert.parity.measure import Reference
from convert.parity.selections import selections_of
from convert.parity.traits import ANY_LENGTH, traits_of
from convert.passes.pin import oldest_ir_version, pin, pin_inputs, pin_outputs, pin_values
from convert.pipeline.stage import Run
from convert.recipe.types import DEFAULT_OPSET, Preprocessing
from convert.runtime.cpu import RunError, check_loads
from convert.runtime.evaluate import evaluate
from convert.runtime.type_inference import uses_fp16
from convert.sources.opening import framework_versions, on_device, open_source
from convert.sources.source import Source, Weights
from convert.system.arrays import Arrays
from convert.system.hashing import sha256_of

# In the model's own metadata, so the mark survives when the file leaves its bundle.
RANDOM_WEIGHTS_KEY = "convert.random_weights"


@dataclass(frozen=True)
class Provenance:
    """What the manifest says of the source."""

    weights: Weights
    preprocessing: Preprocessing | None
    exporter: str | None = None
    suppression: dict[str, Any] | None = None
    channels_last: bool = False
    labels: list[str] | None = None
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Start:
    model: StoredModel
    outputs: list[Arrays]  # the model's own, on the reference's samples
    checker: Checker
    trace: Trace
    provenance: Provenance


def start_from_framework(run: Run) -> Start:
    recipe = run.recipe
    with run.stage("load") as changes:
        source = on_device(open_source(recipe, run.scratch), recipe.reference_device)
        constants = constants_of(recipe.set, source.inputs)
        source = dataclasses.replace(source, samples=with_constants(source.samples, constants))
        expected = [source.run(sample.feed) for sample in source.samples]
        run.notes += source.notes
        changes.append(f"{recipe.source}, weights {source.weights.source.partition('@')[0]}")
    with run.stage("export") as changes:
        start = _without_inputs(_export_with_fallback(source, expected, run), recipe.set)
        run.history.append(("export", start.model))
        changes.append(f"by the {start.provenance.exporter} exporter")
    return start


def start_from_file(run: Run, path: Path, opened: StoredModel | None = None) -> Start:
    with run.stage("load") as changes:
        model = opened or named_by_content(open_onnx(path, run.scratch, run.notes))
        inputs = static_inputs(inputs_of(model.proto), run.recipe)
        samples, notes = own_samples(run.recipe, inputs, index_limits(model.proto.graph))
        pinned = pin_inputs(model, inputs)
        try:
            outputs = evaluate(pinned.model, samples)
        except RunError as error:
            raise BadInputError(f"{path}: {error.cause}", "Check --input and --samples.") from error
        if uses_fp16(model.proto):
            notes.append(
                f"The reference, {path.name}, is itself FP16, so harm done by its conversion is not seen. "
                "To see that, validate it against the FP32 model."
            )
        run.notes += notes
        changes += [f"{path.name}, opset {opset_of(model.proto)}", *pinned.changes]
    # Before opset 22, ONNX infers a ceil_mode window that no runtime computes.
    static = [port.name for port in outputs_of(pinned.model.proto) if port.is_static]
    model = pin_outputs(pinned.model, {name: outputs[0][name].shape for name in static if name in outputs[0]})
    samples = with_noisy_blank_marked(model, samples, outputs, run.recipe.tolerances.fp32)
    traits = traits_of(model)
    selections = selections_of(model, traits, samples)
    reference = Reference(samples, outputs, traits, run.recipe.task, selections)
    checker = Checker(reference, path.name, run.recipe.tolerances, uses_fp16(model.proto))
    checker.outputs_of(model, known=outputs)
    weights = Weights(path.name, sha256_of(path), has_random_weights(model))
    start = Start(model, outputs, checker, trace_of(model), Provenance(weights, run.recipe.preprocessing))
    return _without_inputs(start, run.recipe.set)


def _without_inputs(start: Start, names: Collection[str]) -> Start:
    """These inputs have one value in all samples, which becomes a constant of the graph."""
    if not names:
        return start
    reference = start.checker.reference
    constants = {name: reference.samples[0].feed[name] for name in names}
    model = pin_values(start.model, constants)
    samples = [
        dataclasses.replace(
            each, feed={name: array for name, array in each.feed.items() if name not in names}
        )
        for each in reference.samples
    ]
    reference = dataclasses.replace(reference, samples=samples, traits=traits_of(model))
    checker = dataclasses.replace(start.checker, reference=reference)
    return dataclasses.replace(
        start, model=model, checker=checker, trace=lambda feed: start.trace(feed | constants)
    )


def open_onnx(path: Path, scratch: Path, notes: list[str]) -> StoredModel:
    """A user's file, with the harmless oddities of other tools put right."""
    model = load_model(path, scratch)
    graph = model.proto.graph
    if not (fed := fed_inputs(graph)):
        raise BadInputError(
            f"{path} has no inputs, so there is nothing to check.", "Export it with its inputs."
        )
    if stored := len(graph.input) - len(fed):
        notes.append(f"{path.name} lists {stored:,} weights as inputs; they are treated as constants.")
        del graph.input[:]
        graph.input.extend(fed)
    # The onnx package stamps its own IR version, which is often newer than any runtime's.
    model.proto.ir_version = oldest_ir_version(model.proto)
    if "topolog" in (why_invalid(model) or ""):
        with contextlib.suppress(ValueError):  # a cycle, which the runtime names below
            model = from_editable(to_editable(model), scratch)
    check_file_loads(model, path)
    return model


def check_file_loads(model: StoredModel, path: Path) -> None:
    try:
        check_loads(model.save())
    except RunError as error:
        raise BadInputError(f"{path}: {error.cause}", "convert audit may say more about the file.") from error


def has_random_weights(model: StoredModel) -> bool:
    return any(entry.key == RANDOM_WEIGHTS_KEY for entry in model.proto.metadata_props)


def _export_with_fallback(source: Source, expected: list[Arrays], run: Run) -> Start:
    """The first export that is right; else the first that is merely wrong, for parity to report."""
    recipe = run.recipe
    problems: dict[str, str] = {}
    wrong = []
    for exporter in source.exporters if recipe.exporter == "auto" else [recipe.exporter]:
        try:
            start = _export(source, exporter, expected, run)
        except ConversionError as error:
            problems[exporter] = error.cause.rstrip(".")
            continue
        if not (faults := start.checker.compare(start.model, start.outputs).differences):
            run.notes += [
                f"The {name} exporter was given up: {problem}." for name, problem in problems.items()
            ]
            return start
        problems[exporter] = faults[0].detail
        wrong.append(start)
    summary = "; ".join(f"{name}: {problem}" for name, problem in problems.items())
    if not wrong:
        raise ConversionError(
            f"{recipe.source} cannot be exported. {summary}.", "Try another --opset; --verbose shows more."
        )
    run.notes.append(f"No exporter gave the framework's results. {summary}.")
    return wrong[0]


def _export(source: Source, exporter: str, expected: list[Arrays], run: Run) -> Start:
    recipe, scratch = run.recipe, run.scratch
    opset = recipe.opset or DEFAULT_OPSET
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        try:
            source.exporters[exporter](Path(folder, "model.onnx"), opset)
        except (ConversionError, OSError, MemoryError):
            raise
        except Exception as error:  # exporters raise anything, and the dynamo one wraps it in pages of advice
            raise ConversionError(brief(error.__cause__ or error, 200)) from error
        model = named_by_content(adopt_model(Path(folder, "model.onnx"), scratch))
    model = _without_local_traces(model)
    # Dynamo writes opset 18 or later, which is lowered after the rewrites.
    model = pin(model, opset_of(model.proto)).model
    traits = traits_of(model)
    fixed = (name for name in expected[0] if ANY_LENGTH not in traits.ranked.get(name, ()))
    model = pin_outputs(model, {name: expected[0][name].shape for name in fixed})
    if source.weights.random:
        onnx.helper.set_model_props(model.proto, {RANDOM_WEIGHTS_KEY: source.weights.source})
    ports = inputs_of(model.proto)
    if [str(port) for port in ports] != [str(spec) for spec in source.inputs]:
        raise ConversionError(f"it wrote the inputs {', '.join(map(str, ports))}")
    if [port.name for port in outputs_of(model.proto)] != list(expected[0]):
        raise ConversionError(f"it wrote the outputs {', '.join(map(str, outputs_of(model.proto)))}")
    outputs = run.first_outputs(model, source.samples)
    samples = with_noisy_blank_marked(model, source.samples, outputs, recipe.tolerances.fp32)
    selections = selections_of(model, traits, samples, source)
    reference = Reference(samples, expected, traits, recipe.task or source.task, selections)
    checker = Checker(reference, source.framework, recipe.tolerances)
    checker.outputs_of(model, known=outputs)
    provenance = Provenance(
        source.weights, source.preprocessing, exporter, source.suppression, source.channels_last,
        source.labels, framework_versions(in_tensorflow=source.channels_last),
    )  # fmt: skip
    return Start(model, outputs, checker, source.trace, provenance)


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
