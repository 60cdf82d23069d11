"""One conversion: the original graph, the stages, and the bundle."""

from dataclasses import replace
from pathlib import Path

from convert.bundle.layout import MODEL
from convert.bundle.writing import check_destination, hashing_and_flushing, staging_folder, write_samples
from convert.checks.checker import Checker
from convert.checks.diagnosis import Step
from convert.checks.labels import check_labels
from convert.errors import ConversionError, require
from convert.graph.precision import precision_of
from convert.graph.signature import inputs_of
from convert.graph.store import StoredModel, named_by_content
from convert.graph.walk import opset_of
from convert.graph.write import holds_model, write_model
from convert.passes.simplify.simplifier import Simplifier
from convert.pipeline.caching import fetch_original, store_original
from convert.pipeline.exporting import EXPORT_FIX, load_and_export
from convert.pipeline.manifest import build_manifest
from convert.pipeline.original import Original, original_of_file
from convert.pipeline.plan import Plan, folder_for
from convert.pipeline.publishing import publish_bundle
from convert.pipeline.runner import run_stages
from convert.pipeline.stage import Context, Entries, Stage
from convert.pipeline.stages import STAGES
from convert.results.conversion import ConversionResult
from convert.runtime.evaluate import Evaluator
from convert.sources.onnx_file import open_onnx
from convert.system.processes import scratch_folder
from convert.system.progress import Timeline


def build(plan: Plan, timeline: Timeline) -> ConversionResult:
    require("onnxruntime", "cpu")
    stages = [stage for make in STAGES if (stage := make(plan))]
    evaluator = Evaluator(scan=next((stage.scan for stage in stages if stage.scan), None))
    with scratch_folder() as scratch, Simplifier(scratch) as simplifier:
        if plan.recipe.simplify:
            simplifier.warm_up()
        original, plan = _original(plan, scratch, evaluator, timeline)
        if plan.labels:
            check_labels(plan.labels, plan.recipe.labels, original.reference.outputs, original.reference.task)
        checker = Checker(original.reference, plan.recipe.tolerances, evaluator)
        history = (Step("export", original.model, EXPORT_FIX),) if original.exporter else ()
        context = Context(
            plan, original, checker, simplifier, timeline.waiting, Entries(notes=original.notes), history
        )
        model, context = run_stages(
            [each for each in stages if not each.is_check], original.model, context, timeline
        )
        return _write_and_check(model, [each for each in stages if each.is_check], context, timeline)


def _original(plan: Plan, scratch: Path, evaluator: Evaluator, timeline: Timeline) -> tuple[Original, Plan]:
    """The plan comes back with the keys that only loading reveals."""
    recipe, keys = plan.recipe, plan.keys
    if keys.cache and keys.export and (cached := fetch_original(keys.cache, keys.export, scratch, timeline)):
        return cached, plan
    if keys.is_onnx:
        with timeline.stage("load") as changes:
            model, notes = open_onnx(path := Path(recipe.source), scratch, evaluator.cpu)
            original, changes[:] = original_of_file(named_by_content(model), path, recipe, evaluator)
        original = replace(original, notes=[*notes, *original.notes])
    else:
        original = load_and_export(recipe, scratch, evaluator, timeline)
    keys = keys.after_loading(original.origins)
    # A wrong export is not cached: to say where it goes wrong, the framework has to be at hand.
    keys = keys if original.is_faithful else replace(keys, export=None)
    if keys.cache and keys.export:
        store_original(keys.cache, keys.export, original, timeline.stages)
    return original, replace(plan, keys=keys)


def _write_and_check(
    model: StoredModel, checks: list[Stage], context: Context, timeline: Timeline
) -> ConversionResult:
    plan, reference = context.plan, context.original.reference
    precision = precision_of(model.proto).name
    shapes = [port.shape or () for port in inputs_of(model.proto)]
    folder = folder_for(plan.recipe, precision, shapes, random=context.original.provenance.weights.random)
    check_destination(folder)
    with staging_folder(folder) as staged:
        write_samples(
            staged, [sample.feed for sample in reference.samples], reference.outputs, reference.selections
        )
        for name, content in context.original.provenance.files.items():
            (staged / name).write_text(content, encoding="utf-8")
        write_model(model, file := staged / MODEL)
        with hashing_and_flushing(staged) as files:
            _check_honoured(file, model, context)
            _, context = run_stages(checks, model, replace(context, file=file), timeline)
        manifest = build_manifest(model, precision, context, files.result(), timeline.stages)
        if manifest.fingerprint and plan.keys.cache:
            plan.keys.cache.store(manifest.fingerprint, manifest.to_json(), staged.iterdir())
        return publish_bundle(staged, manifest, folder)


def _check_honoured(file: Path, model: StoredModel, context: Context) -> None:
    opset, target = context.entries.opset, context.plan.target
    # What is checked must be what is shipped.
    if not holds_model(file, model):
        raise ConversionError(
            "The written file is not the model that was made.", "Check the disk, and run again."
        )
    proto = model.proto
    shapes, wanted = (
        [(port.name, port.shape) for port in inputs_of(side)]
        for side in (proto, context.original.model.proto)
    )
    if opset_of(proto) not in (opset, 0) or shapes != wanted:
        raise ConversionError(
            f"The written model has opset {opset_of(proto)} and inputs {shapes}, "
            f"not opset {opset} and {wanted}.",
            "Try --no-simplify or another --exporter.",
        )
    if proto.ir_version > target.max_ir:
        raise ConversionError(
            f"The model needs IR version {proto.ir_version}, and {target.name} loads up to {target.max_ir}.",
            "Choose a newer --target, or export the model without its newest types.",
        )
