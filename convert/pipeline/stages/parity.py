"""Compares the model with its reference, on the CPU."""

from functools import partial

from convert.checks.checker import check_on_cpu
from convert.checks.diagnosis import diagnose_stages
from convert.graph.store import StoredModel
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult
from convert.runtime.providers import with_idle_gpu_notes


def stage(plan: Plan) -> Stage:
    return Stage("parity", _run, is_check=True)


def _run(model: StoredModel, context: Context) -> StageResult:
    diagnose = partial(diagnose_stages, context.history, context.original.trace, context.checker)
    parity, backend = check_on_cpu(model, context.checker, diagnose), context.plan.backend
    entries = Entries(parity=with_idle_gpu_notes(parity, backend) if backend.is_own_cpu else parity)
    return StageResult(model, [f"{len(parity.samples)} samples against {parity.reference}"], entries)
