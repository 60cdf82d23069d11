"""The stages that change the graph. Each runs a pass, checks its promises and records what it did."""

import dataclasses
import functools
from typing import Any

from convert.checks.checker import Checker
from convert.errors import ConversionError
from convert.graph.store import StoredModel
from convert.passes.fp16.plain import SAFE_MODE_FIX, convert_plainly
from convert.passes.fp16.safe import Fp16Result, convert_safely, count_casts, fp16_weight_share
from convert.passes.pin import pin
from convert.passes.postconditions import broken_promise
from convert.passes.simplify.simplifier import Simplifier, simplify
from convert.pipeline.fp16_judge import judge_for
from convert.pipeline.original import Start
from convert.pipeline.rewrite_stage import own_opset
from convert.pipeline.stage import Run
from convert.report.units import format_share
from convert.runtime.cpu import RunError, check_loads
from convert.runtime.type_inference import uses_fp16


def changed_results(run: Run, start: Start, candidate: StoredModel) -> str | None:
    """Against the graph that went in, so that an exporter's fault is not laid at a later pass's door."""
    reference = dataclasses.replace(start.checker.reference, outputs=start.outputs)
    checker = dataclasses.replace(start.checker, reference=reference)
    if run.needs_ranges:
        checker = dataclasses.replace(checker, run_on_cpu=run.scanner.run)
    try:
        faults = checker.compare(candidate).differences
    except RunError as error:
        return error.cause
    return f"it changed the output {faults[0].output}: {faults[0].detail}" if faults else None


def simplify_stage(run: Run, start: Start, simplifier: Simplifier) -> StoredModel:
    with run.stage("simplify") as changes:
        result = simplify(
            start.model,
            functools.partial(changed_results, run, start),
            run.recipe.simplify_timeout,
            simplifier,
        )
        run.is_repeatable &= not result.notes  # it may have lacked time, memory or disk
        changes += result.changes or ["given up, see the note"]
        return run.record("simplify", result)


def pin_stage(run: Run, model: StoredModel, opset: int) -> StoredModel:
    with run.stage("pin") as changes:
        if not run.recipe.opset and opset < (own := own_opset(run, model)):
            run.notes.append(f"The opset is lowered from {own} to {opset}, which mends the placement.")
        result = pin(model, opset)
        _hold_to_promises("Pinning the opset", model, result.model, ("opset",), "Choose another --opset.")
        changes += result.changes or [f"opset {opset}, IR {result.model.proto.ir_version}, as it was"]
        return run.record("pin", result)


def fp16_stage(run: Run, model: StoredModel, checker: Checker) -> tuple[StoredModel, dict[str, Any]]:
    """Also returns the manifest's `fp16` entry."""
    recipe = run.recipe
    with run.stage("fp16") as changes:
        if recipe.fp16_mode == "plain":
            plain = convert_plainly(model, fp16_io=recipe.fp16_io)
            result, fix = Fp16Result(plain.model, notes=plain.notes), SAFE_MODE_FIX
        else:
            result = convert_safely(
                model, run.scanner.peaks_of(model, checker.reference.samples), judge_for(model, checker),
                target=run.target, keep=recipe.keep_fp32, fp16_io=recipe.fp16_io,
            )  # fmt: skip
            fix = "Keep the node that it names in FP32 with --keep-fp32."
        _hold_to_promises(
            "The FP16 conversion", model, result.model, ("float ports",) if recipe.fp16_io else (), fix
        )
        try:
            check_loads(result.model.save())
        except RunError as error:
            raise ConversionError(f"The FP16 conversion failed. {error.cause}", fix) from error
        share = fp16_weight_share(result.model)
        if not uses_fp16(result.model.proto):
            run.notes.append("No node could be converted safely: the model is still wholly FP32.")
        changes += [f"{format_share(share)} of the weight bytes in FP16"] if share is not None else []
        changes += [f"{len(result.kept):,} nodes kept in FP32" if recipe.fp16_mode == "safe" else "plain"]
        return run.record("fp16", result), {
            "mode": recipe.fp16_mode,
            "weight_share": share,
            "casts": count_casts(result.model),
            "search_rounds": result.search_rounds,
            "peaks": list(result.peaks),
            "kept": [dataclasses.asdict(node) for node in result.kept],
        }


def _hold_to_promises(
    what: str, before: StoredModel, after: StoredModel, may_change: tuple[str, ...], fix: str
) -> None:
    if problem := broken_promise(before, after, may_change=may_change):
        raise ConversionError(f"{what} failed: {problem.rstrip('.')}.", fix)
