"""The stages between the original graph and its bundle, in their order."""

import importlib

from convert.pipeline.plan import Plan
from convert.pipeline.stage import Stage
from convert.pipeline.stages import checks, pin, rewrite, simplify


def precision(plan: Plan) -> Stage | None:
    module = plan.precision.stage
    return importlib.import_module(f"{__name__}.{module}").stage(plan) if module else None


# Each gives its stage, or None where the plan does not call for it.
STAGES = [simplify.stage, rewrite.stage, pin.stage, precision, checks.audit, checks.parity, checks.provider]
