"""All that a source's export depends on, found without importing a framework. In doubt there is no answer."""

import functools
import hashlib
import importlib.util
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from convert.recipe.load import is_bare_name
from convert.recipe.types import Recipe
from convert.sources import user_code
from convert.system.hashing import digest_of, sha256_of

_TOOLS = re.compile(
    r"(h5py|keras|ml_dtypes|numpy|onnx|pillow|protobuf|safetensors|sentencepiece|tensorflow|tf2onnx|tf_keras"
    r"|timm|tokenizers|torch|transformers).*\.(dist|egg)-info",
    re.IGNORECASE,
)
# A checkout of one of these can change without a new version.
_MODEL_LIBRARIES = ("keras", "timm", "torch", "torchvision", "transformers", "onnxsim", "tf2onnx")
_VARIABLES = (
    "HF_ENDPOINT",
    "HF_HOME",
    "HF_HUB_CACHE",
    "KERAS_HOME",
    "TF_USE_LEGACY_KERAS",
    "TORCH_HOME",
    "XDG_CACHE_HOME",
)
_LIBRARY_SOURCES = ("hf:", "keras:", "timm:")
_HUB, _HUB_FOLDERS = "hf:", ("hf:.", "hf:/", "hf:~")

_origins: ContextVar[list[str] | None] = ContextVar("origins", default=None)


@functools.cache
def tools() -> str | None:
    """A digest of this program's own code, and of the versions of the libraries that shape a result."""
    for name in _MODEL_LIBRARIES:
        spec = importlib.util.find_spec(name) if sys.modules.get(name, True) else None
        if spec and not {"site-packages", "dist-packages"}.intersection(Path(spec.origin or "").parts):
            return None
    package, code = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(package.rglob("*")):
        if path.suffix in (".py", ".json", ".jpg", ".css"):
            code.update(path.read_bytes())
    installed = [path.name for entry in sys.path if entry for path in sorted(Path(entry).glob("*-info"))]
    return digest_of(
        code.hexdigest(), list(filter(_TOOLS.fullmatch, installed)), sys.version, platform.machine()
    )


def named_files(recipe: Recipe) -> dict[str, Path]:
    """The files and folders that the recipe's source, weights and samples name, by key."""
    found = {"samples": recipe.samples} if recipe.samples else {}
    source = Path(recipe.source.removeprefix(_HUB)).expanduser()
    is_name = recipe.source.startswith(_LIBRARY_SOURCES) or is_bare_name(recipe.source)
    if not is_name or recipe.source.startswith(_HUB_FOLDERS) or (source / "saved_model.pb").is_file():
        found["source"] = source
    if recipe.weights and recipe.weights != "random" and Path(recipe.weights).expanduser().exists():
        found["weights"] = Path(recipe.weights).expanduser()
    return found


def is_on_hub(reference: str) -> bool:
    return reference.startswith(_HUB) and not reference.startswith(_HUB_FOLDERS)


def is_code(recipe: Recipe) -> bool:
    return not recipe.source.startswith(_LIBRARY_SOURCES) and user_code.is_callable(recipe.source)


def surroundings() -> dict[str, str | None]:
    """What tells the libraries where their weights are."""
    return {name: os.environ.get(name) for name in _VARIABLES}


def content_of(path: Path) -> Any:
    """Of a file, or of all files in a folder, links followed. Raises OSError when it cannot be read whole."""
    if path.is_dir():
        return {
            each.name: content_of(each) for each in sorted(path.iterdir()) if not each.name.startswith(".")
        }
    if not path.is_file():
        raise OSError(f"{path} is no regular file")
    return sha256_of(path)


@contextmanager
def noting_origins() -> Iterator[list[str]]:
    """Collects what only loading reveals: the libraries' own weights files, and repositories on the hub."""
    origins: list[str] = []
    token = _origins.set(origins)
    try:
        yield origins
    finally:
        _origins.reset(token)


def note_origin(origin: str | Path) -> None:
    if (origins := _origins.get()) is not None and str(origin) not in origins:
        origins.append(str(origin))


def content_of_origin(origin: str, *, ask_hub: bool) -> Any:
    """With `ask_hub`, a branch that has moved on raises OSError, as does anything that is gone."""
    if not origin.startswith(_HUB):
        return content_of(Path(origin))
    from convert.sources.hub import cached_snapshot

    return content_of(cached_snapshot(origin, must_be_current=ask_hub))
