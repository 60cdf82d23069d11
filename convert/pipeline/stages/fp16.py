"""Converts the model to FP16."""

import shlex
from functools import partial

from convert.checks.fp16_judge import judge_for
from convert.errors import ConversionError
from convert.graph.precision import precision_of
from convert.graph.store import StoredModel
from convert.passes.fp16 import ranges
from convert.passes.fp16.plain import SAFE_MODE_FIX, convert_plainly
from convert.passes.fp16.safe import Fp16Result, convert_safely, count_casts, fp16_weight_share
from convert.passes.postconditions import Change
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult
from convert.precision import FP32
from convert.recipe.types import Recipe
from convert.results.parity import Divergence
from convert.results.stages import Fp16Record
from convert.runtime.cpu import RunError
from convert.system.units import format_share


def stage(plan: Plan) -> Stage:
    recipe, is_safe = plan.recipe, plan.recipe.fp16_mode == "safe"
    fix = "Keep the node that it names in FP32 with --keep-fp32." if is_safe else SAFE_MODE_FIX
    return Stage(
        "fp16",
        partial(_run, fix=fix),
        settings=[recipe.fp16_mode, recipe.fp16_io, recipe.keep_fp32, plan.target.name],
        may_change=Change.FLOAT_PORTS if recipe.fp16_io else Change.NOTHING,
        fix=fix,
        advice=partial(_advice, recipe) if is_safe else None,
        scan=ranges.scan if is_safe else None,
    )


def _run(model: StoredModel, context: Context, fix: str) -> StageResult:
    recipe, checker = context.plan.recipe, context.checker
    if recipe.fp16_mode == "plain":
        plain = convert_plainly(model, fp16_io=recipe.fp16_io)
        result = Fp16Result(plain.model, notes=plain.notes)
    else:
        peaks, judge = checker.evaluator.peaks(model, checker.reference.samples), judge_for(model, checker)
        result = convert_safely(
            model, peaks, judge, target=context.plan.target, keep=recipe.keep_fp32, fp16_io=recipe.fp16_io
        )
    try:
        checker.evaluator.cpu.check_loads(result.model)
    except RunError as error:
        raise ConversionError(f"The fp16 stage failed. {error.cause}", fix) from error
    share, casts = fp16_weight_share(result.model), count_casts(result.model)
    is_idle = precision_of(result.model.proto) is FP32
    notes = ["No node could be converted safely: the model is still wholly FP32."] * is_idle + result.notes
    changes = [f"{format_share(share)} of the weight bytes in FP16"] if share is not None else []
    changes += [f"{len(result.kept):,} nodes kept in FP32" if recipe.fp16_mode == "safe" else "plain"]
    record = Fp16Record(
        recipe.fp16_mode, share, casts, result.search_rounds, list(result.kept), list(result.peaks)
    )
    return StageResult(result.model, changes, Entries(notes=notes, fp32_bytes=model.size, fp16=record))


def _advice(recipe: Recipe, divergence: Divergence | None) -> str:
    options = [f"add --keep-fp32 {shlex.quote(divergence.node)}"] if divergence else []
    options += ["leave out --fp16-io"] if recipe.fp16_io else []
    options.append("raise --tolerance if this error is acceptable")
    return f"Try to {', '.join(options)}, or stay in FP32."
