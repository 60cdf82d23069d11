"""The bundle on disk: where it may go, how it appears whole or not at all, and how it is read."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convert.errors import BadInputError, brief
from convert.system.arrays import Arrays, load_arrays, save_arrays
from convert.system.folders import locked, swap_in
from convert.system.hashing import sha256_of
from convert.system.processes import scratch_folder

BUNDLE_FORMAT = 1
MODEL, MANIFEST, INPUTS, REFERENCE, REPORT = (
    "model.onnx",
    "manifest.json",
    "inputs.npz",
    "reference.npz",
    "report.html",
)
SELECTIONS = "selections.npz"
_MEMBERS = frozenset({MODEL, f"{MODEL}.data", MANIFEST, INPUTS, REFERENCE, REPORT, SELECTIONS})
_SCRATCH = ".convert-"
_DESKTOP_LITTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})

Manifest = dict[str, Any]


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: dict[str, Any]
    feeds: list[Arrays]
    reference: list[Arrays]
    selections: list[Arrays]


def default_folder(name: str, precision: str, batch: int, *, random: bool) -> Path:
    return Path(
        "artifacts", f"{name}-{precision}{f'-b{batch}' if batch != 1 else ''}{'-random' if random else ''}"
    )


def failed_folder(folder: Path) -> Path:
    named = folder if folder.name not in ("", "..") else folder.resolve()
    return named.with_name(f"{named.name}.failed")


def check_destination(folder: Path) -> None:
    """Refuse, before any work is done, a folder that cannot be written or holds someone's files."""
    try:
        for candidate in (folder, failed_folder(folder)):
            _check_replaceable(candidate)
        parent = next(path for path in folder.resolve().parents if path.exists())
        # Trying is the only test that holds for root, read-only mounts and network shares alike.
        tempfile.TemporaryFile(dir=parent).close()
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or brief(error)
        raise BadInputError(
            f"Cannot write to {folder}: {cause}.", "Choose another folder with -o."
        ) from error


@contextmanager
def staging_folder(folder: Path) -> Iterator[Path]:
    """An empty folder on the destination's file system, gone again unless it is published."""
    parent = folder.resolve().parent
    parent.mkdir(parents=True, exist_ok=True)
    with scratch_folder(parent, prefix=_SCRATCH) as scratch:
        (scratch / "bundle").mkdir()  # mkdtemp's own mode would hide the bundle from other users
        yield scratch / "bundle"


def publish(staged: Path, folder: Path) -> None:
    folder = folder.resolve()
    _flush(staged)
    with locked(folder.parent):
        _check_replaceable(folder)
        swap_in(staged, folder)


def amend(folder: Path, change: Callable[[Manifest], Manifest], render: Callable[[Manifest], str]) -> None:
    """Rewrites the manifest and the report, each in one step. Concurrent amendments all take effect."""
    folder = folder.resolve()
    with locked(folder.parent), scratch_folder(folder, prefix=_SCRATCH) as staged:
        with reading_manifest(folder):
            describe(staged, change(read_manifest(folder)), render)
        _flush(staged)
        for name in (MANIFEST, REPORT):
            (staged / name).replace(folder / name)


def write_samples(
    staged: Path, feeds: Sequence[Arrays], reference: Sequence[Arrays], selections: Sequence[Arrays] = ()
) -> None:
    """Inputs are stacked by name, as --samples reads them. Outputs can differ in shape, so each has a key."""
    save_arrays(staged / INPUTS, {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]})
    save_numbered(staged / REFERENCE, reference)
    if selections:
        save_numbered(staged / SELECTIONS, selections)


def save_numbered(path: Path, samples: Sequence[Arrays]) -> None:
    save_arrays(
        path, {f"{at}/{name}": array for at, arrays in enumerate(samples) for name, array in arrays.items()}
    )


def load_numbered(path: Path, count: int) -> list[Arrays]:
    samples: list[Arrays] = [{} for _ in range(count)]
    for key, array in load_arrays(path).items():
        index, _, name = key.partition("/")
        samples[int(index)][name] = array
    return samples


def describe_files(staged: Path) -> dict[str, dict[str, Any]]:
    return {
        path.name: {"bytes": path.stat().st_size, "sha256": sha256_of(path)}
        for path in sorted(staged.iterdir())
    }


