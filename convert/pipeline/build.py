"""The order of the stages.

source ─ export ─ simplify ─ rewrite ─ pin ─ FP16 ─ audit ─ parity ─ gate ─ bundle
"""

import dataclasses
from functools import partial
from pathlib import Path

from convert import bundle
from convert.checks.audit import other_targets
from convert.checks.checker import check_on_cpu
from convert.checks.diagnosis import diagnose_stages
from convert.checks.placement import check_warning_codes
from convert.checks.provider import with_provider
from convert.errors import ConversionError, require
from convert.graph.signature import inputs_of
from convert.graph.store import StoredModel
from convert.graph.walk import opset_of
from convert.graph.write import holds_model, write_model
from convert.passes.pin import check_opset
from convert.passes.simplify.simplifier import Simplifier
from convert.pipeline.caching import remembered_stage, remembered_start
from convert.pipeline.manifest import Passes, build_manifest
from convert.pipeline.original import Start, start_from_file, start_from_framework
from convert.pipeline.plan import Plan, folder_for
from convert.pipeline.rewrite_stage import rewrite_stage
from convert.pipeline.stage import Run
from convert.pipeline.stages import changed_results, fp16_stage, pin_stage, simplify_stage
from convert.report.html.page import render_html
from convert.results.commands import ConversionResult, conversion_result
from convert.runtime.type_inference import uses_fp16
from convert.system.processes import scratch_folder
from convert.system.progress import Timeline


def build(plan: Plan, timeline: Timeline) -> ConversionResult:
    recipe, cache = plan.recipe, plan.fingerprint.cache
    if recipe.opset:
        check_opset(recipe.opset, plan.target)
    check_warning_codes(recipe.allow_warnings)
    require("onnxruntime", "cpu")

    with scratch_folder() as scratch, Simplifier(scratch) as simplifier:
        run = Run(recipe, plan.target, scratch, timeline)
        if recipe.simplify:
            simplifier.warm_up()
        begin = (
            partial(start_from_file, path=Path(recipe.source))
            if plan.fingerprint.is_onnx
            else start_from_framework
        )
        start, fingerprint = remembered_start(run, plan.fingerprint, partial(begin, run))
        model, checker = start.model, start.checker
        if recipe.simplify:
            model, _ = remembered_stage(
                run,
                cache,
                ["simplify"],
                model,
                checker,
                lambda: (simplify_stage(run, start, simplifier), None),
            )
        model, opset, rewrites = rewrite_stage(
            run, model, checker.reference.samples, partial(changed_results, run, start)
        )
        model = pin_stage(run, model, opset)
        fp32_bytes, fp16 = model.size, None
        if recipe.precision == "fp16":
            settings = ["fp16", recipe.fp16_mode, recipe.fp16_io, recipe.keep_fp32, plan.target.name]
            model, fp16 = remembered_stage(
                run, cache, settings, model, checker, partial(fp16_stage, run, model, checker)
            )
        plan = dataclasses.replace(plan, fingerprint=fingerprint)
        return _check_and_write(plan, run, start, model, opset, Passes(rewrites, fp16, fp32_bytes))


def _check_and_write(
    plan: Plan, run: Run, start: Start, model: StoredModel, opset: int, passes: Passes
) -> ConversionResult:
    recipe, reference = run.recipe, start.checker.reference
    precision = "fp16" if uses_fp16(model.proto) else recipe.precision
    shapes = [port.shape or () for port in inputs_of(model.proto)]
    folder = folder_for(recipe, precision, shapes, random=start.provenance.weights.random)
    bundle.check_destination(folder)
    with bundle.staging_folder(folder) as staged:
        file = staged / bundle.MODEL
        bundle.write_samples(
            staged, [sample.feed for sample in reference.samples], reference.outputs, reference.selections
        )
        with run.stage("audit") as changes:
            write_model(model, file)
            with bundle.settling(staged) as files:
                _check_honoured(file, model, start, opset, run)
                audit = dataclasses.replace(run.audit(model, reference.samples, file), model=bundle.MODEL)
                run.notes += [] if audit.passed else other_targets(file, audit, recipe)
            changes.append(f"{audit.outcome} on {audit.target}, predicted")
        with run.stage("parity") as changes:
            diagnose = partial(diagnose_stages, run.history, start.trace, start.checker, recipe)
            parity = check_on_cpu(model, start.checker, diagnose)
            changes.append(f"{len(parity.samples)} samples against {parity.reference}")
        parity = with_provider(parity, model, file, start.checker, plan.backend, run.timeline)
        passed = parity.passed and (audit.passed or not recipe.placement_gate)
        key = plan.bundle_key if passed and run.is_repeatable else None
        manifest = build_manifest(
            run, start, model, passed=passed, precision=precision, audit=audit, parity=parity, passes=passes,
            files=files, labels=plan.labels, fingerprint=key,
        )  # fmt: skip
        if key and plan.fingerprint.cache:
            plan.fingerprint.cache.store(key, manifest, staged.iterdir())
        bundle.describe(staged, manifest, render_html)
        folder = folder if passed else bundle.failed_folder(folder)
        bundle.publish(staged, folder)
    return conversion_result(manifest, folder)


def _check_honoured(file: Path, model: StoredModel, start: Start, opset: int, run: Run) -> None:
    # What is checked must be what is shipped.
    if not holds_model(file, model):
        raise ConversionError(
            "The written file is not the model that was made.", "Check the disk, and run again."
        )
    proto = model.proto
    shapes, wanted = (
        [(port.name, port.shape) for port in inputs_of(side)] for side in (proto, start.model.proto)
    )
    if opset_of(proto) not in (opset, 0) or shapes != wanted:
        raise ConversionError(
            f"The written model has opset {opset_of(proto)} and inputs {shapes}, "
            f"not opset {opset} and {wanted}.",
            "Try --no-simplify or another --exporter.",
        )
    if proto.ir_version > run.target.max_ir:
        raise ConversionError(
            f"The model needs IR version {proto.ir_version}, "
            f"and {run.target.name} loads up to {run.target.max_ir}.",
            "Choose a newer --target, or export the model without its newest types.",
        )
