"""A conversion that is about to start: all that is settled before any model is loaded."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert.bundle.layout import default_folder
from convert.bundle.writing import check_destination
from convert.checks.placement import check_warning_codes
from convert.data.labels import read_labels
from convert.errors import BadInputError
from convert.graph.input_spec import BATCH
from convert.pipeline.cache_keys import CacheKeys, cache_keys_of
from convert.precision import PRECISIONS, Precision, coarsest
from convert.recipe.types import DEFAULT_OPSET, Recipe
from convert.results.generation import TASK
from convert.runtime.providers import Backend, choose_backend
from convert.targets.registry import TARGETS, Target, get_target


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    target: Target
    backend: Backend
    labels: list[str] | None
    keys: CacheKeys

    @property
    def precision(self) -> Precision:
        return PRECISIONS[self.recipe.precision]

    @property
    def usual_opset(self) -> int:
        return max(DEFAULT_OPSET, self.precision.least_opset)

    @property
    def bundle_key(self) -> str | None:
        """None for a bundle that holds a provider's result: that is never reused."""
        return self.keys.bundle(self.target.name, self.labels) if self.backend.is_own_cpu else None

    def gives(self, bundle_key: str) -> bool:
        """Whether a bundle with this key is the one that the plan would make."""
        return dataclasses.replace(self, keys=self.keys.with_likely_origins()).bundle_key == bundle_key


def plan_for(recipe: Recipe, *, is_onnx: bool = False) -> Plan:
    """Whatever can be refused at once is, before minutes of work."""
    least = PRECISIONS[recipe.precision].least_opset
    recipe = (
        recipe if is_onnx else dataclasses.replace(recipe, opset=recipe.opset or max(DEFAULT_OPSET, least))
    )
    stated = None if recipe.target == "auto" else get_target(recipe.target)
    check_destination(stated_folder(recipe))
    labels = read_labels(recipe.labels) if recipe.labels else None
    backend = choose_backend(recipe)
    target = stated or get_target(backend.target)
    _check_precision(recipe, target)
    if recipe.opset and not least <= recipe.opset <= target.max_opset:
        raise BadInputError(
            f"{target.name} cannot load opset {recipe.opset}: it takes {least} to {target.max_opset}.",
            "Use --opset 17, which every AMD release loads, or another --target.",
        )
    check_warning_codes(recipe.allow_warnings)
    return Plan(recipe, target, backend, labels, cache_keys_of(recipe, is_onnx=is_onnx))


def _check_precision(recipe: Recipe, target: Target) -> None:
    precision = PRECISIONS[recipe.precision]
    able = [it.name for it in TARGETS.values() if (it.migraphx or ()) >= (precision.least_migraphx or ())]
    if target.name not in able:
        cause = f"{target.name} does not compute in {precision}."
        raise BadInputError(cause, f"Use --fp16, or one of these with --target: {', '.join(able)}.")
    if recipe.opset and precision.least_migraphx and recipe.opset < precision.least_opset:
        cause = f"{precision} needs opset {precision.least_opset} or later, and {recipe.opset} is asked for."
        raise BadInputError(cause, f"Add --opset {max(precision.least_opset, DEFAULT_OPSET)}.")
    if recipe.is_calibrated and not (recipe.samples or recipe.data):
        raise BadInputError(
            "INT8 is calibrated on real inputs, and the built-in and synthetic ones do not stand for yours.",
            "Give some dozens with --samples PATH, or labelled ones with --data PATH.",
        )
    if recipe.is_calibrated and recipe.task == TASK:
        raise BadInputError("A model that generates is not quantized to INT8.", "Use --fp16.")
    if recipe.max_drop is not None and not (recipe.data or recipe.is_calibrated):
        raise BadInputError("--max-drop has nothing to judge.", "Give labelled data with --data PATH.")
    if recipe.data and not recipe.data.exists():
        raise BadInputError(f"The data {recipe.data} does not exist.", "Check the path.")


def stated_folder(recipe: Recipe) -> Path:
    """As far as the recipe tells: a saved model can bring a batch size or a precision of its own."""
    shapes = [spec.shape for spec in recipe.inputs]
    return folder_for(recipe, recipe.precision, shapes, random=recipe.weights == "random")


def folder_for(recipe: Recipe, precision: str, shapes: Sequence[Sequence[Any]], *, random: bool) -> Path:
    """`precision` is the file's. A model that has stayed in FP32 still goes where FP16 was expected."""
    precision = coarsest(PRECISIONS[precision], PRECISIONS[recipe.precision]).name
    leading = {shape[0] for shape in shapes if len(shape) > 1}
    batch = recipe.batch or (int(leading.pop()) if len(leading) == 1 and BATCH not in recipe.varying else 1)
    return recipe.output or default_folder(recipe.name, precision, batch, random=random)
