"""Converts the model to FP16 or to BF16."""

import math
from dataclasses import replace
from functools import cache, partial

from convert.checks.checker import Checker
from convert.checks.diagnosis import TRY_BF16
from convert.checks.fp16_judge import judge_for
from convert.errors import ConversionError
from convert.graph.precision import precision_of
from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes
from convert.passes.fp16 import ranges
from convert.passes.fp16.analysis import HEAVY
from convert.passes.fp16.plain import SAFE_MODE_FIX, convert_plainly
from convert.passes.fp16.safe import Fp16Result, Fp16Settings, convert_safely, count_casts, fp16_weight_share
from convert.passes.postconditions import Change
from convert.passes.rewrites.rounds import rewrite_for_the_compiler
from convert.pipeline.opset import auditor, trouble
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult
from convert.precision import BF16, FP32, Precision
from convert.results.parity import ELEMENTS
from convert.results.stages import Fp16Record, HeldOut
from convert.runtime.cpu import RunError
from convert.runtime.evaluate import Peaks, check_loads
from convert.system.units import format_share

_NODES_NAMED = 3
_NO_IO = "Rounding the inputs and outputs alone is too much, so leave out --fp16-io."
_SYNTHETIC = (
    "No samples were given, and synthetic noise can reach values that real data never does. "
    "Give real inputs with --samples. The rest of this advice is for the noise."
)


def stage(plan: Plan) -> Stage:
    recipe, is_safe = plan.recipe, plan.recipe.fp16_mode == "safe"
    fix = "Keep the node that it names in FP32 with --keep-fp32." if is_safe else SAFE_MODE_FIX
    return Stage(
        plan.precision.name,
        partial(_run, fix=fix),
        settings=[
            recipe.fp16_mode,
            recipe.fp16_io,
            recipe.keep_fp32,
            recipe.min_fp16_share,
            plan.target.name,
            recipe.placement_gate,
            recipe.rewrite,
        ],
        may_change=Change.FLOAT_PORTS if recipe.fp16_io else Change.NOTHING,
        fix=fix,
        scan=ranges.scan if is_safe else None,
    )


def _run(model: StoredModel, context: Context, fix: str) -> StageResult:
    recipe, half, checker, advice = context.plan.recipe, context.plan.precision, context.checker, None
    if recipe.fp16_mode == "plain":
        plain = convert_plainly(model, fp16_io=recipe.fp16_io)
        result = Fp16Result(plain.model, notes=plain.notes)
    else:
        peaks, judge = _peaks(model, context), judge_for(model, checker, half)
        settings = Fp16Settings(
            context.plan.target, context.keep, recipe.fp16_io, recipe.min_fp16_share, context.shared, half
        )
        settings = replace(settings, is_worth_a_search=cache(partial(_may_pass, model, context)))
        result = convert_safely(model, peaks, judge, settings)
        if result.fails:
            is_io_at_fault = recipe.fp16_io and not result.passing
            wide = (
                convert_safely(model, peaks, judge, replace(settings, fp16_io=False))
                if is_io_at_fault
                else result
            )
            is_synthetic = any(sample.kind == "synthetic" for sample in checker.reference.samples)
            advice = " ".join(
                filter(None, [_SYNTHETIC * is_synthetic, _NO_IO * is_io_at_fault, _advice(wide, half)])
            )
    is_idle = precision_of(result.model.proto) is FP32
    if is_idle and not recipe.fp16_io:
        # It is judged as an FP32 model, so no arithmetic on constants may stay rounded.
        result = replace(result, model=model)
    result = _compilable(result, context)
    try:
        check_loads(result.model, checker.evaluator.cpu)
    except RunError as error:
        raise ConversionError(f"The {half.name} stage failed. {error.cause}", fix) from error
    share, casts = fp16_weight_share(result.model), count_casts(result.model)
    notes = ["No node could be converted safely: the model is still wholly FP32."] * is_idle + result.notes
    notes += _on_bf16(result, half)
    changes = [f"{format_share(share)} of the weight bytes in {half}"] if share is not None else []
    changes += [f"{len(result.kept):,} nodes kept in FP32" if recipe.fp16_mode == "safe" else "plain"]
    kept, held_out = list(result.kept), _held_out(result, checker)
    record = Fp16Record(
        recipe.fp16_mode, share, casts, result.search_rounds, kept, list(result.peaks), held_out
    )
    shared = [each for each in kept if each.reason != "joined"]
    entries = Entries(notes=notes, fp32_bytes=model.size, fp16=record, advice=advice, shared=shared)
    return StageResult(result.model, changes, entries)


