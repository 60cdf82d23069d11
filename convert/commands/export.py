"""`export` and `optimize`: a finished bundle from the cache, or else from the stages.

This module imports little, since a cached run should not wait for what it does not use.
"""

import dataclasses

from convert import bundle
from convert.data.labels import read_labels
from convert.pipeline.cache_keys import NOT_IN_BUNDLE, fingerprint_of
from convert.pipeline.plan import Plan, folder_for, stated_folder
from convert.recipe.types import DEFAULT_OPSET, Recipe
from convert.report.html.page import render_html
from convert.results.commands import ConversionResult, conversion_result
from convert.runtime.providers import choose_backend, idle_gpu_notes
from convert.system.cache import Cache
from convert.system.progress import Progress, Stage, Timeline
from convert.targets.registry import get_target


def export_recipe(recipe: Recipe, progress: Progress | None = None) -> ConversionResult:
    return carry_out(plan_for(recipe), progress)


def optimize_file(recipe: Recipe, progress: Progress | None = None) -> ConversionResult:
    """The recipe's source is an ONNX file."""
    return carry_out(plan_for(recipe, is_onnx=True), progress)


def plan_for(recipe: Recipe, *, is_onnx: bool = False) -> Plan:
    """Whatever can be refused at once is, before minutes of work."""
    recipe = recipe if is_onnx else dataclasses.replace(recipe, opset=recipe.opset or DEFAULT_OPSET)
    stated = None if recipe.target == "auto" else get_target(recipe.target)
    bundle.check_destination(stated_folder(recipe))
    labels = read_labels(recipe.labels) if recipe.labels else None
    backend = choose_backend(recipe)
    target = stated or get_target(backend.target)
    return Plan(recipe, target, backend, labels, fingerprint_of(recipe, is_onnx=is_onnx))


def carry_out(plan: Plan, progress: Progress | None = None) -> ConversionResult:
    timeline, cache = Timeline(progress), plan.fingerprint.cache
    if cache and (key := plan.bundle_key) and (found := _from_cache(cache, key, plan, timeline)):
        return found

    from convert.pipeline.build import build

    return build(plan, timeline)


def _from_cache(cache: Cache, key: str, plan: Plan, timeline: Timeline) -> ConversionResult | None:
    if (manifest := cache.fetch(key)) is None:
        return None
    shapes = [port["shape"] for port in manifest["inputs"]]
    folder = folder_for(plan.recipe, manifest["precision"], shapes, random=manifest["weights"]["random"])
    bundle.check_destination(folder)
    settings = plan.recipe.to_json()
    manifest["recipe"] |= {name: settings[name] for name in NOT_IN_BUNDLE}
    manifest["stages"] = [stage | {"cached": True} for stage in manifest["stages"]]
    manifest["parity"]["notes"] += [
        note for note in idle_gpu_notes(plan.backend) if note not in manifest["parity"]["notes"]
    ]
    with bundle.staging_folder(folder) as staged:
        # Another run may have replaced the entry in between.
        if (cache.fetch(key, staged) or {}).get("files") != manifest["files"]:
            return None
        for stage in manifest["stages"]:
            timeline.add(Stage(**stage))
        bundle.describe(staged, manifest, render_html)
        bundle.publish(staged, folder)
    return conversion_result(manifest, folder)
