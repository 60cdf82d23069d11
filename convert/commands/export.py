"""`export` and `optimize`: a finished bundle from the cache, or else from the stages.

This module imports little, since a cached run should not wait for what it does not use.
"""

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from convert.bundle.writing import check_destination, staging_folder
from convert.errors import BadInputError
from convert.pipeline.plan import Plan, folder_for, plan_for
from convert.pipeline.publishing import publish_bundle
from convert.recipe.load import find_recipe, named_recipes, with_options
from convert.recipe.option import Scope
from convert.recipe.source_spec import ONNX_FILE
from convert.recipe.types import FIELDS, Recipe
from convert.results.conversion import ConversionResult
from convert.results.manifest import Manifest
from convert.runtime.providers import with_idle_gpu_notes
from convert.system.cache import Cache
from convert.system.progress import Progress, Timeline


def recipe_to_export(source: str, options: Mapping[str, Any]) -> Recipe:
    if (recipe := find_recipe(source)).source == source and recipe.source_spec.kind is ONNX_FILE:
        raise BadInputError(
            f"{source} is already an ONNX file.", f"Run: convert optimize {shlex.quote(source)}"
        )
    return _checked(recipe, options)


def recipe_to_optimize(model: str, options: Mapping[str, Any]) -> Recipe:
    """`model` is an ONNX file under any name, or a recipe whose source is one."""
    path = Path(model)
    if not model.lower().endswith(".toml") and (os.path.lexists(path) or model not in named_recipes()):
        return with_options(Recipe(path.stem, str(path)), options)
    if (recipe := find_recipe(model)).source_spec.kind is not ONNX_FILE:
        cause = f"The source of {model}, {recipe.source}, is not an ONNX file."
        raise BadInputError(cause, f"Run: convert export {shlex.quote(model)}")
    return _checked(recipe, options)


def _checked(recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
    recipe = with_options(recipe, options)
    for key, option in FIELDS.items() if recipe.source_spec.kind is ONNX_FILE else ():
        is_for_frameworks = "export" in option.commands and "optimize" not in option.commands
        if is_for_frameworks and getattr(recipe, key) != option.default:
            raise BadInputError(f"The key {key!r} does not apply to an ONNX file.", "Leave it out.")
    return recipe


def export(recipe: Recipe, progress: Progress | None = None) -> ConversionResult:
    return carry_out(plan_for(recipe, is_onnx=recipe.source_spec.kind is ONNX_FILE), progress)


def optimize(recipe: Recipe, progress: Progress | None = None) -> ConversionResult:
    return carry_out(plan_for(recipe, is_onnx=True), progress)


def carry_out(plan: Plan, progress: Progress | None = None) -> ConversionResult:
    timeline, cache = Timeline(progress), plan.keys.cache
    if cache and (key := plan.bundle_key) and (found := _from_cache(cache, key, plan, timeline)):
        return found

    from convert.pipeline.build import build

    return build(plan, timeline)


def _from_cache(cache: Cache, key: str, plan: Plan, timeline: Timeline) -> ConversionResult | None:
    if (stored := cache.fetch(key)) is None:
        return None
    graphs = (manifest := Manifest.from_json(stored)).graphs
    shapes = [port.shape or () for graph in graphs for port in graph.inputs]
    folder = folder_for(plan.recipe, manifest.precision, shapes, random=manifest.weights.random)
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
            graphs=[replace(it, parity=with_idle_gpu_notes(it.parity, plan.backend)) for it in graphs],
        )
        return publish_bundle(staged, manifest, folder)
