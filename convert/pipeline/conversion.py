"""`export` and `optimize`: the order of the stages.

source ─ export ─ simplify ─ rewrite ─ pin ─ FP16 ─ audit ─ parity ─ gate ─ bundle
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from convert import bundle
from convert.errors import ConversionError, require
from convert.gate.placement import check_warning_codes
from convert.graph.signature import inputs_of
from convert.graph.store import StoredModel, adopt_model
from convert.graph.walk import opset_of
from convert.graph.write import write_model
from convert.parity.typed import uses_fp16
from convert.passes.pin import check_opset
from convert.pipeline.checking import check_on_cpu
from convert.pipeline.diagnosis import diagnose_stages
from convert.pipeline.manifest import Passes, build_manifest
from convert.pipeline.observing import with_provider
from convert.pipeline.progress import Progress, Timeline
from convert.pipeline.results import ConversionResult
from convert.pipeline.rewriting import rewrite_stage
from convert.pipeline.run import Run
from convert.pipeline.stages import changed_results, fp16_stage, pin_stage, simplify_stage
from convert.pipeline.starts import Start, start_from_file, start_from_framework
from convert.processes import scratch_folder
from convert.recipe.types import DEFAULT_OPSET, Recipe
from convert.report.html import render_html
from convert.runtime.providers import Backend, choose_backend
from convert.sources.labels import read_labels
from convert.targets.registry import get_target


def export_recipe(recipe: Recipe, progress: Progress | None = None) -> ConversionResult:
    recipe = dataclasses.replace(recipe, opset=recipe.opset or DEFAULT_OPSET)
    return _convert(recipe, start_from_framework, progress)


def optimize_file(path: Path, recipe: Recipe, progress: Progress | None = None) -> ConversionResult:
    return _convert(recipe, partial(start_from_file, path=path), progress)


def _convert(recipe: Recipe, begin: Callable[[Run], Start], progress: Progress | None) -> ConversionResult:
    # Whatever can be refused at once is, before minutes of work.
    backend = choose_backend(recipe)
    target = get_target(backend.target if recipe.target == "auto" else recipe.target)
    if recipe.opset:
        check_opset(recipe.opset, target)
    check_warning_codes(recipe.allow_warnings)
    batch = recipe.batch or _batch_of([spec.shape for spec in recipe.inputs])
    bundle.check_destination(_folder(recipe, recipe.precision, batch, random=recipe.weights == "random"))
    labels = read_labels(recipe.labels) if recipe.labels else None
    require("onnxruntime", "cpu")

    with scratch_folder() as scratch:
        run = Run(recipe, target, scratch, Timeline(progress))
        start = begin(run)
        start = dataclasses.replace(start, labels=labels or start.labels)
        model = simplify_stage(run, start) if recipe.simplify else start.model
        model, opset, rewrites = rewrite_stage(run, model, partial(changed_results, start))
        model = pin_stage(run, model, opset)
        fp32_bytes, fp16 = model.size, None
        if recipe.precision == "fp16":
            model, fp16 = fp16_stage(run, model, start.checker)
        return _check_and_write(run, start, model, opset, Passes(rewrites, fp16, fp32_bytes), backend)


def _check_and_write(
    run: Run, start: Start, model: StoredModel, opset: int, passes: Passes, backend: Backend
) -> ConversionResult:
    recipe = run.recipe
    precision = "fp16" if uses_fp16(model.proto) else recipe.precision
    batch = _batch_of([port.shape or () for port in inputs_of(model.proto)])
    folder = _folder(recipe, precision, batch, random=start.weights.random)
    bundle.check_destination(folder)
    with bundle.staging_folder(folder) as staged:
        file = staged / bundle.MODEL
        with run.stage("audit") as changes:
            write_model(model, file)
            # From here on only the file counts: what is checked is what is shipped.
            written = adopt_model(file, run.scratch)
            _check_honoured(written, start, opset, run)
            audit = dataclasses.replace(run.audit(file), model=bundle.MODEL)
            changes.append(f"{audit.outcome} on {audit.target}, predicted")
        with run.stage("parity") as changes:
            history = [*run.history[:-1], (run.history[-1][0], written)]
            diagnose = partial(diagnose_stages, history, start.trace, start.checker, recipe)
            parity = check_on_cpu(written, start.checker, diagnose)
            changes.append(f"{len(parity.samples)} samples against {parity.reference}")
        parity = with_provider(parity, written, file, start.checker, backend, run.timeline)
        passed = parity.passed and (audit.passed or not recipe.placement_gate)
        reference = start.checker.reference
        bundle.write_samples(
            staged, [sample.feed for sample in reference.samples], reference.outputs, reference.selections
        )
        manifest = build_manifest(
            run, start, written, passed=passed, precision=precision, audit=audit, parity=parity,
            passes=passes, files=bundle.describe_files(staged),
        )  # fmt: skip
        bundle.describe(staged, manifest, render_html)
        folder = folder if passed else bundle.failed_folder(folder)
        bundle.publish(staged, folder)
    path = folder / bundle.MODEL
    audit = dataclasses.replace(audit, model=str(path))
    return ConversionResult(passed, folder, path, manifest["opset"], precision, audit, parity, manifest)


def _check_honoured(written: StoredModel, start: Start, opset: int, run: Run) -> None:
    proto = written.proto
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


def _folder(recipe: Recipe, precision: str, batch: int, *, random: bool) -> Path:
    return recipe.output or bundle.default_folder(recipe.name, precision, batch, random=random)


def _batch_of(shapes: list[tuple[Any, ...]]) -> int:
    leading = {shape[0] for shape in shapes if len(shape) > 1}
    return int(leading.pop()) if len(leading) == 1 else 1
