"""A job's files, for a node that does not share this machine's disk.

The node lays them out under a scratch folder as they lie here, so every relative path means the same there.
"""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from convert.batching.jobs import Job
from convert.bundle.layout import MANIFEST, is_bundle
from convert.bundle.reading import Bundle
from convert.errors import BadInputError
from convert.graph.skeleton import files_of
from convert.recipe.load import is_checkpoint
from convert.recipe.source_spec import CALLABLE, SourceSpec
from convert.sources import cache_inputs

MOST_FILES, MOST_CODE_BYTES = 10_000, 10**9

# The bytes of files by relative path. Ray passes arrays on without copying them.
PackedFiles = dict[str, np.ndarray]


def pack(job: Job) -> tuple[Job, PackedFiles]:
    """The job with relative paths, and its files by their paths from the root."""
    recipe, paths = job.recipe, []
    named = cache_inputs.named_files(recipe) | ({"labels": recipe.labels} if recipe.labels else {})
    if recipe.data and recipe.data.is_dir():
        named["data"] = recipe.data
    elif recipe.data:  # a table names the files beside it
        named["data"] = recipe.data if recipe.data.suffix.lower() == ".npz" else recipe.data.parent
    if (spec := recipe.source_spec).kind is CALLABLE:
        named.pop("source", None)
        paths += _code_files(spec)
    if spec.is_path:
        recipe = dataclasses.replace(recipe, source=str(spec.at(_relative(spec.place))))
        paths += files_of(spec.path) if job.is_onnx else []
    if is_checkpoint(recipe.weights):
        recipe = dataclasses.replace(recipe, weights=_relative(str(recipe.weights)))
    recipe = dataclasses.replace(
        recipe,
        samples=recipe.samples and Path(_relative(str(recipe.samples))),
        data=recipe.data and Path(_relative(str(recipe.data))),
        labels=recipe.labels and Path(_relative(str(recipe.labels))),
        output=Path(_relative(str(job.folder))),
    )
    for path in named.values():
        paths += _bounded(path, _files_in(path), None)
    return dataclasses.replace(job, recipe=recipe), {from_root(path): _read(path) for path in paths}


def pack_bundle(folder: Path) -> PackedFiles:
    return {name: _read(folder / name) for name in (*Bundle(folder).manifest.files, MANIFEST)}


def unpack(files: PackedFiles, root: Path) -> None:
    for name, data in files.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise BadInputError(f"The file {name} lies outside its folder.", "Export the bundle again.")
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data.data)


def from_root(path: Path) -> str:
    return os.path.abspath(path).lstrip("/")  # noqa: PTH100


def _relative(path: str) -> str:
    if not path.startswith(("/", "~")) and ".." not in Path(path).parts:
        return path
    return f"./{os.path.relpath(Path(path).expanduser())}"


def _code_files(spec: SourceSpec) -> list[Path]:
    """Code reads what it likes, so its whole folder goes. An installed module must be installed there too."""
    if spec.is_path:
        if not (file := spec.path).is_file():
            return []  # loading names the cause
        folder = file.parent
    elif Path(top := spec.place.partition(".")[0]).is_dir() or Path(f"{top}.py").is_file():
        folder = Path()
    else:
        return []
    return _bounded(folder, _files_in(folder, of_code=True), MOST_CODE_BYTES)


def _files_in(path: Path, *, of_code: bool = False) -> Iterator[Path]:
    if path.is_file():
        yield path
    for each in sorted(path.iterdir()) if path.is_dir() else ():
        is_by_product = each.name == "__pycache__" or (each / "pyvenv.cfg").is_file() or is_bundle(each)
        if not each.name.startswith(".") and not (of_code and is_by_product):
            yield from _files_in(each, of_code=of_code)


def _bounded(folder: Path, files: Iterator[Path], most_bytes: int | None) -> list[Path]:
    found, size = [], 0
    for file in files:
        found.append(file)
        size += file.stat().st_size
        if len(found) > MOST_FILES or (most_bytes and size > most_bytes):
            limit = f"{MOST_FILES:,} files" if len(found) > MOST_FILES else f"{MOST_CODE_BYTES / 1e9:g} GB"
            raise BadInputError(
                f"{folder.absolute()} would be sent to the cluster, and holds more than {limit}.",
                "Move what the job needs into a folder of its own.",
            )
    return found


def _read(path: Path) -> np.ndarray:
    try:
        return np.fromfile(path, np.uint8)
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
