"""`export` and `optimize`: a finished bundle from the cache, or else from the stages.

This module imports little, since a cached run should not wait for what it does not use.
"""

from dataclasses import replace

from convert.bundle.writing import check_destination, staging_folder
from convert.pipeline.plan import Plan, folder_for
from convert.pipeline.publishing import publish_bundle
from convert.recipe.option import Scope
from convert.results.conversion import ConversionResult
from convert.results.manifest import Manifest
from convert.runtime.providers import with_idle_gpu_notes
from convert.system.cache import Cache
from convert.system.progress import Progress, Timeline


def carry_out(plan: Plan, progress: Progress | None = None) -> ConversionResult:
    timeline, cache = Timeline(progress), plan.keys.cache
    if cache and (key := plan.bundle_key) and (found := _from_cache(cache, key, plan, timeline)):
        return found

    from convert.pipeline.build import build

    return build(plan, timeline)


def _from_cache(cache: Cache, key: str, plan: Plan, timeline: Timeline) -> ConversionResult | None:
    if (stored := cache.fetch(key)) is None:
        return None
    graph = (manifest := Manifest.from_json(stored)).graph
    shapes = [port.shape or () for port in graph.inputs]
    folder = folder_for(plan.recipe, graph.precision, shapes, random=manifest.weights.random)
    check_destination(folder)
    with staging_folder(folder) as staged:
        # Another run may have replaced the entry in between.
        if (cache.fetch(key, staged) or {}).get("files") != stored["files"]:
            return None
        timeline.add_cached(manifest.stages)
        manifest = replace(
            manifest,
            recipe=manifest.recipe | plan.recipe.within(Scope.MACHINE, Scope.OUTPUT),
            stages=timeline.stages,
            graphs=[replace(graph, parity=with_idle_gpu_notes(graph.parity, plan.backend))],
        )
        return publish_bundle(staged, manifest, folder)