@contextmanager
def settling(staged: Path) -> Iterator[dict[str, dict[str, Any]]]:
    """Hashes and flushes the files while the block runs. The description is filled in when it ends."""
    files: dict[str, dict[str, Any]] = {}
    with ThreadPoolExecutor(2) as threads:
        described, flushed = threads.submit(describe_files, staged), threads.submit(_flush, staged)
        yield files
    flushed.result()
    files |= described.result()


def _flush(staged: Path) -> None:
    for path in staged.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())


def describe(staged: Path, manifest: Manifest, render: Callable[[Manifest], str]) -> None:
    """Writes the manifest, and the report that is drawn from it."""
    (staged / MANIFEST).write_text(json.dumps(manifest, indent=1, allow_nan=False) + "\n", encoding="utf-8")
    (staged / REPORT).write_text(render(manifest), encoding="utf-8", errors="backslashreplace")


@contextmanager
def reading_manifest(folder: Path) -> Iterator[None]:
    """For a block that takes a manifest's fields for granted."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise BadInputError(
            f"The manifest of {folder} is damaged: {brief(error)}.", "Export the bundle anew."
        ) from error


def is_bundle(folder: Path) -> bool:
    return _read_manifest(folder) is not None


def read_manifest(folder: Path) -> Manifest:
    manifest = _read_manifest(folder)
    if manifest is None:
        raise BadInputError(
            f"{folder} is not a bundle: it has no readable {MANIFEST}.",
            "Give a folder that convert export wrote, or compare two ONNX files with --against.",
        )
    if manifest["bundle_format"] != BUNDLE_FORMAT:
        raise BadInputError(
            f"{folder} has bundle format {manifest['bundle_format']}.",
            f"This release reads format {BUNDLE_FORMAT}; upgrade convert.",
        )
    return manifest


def read_bundle(folder: Path) -> Bundle:
    manifest = read_manifest(folder)
    fix = "Copy the whole bundle again, or export it anew."
    try:
        if name := _damaged_member(folder, manifest):
            raise BadInputError(
                f"{folder / name} is missing, or is not the file that the manifest records.", fix
            )
        count = len(manifest["parity"]["samples"])
        stacked = load_arrays(folder / INPUTS)
        feeds = [
            {name: np.asarray(array[index]) for name, array in stacked.items()} for index in range(count)
        ]
        reference = load_numbered(folder / REFERENCE, count)
        selections = load_numbered(folder / SELECTIONS, count) if SELECTIONS in manifest["files"] else []
    except (OSError, LookupError, TypeError, AttributeError) as error:
        raise BadInputError(f"The bundle {folder} is damaged: {brief(error)}.", fix) from error
    return Bundle(folder, manifest, feeds, reference, selections)


def fingerprint_if_whole(folder: Path) -> str | None:
    manifest = _read_manifest(folder) or {}
    with suppress(OSError, LookupError, TypeError, AttributeError):
        if manifest["fingerprint"] and (folder / REPORT).is_file() and not _damaged_member(folder, manifest):
            return str(manifest["fingerprint"])
    return None


def _damaged_member(folder: Path, manifest: Manifest) -> str | None:
    for name in sorted({MODEL, INPUTS, REFERENCE} | (_MEMBERS & manifest["files"].keys())):
        if not (folder / name).is_file() or sha256_of(folder / name) != manifest["files"][name]["sha256"]:
            return name
    return None


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return manifest if isinstance(manifest, dict) and "bundle_format" in manifest else None


def _check_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    fix = "Choose another folder with -o, or move that one away."
    if not folder.is_dir():
        raise BadInputError(f"{folder} is a file; a bundle is a folder.", fix)
    names = {path.name for path in folder.iterdir() if not path.name.startswith(_SCRATCH)} - _DESKTOP_LITTER
    if names and _read_manifest(folder) is None:
        raise BadInputError(f"{folder} exists and is not a bundle, so it is not overwritten.", fix)
    if foreign := sorted(names - _MEMBERS):
        raise BadInputError(
            f"The bundle {folder} also holds {foreign[0]}, which replacing it would delete.", fix
        )
    if folder.resolve().is_mount() or folder.samefile(Path.cwd()):
        raise BadInputError(
            f"{folder} is a mount point or the current folder, and a bundle replaces its folder as a whole.",
            f"Name a folder inside it: -o {folder / 'bundle'}",
        )
