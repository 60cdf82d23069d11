"""The keys under which a source's export and its finished bundle are cached."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert.errors import ConvertError
from convert.recipe.types import Recipe
from convert.sources import cache_inputs
from convert.system.cache import Cache, open_cache
from convert.system.hashing import digest_of

# Every other key of a recipe, a future one too, counts as one that changes the export.
_AFTER_EXPORT = (
    "name", "simplify", "simplify_timeout", "rewrite", "precision", "fp16_mode", "fp16_io", "keep_fp32",
    "target", "allow_cpu", "allow_warnings", "placement_gate", "labels",
)  # fmt: skip
NOT_IN_BUNDLE = (
    "output", "json", "cache", "provider", "runtime", "device", "require_gpu", "provider_options",
    "provider_timeout",
)  # fmt: skip


@dataclass(frozen=True)
class Fingerprint:
    """`stated` covers the recipe and the files that it names; `export` adds what loading reads besides."""

    cache: Cache | None
    recipe: Recipe
    is_onnx: bool
    stated: str | None = None
    export: str | None = None

    def bundle(self, target: str, labels: list[str] | None) -> str | None:
        settings = {key: value for key, value in self.recipe.to_json().items() if key not in NOT_IN_BUNDLE}
        return self.export and digest_of("bundle", self.export, settings, target, labels)

    @property
    def has_export(self) -> bool:
        return bool(self.cache and self.export and self.cache.fetch(self.export) is not None)

    def with_likely_origins(self) -> "Fingerprint":
        """For a cache that has not seen this source. After a wrong guess, no bundle has the key."""
        if self.export or not self.stated:
            return self
        named = [
            each for each in (self.recipe.source, self.recipe.weights or "") if cache_inputs.is_on_hub(each)
        ]
        return dataclasses.replace(self, export=_with_origins(self.stated, named, ask_hub=True))

    def after_loading(self, origins: list[str]) -> "Fingerprint":
        """Has no `export` if a file changed while it was read: nobody knows which state was exported."""
        if not self.cache or not self.stated or _stated(self.recipe, self.is_onnx) != self.stated:
            return dataclasses.replace(self, export=None)
        self.cache.store(self.stated, origins)
        return dataclasses.replace(self, export=_with_origins(self.stated, origins, ask_hub=False))


def fingerprint_of(recipe: Recipe, *, is_onnx: bool) -> Fingerprint:
    if not recipe.cache or recipe.reference_device != "cpu" or not cache_inputs.tools():
        return Fingerprint(None, recipe, is_onnx)
    cache, stated = open_cache(), _stated(recipe, is_onnx)
    origins = cache.fetch(stated) if stated else None
    export = _with_origins(stated, origins, ask_hub=True) if stated and origins is not None else None
    return Fingerprint(cache, recipe, is_onnx, stated, export)


def _stated(recipe: Recipe, is_onnx: bool) -> str | None:
    # Code can read anything at all.
    if not is_onnx and (cache_inputs.is_code(recipe) or recipe.trust_code):
        return None
    settings = {
        key: value for key, value in recipe.to_json().items() if key not in (*_AFTER_EXPORT, *NOT_IN_BUNDLE)
    }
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


def _with_origins(stated: str, origins: list[str], *, ask_hub: bool) -> str | None:
    try:
        return digest_of(
            "export", stated, [cache_inputs.content_of_origin(each, ask_hub=ask_hub) for each in origins]
        )
    except (OSError, ConvertError):
        return None
