"""The stages that judge the written file: its placement, and its parity on the CPU and on a provider."""

from dataclasses import replace
from functools import partial

from convert.checks.audit import other_targets
from convert.checks.checker import Checker, check_on_cpu
from convert.checks.diagnosis import diagnose_stages
from convert.checks.provider import ProviderCheck
from convert.checks.values import audit_with_values
from convert.graph.store import StoredModel
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult
from convert.runtime.providers import with_idle_gpu_notes


def audit(plan: Plan) -> Stage:
    return Stage("audit", _audit, is_check=True)


def parity(plan: Plan) -> Stage:
    return Stage("parity", _parity, is_check=True)


def provider(plan: Plan) -> Stage | None:
    return None if plan.backend.is_own_cpu else Stage("provider", _provider, is_check=True)


def _audit(model: StoredModel, context: Context) -> StageResult:
    plan, file = context.plan, context.file
    assert file and context.shipped
    samples, made_int8 = context.checker.reference.samples, bool(context.entries.int8)
    found = audit_with_values(context.shipped, samples, plan.recipe, plan.target, file, made_int8=made_int8)
    entries = Entries(
        notes=[] if found.passed else other_targets(file, found, plan.recipe),
        audit=replace(found, model=file.name),
    )
    return StageResult(model, [f"{found.outcome} on {found.target}, predicted"], entries)


def _checker(context: Context) -> Checker:
    return context.checker.for_int8(context.plan.recipe) if context.entries.int8 else context.checker


def _parity(model: StoredModel, context: Context) -> StageResult:
    checker = _checker(context)
    diagnose = partial(diagnose_stages, context.history, context.original.trace, checker)
    found, backend = check_on_cpu(model, checker, diagnose), context.plan.backend
    if context.further:
        found = found.and_further(context.further.on_cpu(model, checker))
    entries = Entries(parity=with_idle_gpu_notes(found, backend) if backend.is_own_cpu else found)
    return StageResult(model, [f"{len(found.samples)} samples against {found.reference}"], entries)


def _provider(model: StoredModel, context: Context) -> StageResult:
    assert context.file and context.entries.parity
    check = ProviderCheck(
        model, context.file, _checker(context), context.plan.backend, context.waiting, context.further
    )
    return StageResult(model, [check.described], Entries(parity=check.beside(context.entries.parity)))
