"""All that a source's export depends on, found without importing a framework. In doubt there is no answer."""

import functools
import hashlib
import importlib.util
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

from convert.recipe.source_spec import parse_source
from convert.recipe.types import Recipe
from convert.system.folders import files_in
from convert.system.hashing import digest_of, sha256_of

_TOOLS = re.compile(
    r"(h5py|keras|ml_dtypes|numpy|onnx|pillow|protobuf|safetensors|sentence_transformers|sentencepiece"
    r"|soundfile|soxr|tensorflow|tf2onnx|tf_keras|timm|tokenizers|torch|transformers).*\.(dist|egg)-info",
    re.IGNORECASE,
)
# A checkout of one of these can change without a new version.
_MODEL_LIBRARIES = ("keras", "timm", "torch", "torchvision", "transformers", "onnxsim", "tf2onnx")
_VARIABLES = (
    *("HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE", "KERAS_HOME"),
    *("TF_USE_LEGACY_KERAS", "TORCH_HOME", "XDG_CACHE_HOME"),
)


@functools.cache
def tools() -> str | None:
    """A digest of this program's own code, and of the versions of the libraries that shape a result."""
    for name in _MODEL_LIBRARIES:
        spec = importlib.util.find_spec(name) if sys.modules.get(name, True) else None
        if spec and not {"site-packages", "dist-packages"}.intersection(Path(spec.origin or "").parts):
            return None
    package, code = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(package.rglob("*")):
        if path.suffix in (".py", ".json", ".jpg", ".flac", ".css"):
            code.update(path.read_bytes())
    installed = [path.name for entry in sys.path if entry for path in sorted(Path(entry).glob("*-info"))]
    return digest_of(
        code.hexdigest(), list(filter(_TOOLS.fullmatch, installed)), sys.version, platform.machine()
    )


def named_files(recipe: Recipe) -> dict[str, Path]:
    """The files and folders that the recipe's source, weights and samples name, by key."""
    found = {"samples": recipe.samples} if recipe.samples else {}
    if (spec := recipe.source_spec).is_path:
        found["source"] = spec.path
    if recipe.weights and recipe.weights != "random" and Path(recipe.weights).expanduser().exists():
        found["weights"] = Path(recipe.weights).expanduser()
    return found


def named_on_hub(recipe: Recipe) -> list[str]:
    return [each for each in (recipe.source, recipe.weights) if each and parse_source(each).is_on_hub]


def surroundings() -> dict[str, str | None]:
    """What tells the libraries where their weights are."""
    return {name: os.environ.get(name) for name in _VARIABLES}


def content_of(path: Path) -> Any:
    """Of a file, or of all files in a folder, links followed. Raises OSError when it cannot be read whole."""
    if path.is_dir():
        return {str(each.relative_to(path)): content_of(each) for each in files_in(path)}
    if not path.is_file():
        raise OSError(f"{path} is no regular file")
    return sha256_of(path)


def content_of_origin(origin: str, *, ask_hub: bool) -> Any:
    """With `ask_hub`, a branch that has moved on raises OSError, as does anything that is gone."""
    if not parse_source(origin).is_on_hub:
        return content_of(Path(origin))
    from convert.sources.hub import cached_snapshot

    return content_of(cached_snapshot(origin, must_be_current=ask_hub))
