"""A conversion that is about to start: all that is settled before any model is loaded."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert import bundle
from convert.pipeline.cache_keys import Fingerprint
from convert.recipe.types import Recipe
from convert.runtime.providers import Backend
from convert.targets.registry import Target


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    target: Target
    backend: Backend
    labels: list[str] | None
    fingerprint: Fingerprint

    @property
    def bundle_key(self) -> str | None:
        """None for a bundle that holds a provider's result: that is never reused."""
        return self.fingerprint.bundle(self.target.name, self.labels) if self.backend.is_own_cpu else None

    def gives(self, bundle_key: str) -> bool:
        """Whether a bundle with this key is the one that the plan would make."""
        return (
            dataclasses.replace(self, fingerprint=self.fingerprint.with_likely_origins()).bundle_key
            == bundle_key
        )


def stated_folder(recipe: Recipe) -> Path:
    """As far as the recipe tells: a saved model can bring a batch size or a precision of its own."""
    shapes = [spec.shape for spec in recipe.inputs]
    return folder_for(recipe, recipe.precision, shapes, random=recipe.weights == "random")


def folder_for(recipe: Recipe, precision: str, shapes: Sequence[Sequence[Any]], *, random: bool) -> Path:
    leading = {shape[0] for shape in shapes if len(shape) > 1}
    batch = recipe.batch or (int(leading.pop()) if len(leading) == 1 else 1)
    return recipe.output or bundle.default_folder(recipe.name, precision, batch, random=random)
