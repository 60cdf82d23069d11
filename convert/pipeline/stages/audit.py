"""Predicts where the written model's nodes run."""

from dataclasses import replace

from convert.checks.audit import other_targets
from convert.checks.values import audit_with_values
from convert.graph.store import StoredModel
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult


def stage(plan: Plan) -> Stage:
    return Stage("audit", _run, is_check=True)


def _run(model: StoredModel, context: Context) -> StageResult:
    plan, file = context.plan, context.file
    assert file is not None
    audit = audit_with_values(model, context.checker.reference.samples, plan.recipe, plan.target, file)
    entries = Entries(
        notes=[] if audit.passed else other_targets(file, audit, plan.recipe),
        audit=replace(audit, model=file.name),
    )
    return StageResult(model, [f"{audit.outcome} on {audit.target}, predicted"], entries)
