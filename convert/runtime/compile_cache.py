"""The folder in which a server keeps MIGraphX's compiled programs, and what may safely go into it."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from convert.errors import BadInputError, MissingRequirementError
from convert.graph.input_spec import STAMP_KEY, Port
from convert.runtime.child.options import FIRST_WITH_CACHE_FOLDER
from convert.runtime.providers import Backend
from convert.targets.installed import version_numbers

VARIABLES = ("ORT_MIGRAPHX_MODEL_CACHE_PATH", "ORT_MIGRAPHX_CACHE_DIR")


def stated_folder(backend: Backend) -> dict[str, str]:
    """As a part of a request. The folder is made."""
    if not (folder := backend.settings.compile_cache):
        return {}
    if (
        "migraphx" not in backend.providers
        or version_numbers(backend.facts["version"]) < FIRST_WITH_CACHE_FOLDER
    ):
        raise MissingRequirementError(
            "--compile-cache needs the MIGraphX provider, from ROCm 6.4 on.",
            "Run this where the model is served, or leave it out.",
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInputError(
            f"Cannot write to {folder}: {error.strerror}.", "Choose another folder."
        ) from error
    return {"compiled": str(folder.absolute())}


def shares_a_folder(backend: Backend, *, in_this_process: bool = False) -> bool:
    """Whether the provider looks for programs where other models' may lie."""
    settings, is_inherited = backend.settings, in_this_process and any(map(os.environ.get, VARIABLES))
    by_option = any(key.endswith("cache_dir") for key in settings.provider_options)
    return "migraphx" in backend.providers and bool(settings.compile_cache or by_option or is_inherited)


def refuse_collisions(
    file: Path, metadata: Mapping[str, str], inputs: Sequence[Port], backend: Backend
) -> None:
    if STAMP_KEY not in metadata:
        raise BadInputError(
            f"{file} has no stamp, so MIGraphX's cache folder could give it another model's weights.",
            f"Stamp it with convert optimize, or use no cache folder, and unset {' and '.join(VARIABLES)}.",
        )
    if backend.settings.compile_cache and not all(port.is_static for port in inputs):
        raise BadInputError(
            f"{file} has an open size, and some releases mix up the compiled programs of different sizes.",
            "Export it with --buckets, or leave out --compile-cache.",
        )


def programs_in(folder: Path) -> set[Path]:
    return set(folder.glob("*.mxr"))
