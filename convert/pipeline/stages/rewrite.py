"""Replaces the nodes that the target does not take, and chooses the opset."""

from collections import Counter
from collections.abc import Container
from typing import Any

from convert.errors import ConversionError
from convert.graph.store import StoredModel, named_by_content
from convert.graph.walk import opset_of
from convert.passes.pin import pin
from convert.passes.postconditions import Change, violated_postcondition, without_inferred_shapes
from convert.passes.rewrites.apply import Rewrite
from convert.passes.rewrites.rounds import Audit, Rewritten, lowerable, rewrite_findings
from convert.passes.rewrites.rules import is_for_cost
from convert.pipeline.opset import at_best_opset, auditor, trouble, without_rewrites
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult
from convert.results.placement import AuditResult
from convert.results.stages import PlacementSummary, Rewrites, RewrittenNode
from convert.runtime.type_inference import with_types
from convert.targets.migraphx.compiler.unknown_shapes import SHAPELESS
from convert.targets.reasons import WASTE
from convert.targets.rewritable import COMPILER_FAULTS

_WORST_FIRST = ("fails", "cpu", "rocm", "migraphx")


def stage(plan: Plan) -> Stage | None:
    return (
        Stage("rewrite", _run, may_change=Change.OPSET, fix="Try --no-rewrite.")
        if plan.recipe.rewrite
        else None
    )


def _run(model: StoredModel, context: Context) -> StageResult:
    audit, notes = auditor(context), []
    opset, done, problem = _checked(model, context, WASTE if context.plan.recipe.cost_rewrites else ())
    if problem and any(is_for_cost(each.rule, each.reason) for each in done.rewrites):
        cause, (opset, done, problem) = problem, _checked(model, context, ())
        notes += [] if problem else [f"The rewrites for cost were skipped, because {cause.rstrip('.')}."]
    if problem:
        notes.append(f"The rewrites were skipped, because {problem.rstrip('.')}.")
        try:
            opset, done = without_rewrites(model, context)
        except ConversionError as error:  # the opset needed them
            raise ConversionError(f"{error.cause} {notes[0]}", error.fix) from error
    notes += [
        f"{count:,} × {op} could not be rewritten: {why}."
        for (op, why), count in Counter(done.left.values()).items()
    ]
    if not done.rewrites:
        return StageResult(model, ["nothing rewritten"], Entries(notes=notes, opset=opset))
    changes = [f"{count:,} × {op}" for op, count in Counter(each.op for each in done.rewrites).most_common()]
    record = _record(done, audit(without_inferred_shapes(with_types(model), model)))
    return StageResult(
        named_by_content(done.model), changes, Entries(notes=notes, opset=opset, rewrites=record)
    )


def _checked(
    model: StoredModel, context: Context, mended: Container[str]
) -> tuple[int, Rewritten, str | None]:
    """The opset, the rewritten model, and what is wrong with it."""
    audit = auditor(context)
    opset, done = at_best_opset(model, context.plan, lambda opset: _rewritten(model, opset, audit, mended))
    if not done.rewrites:
        return opset, done, None
    broken = violated_postcondition(model, done.model, may_change=Change.OPSET)
    return opset, done, broken or context.changed_results(done.model)


def _rewritten(model: StoredModel, opset: int, audit: Audit, mended: Container[str]) -> Rewritten:
    # The rules have more operators to build with at a newer opset.
    base, needed = lowerable(
        pin(model, opset).model if opset > opset_of(model.proto) else model, opset, mended
    )
    done = rewrite_findings(base, opset, audit, mended)
    # A model that is slow but right must not become one that does not load, or no longer passes.
    # Where no shape was known, though, the rewrite has only shown a fault that was there.
    was_hidden = any(each.op in SHAPELESS and each.reason in COMPILER_FAULTS for each in done.rewrites)
    if done.rewrites and not was_hidden and trouble(done.after)[:2] > trouble(done.before)[:2]:
        why = "that would hand MIGraphX a node that it refuses or computes differently"
        left = done.left | {each.node: (each.op, why) for each in done.rewrites}
        done = Rewritten(base, done.before, done.before, left=left)
    done.rewrites[:0] = needed
    return done


def _record(done: Rewritten, before: AuditResult) -> Rewrites:
    was, now = ({node.name: node.placement for node in side.nodes} for side in (before, done.after))
    made = {each.node: each.new_nodes for each in done.rewrites}

    def placements(name: str) -> set[str]:
        return set().union(*map(placements, made[name])) if name in made else {now.get(name, "folded")}

    def described(rewrite: Rewrite) -> RewrittenNode:
        after = next((each for each in _WORST_FIRST if each in placements(rewrite.node)), "folded")
        fields: dict[str, Any] = vars(rewrite) | {"new_nodes": len(rewrite.new_nodes)}
        return RewrittenNode(**fields, placement_before=was.get(rewrite.node), placement_after=after)

    old, new = (
        PlacementSummary(it.outcome, it.passed, it.partitions, it.gpu_compute_share)
        for it in (before, done.after)
    )
    return Rewrites(before.basis, old, new, list(map(described, done.rewrites)))
