"""Runs stages: it times each, caches it, checks its postcondition, and keeps the history."""

from collections.abc import Iterable
from dataclasses import replace

from convert.checks.diagnosis import Step
from convert.errors import ConversionError
from convert.graph.store import StoredModel
from convert.passes.postconditions import violated_postcondition
from convert.pipeline.caching import fetch_stage, stage_key, store_stage
from convert.pipeline.stage import Context, Stage, StageResult
from convert.system.progress import Timeline


def run_stages(
    stages: Iterable[Stage], model: StoredModel, context: Context, timeline: Timeline
) -> tuple[StoredModel, Context]:
    for stage in stages:
        result = _result_of(stage, model, context, timeline)
        context = replace(context, entries=context.entries.then(result.entries))
        if result.model is not model:
            step = Step(stage.name, result.model, result.entries.advice or stage.fix)
            context = replace(context, history=(*context.history, step))
        model = result.model
    return model, context


def _result_of(stage: Stage, model: StoredModel, context: Context, timeline: Timeline) -> StageResult:
    cache = context.plan.keys.cache if stage.settings is not None else None
    key = stage_key(stage, model, context.checker) if cache else ""
    if cache and (cached := fetch_stage(cache, key, model.folder, timeline)):
        return cached
    with timeline.stage(stage.name) as changes:
        result = stage.run(model, context)
        if result.model is not model and (
            problem := violated_postcondition(model, result.model, may_change=stage.may_change)
        ):
            raise ConversionError(f"The {stage.name} stage failed: {problem.rstrip('.')}.", stage.fix)
        changes += result.changes
    if cache and result.entries.is_repeatable:
        store_stage(cache, key, model, result, timeline.stages[-1])
    return result