def _compilable(result: Fp16Result, context: Context) -> Fp16Result:
    """A Cast is one more elementwise step, so it can complete a pattern on which the GPU compiler fails."""
    if not (context.plan.recipe.rewrite and _has_fused_cast(result.model)):
        return result
    done = rewrite_for_the_compiler(result.model, auditor(context))
    if not done.rewrites or trouble(done.after) > trouble(done.before):
        return result
    nodes = _listed([each.node for each in done.rewrites])
    note = f"The conversion also rewrote {nodes}, since MIGraphX's GPU compiler can err beside the new Casts."
    return replace(result, model=done.model, notes=[*result.notes, note])


def _has_fused_cast(model: StoredModel) -> bool:
    """Most models have Casts only next to their first and last layers, which spares them an audit."""
    nodes = list(all_nodes(model.proto.graph))
    beside = {name for node in nodes if node.op_type == "Cast" for name in (*node.input, *node.output)}
    others = (node for node in nodes if node.op_type not in ("Cast", "Conv", "Gemm"))
    return any(not beside.isdisjoint((*node.input, *node.output)) for node in others)


def _may_pass(model: StoredModel, context: Context) -> bool:
    return not context.plan.recipe.placement_gate or auditor(context)(model).outcome != "fails"


def _on_bf16(result: Fp16Result, half: Precision) -> list[str]:
    if half is BF16:
        return ["A gfx1030 GPU has no BF16, and MIGraphX computes this model in FP32 there."]
    count = sum(each.reason == "overflow" and each.op in HEAVY for each in result.kept)
    return [f"FP16 would overflow in {count:,} of the large layers, which stay in FP32. {TRY_BF16}"] * bool(
        count
    )


def _peaks(model: StoredModel, context: Context) -> Peaks:
    peaks = context.checker.evaluator.peaks(model, context.checker.reference.samples)
    if not (rules := context.original.provenance.generation):
        return peaks
    graphs = {each.name: each.model for each in context.originals} | {context.original.name: model}
    sequences = next(each.further.samples for each in context.originals if each.further)
    more = ranges.scan_sequences(graphs, context.original.name, rules, sequences)
    return {name: max(peaks.get(name, 0), more.get(name, 0)) for name in peaks | more}


def _held_out(result: Fp16Result, checker: Checker) -> HeldOut | None:
    if not result.held_out:
        return None
    unseen = replace(checker, reference=checker.reference.only(result.held_out))
    errors = [
        each.relative_error for each in unseen.compare(result.model).outputs if each.measure != ELEMENTS
    ]
    return HeldOut([each.name for each in unseen.reference.samples], max(errors, default=0.0))


def _advice(result: Fp16Result, half: Precision) -> str:
    """Only what the search has tried, so following it makes the run pass."""
    if not result.fails:
        return ""
    flag = "--precision bf16" if half is BF16 else "--fp16"
    if not result.passing:
        return f"No choice of FP32 nodes passes, so leave out {flag}."
    if (share := math.floor(100 * (fp16_weight_share(result.passing.model) or 0))) == 0:
        return f"It passes only with nearly all weights in FP32: leave out {flag}, or add --min-fp16-share 0."
    nodes = _listed([each.node for each in result.passing.kept if each.reason == "search"])
    return (
        f"It passes with {nodes} in FP32, which leaves {share}% of the "
        f"weight bytes in {half}. To get that model, add --min-fp16-share {share / 100:g}."
    )


def _listed(nodes: list[str]) -> str:
    more = f" and {len(nodes) - _NODES_NAMED:,} more nodes" if nodes[_NODES_NAMED:] else ""
    return ", ".join(nodes[:_NODES_NAMED]) + more
