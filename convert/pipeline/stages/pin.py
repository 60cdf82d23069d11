"""Pins the opset, and the oldest IR version that can hold the model."""

from convert.graph.store import StoredModel
from convert.passes.pin import pin
from convert.passes.postconditions import Change
from convert.pipeline.opset import own_opset, without_rewrites
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult


def stage(plan: Plan) -> Stage:
    return Stage("pin", _run, may_change=Change.OPSET, fix="Choose another --opset, which suits every node.")


def _run(model: StoredModel, context: Context) -> StageResult:
    stated, own = context.plan.recipe.opset, own_opset(model, context.plan)
    opset = context.entries.opset or stated or without_rewrites(model, context)[0]
    result = pin(model, opset)
    notes = [f"The opset is lowered from {own} to {opset}, which fixes the placement."] * (
        not stated and opset < own
    )
    changes = result.changes or [f"opset {opset}, IR {result.model.proto.ir_version}, as it was"]
    return StageResult(result.model, changes, Entries(notes=notes, opset=opset))
