"""The opset at which a model is best placed."""

import contextlib
from collections.abc import Callable
from functools import partial

from convert.checks.values import audit_with_values
from convert.errors import ConversionError
from convert.graph.store import StoredModel
from convert.graph.walk import opset_of
from convert.passes.pin import pin
from convert.passes.rewrites.rounds import Audit, Rewritten, findings
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context
from convert.results.placement import AuditResult


def own_opset(model: StoredModel, plan: Plan) -> int:
    """The model's, as far as the target loads it."""
    return max(plan.precision.least_opset, min(opset_of(model.proto), plan.target.max_opset))


def at_best_opset(
    model: StoredModel, plan: Plan, attempt: Callable[[int], Rewritten]
) -> tuple[int, Rewritten]:
    opset, usual = plan.recipe.opset or own_opset(model, plan), plan.usual_opset
    own = attempt(opset)
    if not plan.recipe.opset and opset > usual and not own.after.passed:
        with contextlib.suppress(ConversionError):  # an operator has no older form
            if trouble((lowered := attempt(usual)).after) < trouble(own.after):
                return usual, lowered
    return opset, own


def without_rewrites(model: StoredModel, context: Context) -> tuple[int, Rewritten]:
    def unchanged(opset: int) -> Rewritten:
        placed = auditor(context)(pin(model, opset).model)
        return Rewritten(model, placed, placed)

    return at_best_opset(model, context.plan, unchanged)


def auditor(context: Context) -> Audit:
    plan = context.plan
    return partial(
        audit_with_values, samples=context.checker.reference.samples, recipe=plan.recipe, target=plan.target
    )


def trouble(audit: AuditResult) -> tuple[bool, bool, int]:
    return audit.outcome == "fails", not audit.passed, len(findings(audit))
