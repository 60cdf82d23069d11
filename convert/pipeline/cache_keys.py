"""The keys under which a source's export and its finished bundle are cached."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert.errors import ConvertError
from convert.recipe.option import Scope
from convert.recipe.source_spec import CALLABLE
from convert.recipe.types import Recipe
from convert.sources import cache_inputs
from convert.system.cache import Cache, open_cache
from convert.system.hashing import digest_of
from convert.targets.reasons import Hazard


@dataclass(frozen=True)
class CacheKeys:
    """`stated` covers the recipe and the files that it names; `export` adds what loading reads besides."""

    cache: Cache | None
    recipe: Recipe
    is_onnx: bool
    stated: str | None = None
    export: str | None = None

    def bundle(self, target: str, labels: list[str] | None) -> str | None:
        settings = self.recipe.within(Scope.MODEL, Scope.EXPORT, Scope.BUNDLE)
        return self.export and digest_of("bundle", self.export, settings, target, labels)

    @property
    def has_export(self) -> bool:
        return bool(self.cache and self.export and self.cache.fetch(self.export) is not None)

    def with_likely_origins(self) -> "CacheKeys":
        """For a cache that has not seen this source. After a wrong guess, no bundle has the key."""
        if self.export or not self.stated:
            return self
        named = cache_inputs.named_on_hub(self.recipe)
        return dataclasses.replace(self, export=_with_origins(self.stated, named, ask_hub=True))

    def after_loading(self, origins: Sequence[str]) -> "CacheKeys":
        """Has no `export` if a file changed while it was read: nobody knows which state was exported."""
        if not self.cache or not self.stated or _stated(self.recipe, self.is_onnx) != self.stated:
            return dataclasses.replace(self, export=None)
        self.cache.store(self.stated, origins)
        return dataclasses.replace(self, export=_with_origins(self.stated, origins, ask_hub=False))


def cache_keys_of(recipe: Recipe, *, is_onnx: bool) -> CacheKeys:
    if not recipe.cache or recipe.reference_device != "cpu" or not cache_inputs.tools():
        return CacheKeys(None, recipe, is_onnx)
    cache, stated = open_cache(), _stated(recipe, is_onnx)
    origins = cache.fetch(stated) if stated else None
    export = _with_origins(stated, origins, ask_hub=True) if stated and origins is not None else None
    return CacheKeys(cache, recipe, is_onnx, stated, export)


def _stated(recipe: Recipe, is_onnx: bool) -> str | None:
    # Code can read anything at all.
    if not is_onnx and (recipe.source_spec.kind is CALLABLE or recipe.trust_code):
        return None
    if recipe.data or recipe.is_calibrated:  # both need the source at hand
        return None
    settings = (
        recipe.within(Scope.MODEL, Scope.EXPORT),
        Hazard.FROZEN_DATA in recipe.allow_warnings,
        recipe.export_opset,
    )
    try:
        files: dict[str, Any] = {
            key: cache_inputs.content_of(path) for key, path in _files(recipe, is_onnx).items()
        }
    except (OSError, ValueError, RuntimeError, ConvertError):
        return None  # loading names the cause
    return digest_of("stated", is_onnx, settings, files, cache_inputs.tools(), cache_inputs.surroundings())


def _files(recipe: Recipe, is_onnx: bool) -> dict[str, Path]:
    named = cache_inputs.named_files(recipe)
    if is_onnx:
        from convert.graph.skeleton import files_of

        named |= {f"source{at or ''}": path for at, path in enumerate(files_of(Path(recipe.source)))}
    return named


def _with_origins(stated: str, origins: Sequence[str], *, ask_hub: bool) -> str | None:
    try:
        return digest_of(
            "export", stated, [cache_inputs.content_of_origin(each, ask_hub=ask_hub) for each in origins]
        )
    except (OSError, ConvertError):
        return None
