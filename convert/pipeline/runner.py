"""Runs stages: it times each, caches it, checks its postcondition, and keeps the history."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from convert.checks.diagnosis import Step
from convert.errors import ConversionError
from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes
from convert.passes.postconditions import violated_postcondition
from convert.pipeline.caching import fetch_stage, stage_key, store_stage
from convert.pipeline.stage import Context, Draft, Stage, StageResult
from convert.results.stages import KeptNode
from convert.system.progress import Timeline


def run_stages(stages: Iterable[Stage], drafts: Sequence[Draft], timeline: Timeline) -> Sequence[Draft]:
    for stage in stages:
        results = _in_agreement(stage, drafts, timeline)
        drafts = [_after(stage, *each) for each in zip(drafts, results, strict=True)]
    return drafts


def _in_agreement(stage: Stage, drafts: Sequence[Draft], timeline: Timeline) -> list[StageResult]:
    """A graph goes through the stage again if a later one has made a choice for one of its nodes."""
    shared: dict[tuple[str, str], KeptNode] = {}
    results: dict[int, StageResult] = {}
    known: dict[int, set[tuple[str, str]]] = {}

    def applying(draft: Draft) -> dict[tuple[str, str], KeptNode]:
        own = ((node.name, node.op_type) for node in all_nodes(draft.model.proto.graph))
        return {key: shared[key] for key in own if key in shared}

    while due := [at for at, it in enumerate(drafts) if at not in known or applying(it).keys() - known[at]]:
        for at in due:
            context = replace(drafts[at].context, shared=list(applying(drafts[at]).values()))
            results[at] = _result_of(stage, drafts[at].model, context, timeline)
            shared = {(each.node, each.op): each for each in results[at].entries.shared or ()} | shared
            known[at] = set(shared)
    return list(results.values())


def _after(stage: Stage, draft: Draft, result: StageResult) -> Draft:
    context = replace(draft.context, entries=draft.context.entries.then(result.entries))
    if result.model is not draft.model:
        step = Step(stage.name, result.model, result.entries.advice or stage.fix)
        context = replace(context, history=(*context.history, step))
    return Draft(result.model, context)


def _result_of(stage: Stage, model: StoredModel, context: Context, timeline: Timeline) -> StageResult:
    cache = context.plan.keys.cache if stage.settings is not None else None
    key = stage_key(stage, model, context) if cache else ""
    if cache and (cached := fetch_stage(cache, key, model.folder, timeline)):
        return cached
    with timeline.stage(stage.name) as changes:
        result = stage.run(model, context)
        if result.model is not model and (
            problem := violated_postcondition(model, result.model, may_change=stage.may_change)
        ):
            raise ConversionError(f"The {stage.name} stage failed: {problem.rstrip('.')}.", stage.fix)
        changes += filter(None, [context.original.name, *result.changes])
    if cache and result.entries.is_repeatable:
        store_stage(cache, key, model, result, timeline.stages[-1])
    return result
