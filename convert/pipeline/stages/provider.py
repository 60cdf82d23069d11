"""Repeats the parity check on a GPU, or in the interpreter that --runtime names."""

from convert.checks.provider import ProviderCheck
from convert.graph.store import StoredModel
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult


def stage(plan: Plan) -> Stage | None:
    return None if plan.backend.is_own_cpu else Stage("provider", _run, is_check=True)


def _run(model: StoredModel, context: Context) -> StageResult:
    assert context.file and context.entries.parity
    check = ProviderCheck(model, context.file, context.checker, context.plan.backend, context.waiting)
    return StageResult(model, [check.described], Entries(parity=check.beside(context.entries.parity)))
