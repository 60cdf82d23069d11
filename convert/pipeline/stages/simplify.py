"""Simplifies the graph with onnxsim, or leaves it as it is."""

from convert.graph.store import StoredModel
from convert.passes.simplify.simplifier import simplify
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult


def stage(plan: Plan) -> Stage | None:
    return Stage("simplify", _run, settings=(), fix="Try --no-simplify.") if plan.recipe.simplify else None


def _run(model: StoredModel, context: Context) -> StageResult:
    result = simplify(
        model, context.changed_results, context.plan.recipe.simplify_timeout, context.simplifier
    )
    # When it fails, it may only have lacked time, memory or disk.
    entries = Entries(notes=result.notes, is_repeatable=not result.notes)
    return StageResult(result.model, result.changes or ["skipped, see the note"], entries)
