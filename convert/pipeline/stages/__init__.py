"""The stages between the original graph and its bundle, in their order."""

import importlib

from convert.pipeline.plan import Plan
from convert.pipeline.stage import Stage
from convert.pipeline.stages import audit, parity, pin, provider, rewrite, simplify


def stages_for(plan: Plan) -> list[Stage]:
    """A module gives no stage where the plan does not call for it."""
    stages = (
        simplify.stage(plan),
        rewrite.stage(plan),
        pin.stage(plan),
        _precision_stage(plan),
        audit.stage(plan),
        parity.stage(plan),
        provider.stage(plan),
    )
    return [stage for stage in stages if stage]


def _precision_stage(plan: Plan) -> Stage | None:
    module = plan.precision.stage
    return importlib.import_module(f"{__name__}.{module}").stage(plan) if module else None
