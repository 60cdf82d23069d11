"""One conversion: the original graph, the stages, and the bundle."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convert.bundle.writing import check_destination, hashing_and_flushing, staging_folder
from convert.checks.checker import Checker
from convert.checks.diagnosis import Step
from convert.checks.labels import check_labels
from convert.errors import ConversionError, require
from convert.graph.precision import named_precision
from convert.graph.signature import inputs_of
from convert.graph.walk import opset_of
from convert.graph.write import holds_model
from convert.passes.simplify.simplifier import Simplifier
from convert.pipeline.accuracy import AccuracyJudge, with_samples_from_data
from convert.pipeline.caching import fetch_originals, store_originals
from convert.pipeline.exporting import EXPORT_FIX, load_and_export
from convert.pipeline.graph_files import write_graphs
from convert.pipeline.manifest import build_manifest
from convert.pipeline.onnx_originals import load_file
from convert.pipeline.original import Original
from convert.pipeline.plan import Plan, folder_for
from convert.pipeline.publishing import publish_bundle
from convert.pipeline.runner import run_stages
from convert.pipeline.stage import Context, Draft, Entries, Stage
from convert.pipeline.stages import STAGES
from convert.precision import coarsest
from convert.results.accuracy import Accuracy
from convert.results.conversion import ConversionResult
from convert.runtime.evaluate import Evaluator
from convert.system.processes import scratch_folder
from convert.system.progress import Timeline


def build(plan: Plan, timeline: Timeline) -> ConversionResult:
    require("onnxruntime", "cpu")
    stages = [stage for make in STAGES if (stage := make(plan))]
    evaluator = Evaluator(scan=next((stage.scan for stage in stages if stage.scan), None))
    graphs = math.prod(map(len, plan.recipe.buckets.values()))
    with scratch_folder() as scratch, Simplifier(scratch, graphs) as simplifier:
        if plan.recipe.simplify:
            simplifier.warm_up()
        originals, plan = _originals(plan, scratch, evaluator, timeline)
        if plan.labels:
            reference = originals[0].reference
            check_labels(plan.labels, plan.recipe.labels, reference.outputs, reference.task)
        drafts = []
        accuracy = AccuracyJudge(originals, plan, scratch, timeline.waiting) if plan.recipe.data else None
        for original in originals:
            checker = Checker(original.reference, plan.recipe.tolerances, evaluator)
            history = (Step("export", original.model, EXPORT_FIX),) if original.exporter else ()
            entries = Entries(notes=original.notes)
            context = Context(
                plan,
                original,
                checker,
                simplifier,
                timeline.waiting,
                entries,
                history,
                originals,
                accuracy=accuracy,
            )
            drafts.append(Draft(original.model, context))
        made = run_stages([each for each in stages if not each.is_check], drafts, timeline)
        return _write_and_check(made, [each for each in stages if each.is_check], timeline)


def _originals(
    plan: Plan, scratch: Path, evaluator: Evaluator, timeline: Timeline
) -> tuple[list[Original], Plan]:
    """The plan comes back with the keys that only loading reveals."""
    keys = plan.keys
    if keys.cache and keys.export and (cached := fetch_originals(keys.cache, keys.export, scratch, timeline)):
        return cached, plan
    recipe = with_samples_from_data(plan.recipe, scratch)
    originals = (load_file if keys.is_onnx else load_and_export)(recipe, scratch, evaluator, timeline)
    keys = keys.after_loading(originals[0].origins)
    # A wrong export is not cached: to say where it goes wrong, the framework has to be at hand.
    keys = keys if all(each.is_faithful for each in originals) else replace(keys, export=None)
    if keys.cache and keys.export:
        store_originals(keys.cache, keys.export, originals, timeline.stages)
    return originals, replace(plan, keys=keys)


def _write_and_check(drafts: Sequence[Draft], checks: list[Stage], timeline: Timeline) -> ConversionResult:
    plan, provenance = drafts[0].context.plan, drafts[0].context.original.provenance
    precision = coarsest(*(named_precision(each.model.proto) for each in drafts)).name
    shapes = [port.shape or () for each in drafts for port in inputs_of(each.model.proto)]
    folder = folder_for(plan.recipe, precision, shapes, random=provenance.weights.random)
    check_destination(folder)
    with staging_folder(folder) as staged:
        drafts = write_graphs(staged, drafts)
        for name, content in provenance.files.items():
            (staged / name).write_text(content, encoding="utf-8")
        with hashing_and_flushing(staged) as files:
            for each in drafts:
                _check_honoured(each.context)
            drafts = run_stages(checks, drafts, timeline)
        accuracy = _accuracy(drafts, timeline)
        manifest = build_manifest(drafts, files.result(), timeline.stages, accuracy)
        if manifest.fingerprint and plan.keys.cache:
            plan.keys.cache.store(manifest.fingerprint, manifest.to_json(), staged.iterdir())
        return publish_bundle(staged, manifest, folder)


def _accuracy(drafts: Sequence[Draft], timeline: Timeline) -> Accuracy | None:
    """The one check that takes all the graphs together."""
    if not (judge := drafts[0].context.accuracy):
        return None
    with timeline.stage("accuracy") as changes:
        found = judge.of([each.model for each in drafts])
        changes.append(f"{found.examples:,} examples against {found.against}")
    return found


def _check_honoured(context: Context) -> None:
    opset, target, file = context.entries.opset, context.plan.target, context.file
    model = context.shipped
    assert file and model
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
