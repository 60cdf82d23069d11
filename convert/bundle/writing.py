"""Where a bundle may go, and how it appears there whole or not at all."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from convert.bundle import layout
from convert.bundle.reading import Bundle
from convert.errors import BadInputError, brief
from convert.results.manifest import FileRecord, Manifest
from convert.system.arrays import Arrays, save_arrays, save_numbered, stacked
from convert.system.folders import locked, swap_in
from convert.system.hashing import sha256_of
from convert.system.processes import scratch_folder

_DESKTOP_LITTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini"})

Json = dict[str, Any]
Checked = tuple[Sequence[Arrays], Sequence[Arrays], Sequence[Arrays]]  # feeds, outputs and selections
Render = Callable[[Manifest], str]


def check_destination(folder: Path) -> None:
    """Refuse, before any work is done, a folder that cannot be written or holds someone's files."""
    try:
        for candidate in (folder, layout.failed_folder(folder)):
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
    with scratch_folder(parent, prefix=layout.SCRATCH_PREFIX) as scratch:
        (scratch / "bundle").mkdir()  # the scratch folder's mode would hide the bundle from other users
        yield scratch / "bundle"


def publish(staged: Path, folder: Path) -> None:
    folder = folder.resolve()
    _flush(staged)
    with locked(folder.parent):
        _check_replaceable(folder)
        swap_in(staged, folder)


def amend(folder: Path, change: Callable[[Bundle], Json], render: Render) -> None:
    """Rewrites the manifest and the report, each in one step. Concurrent amendments all take effect."""
    folder = folder.resolve()
    with locked(folder.parent), scratch_folder(folder, prefix=layout.SCRATCH_PREFIX) as staged:
        write_manifest(staged, change(Bundle(folder)), render)
        _flush(staged)
        for name in (layout.MANIFEST, layout.REPORT):
            (staged / name).replace(folder / name)


def write_samples(staged: Path, model: str, checked: Checked, further: Checked | None) -> None:
    """Inputs are stacked by name, as --samples reads them. Other arrays can differ in shape."""
    feeds, compress = checked[0], model != layout.MODEL
    save_arrays(staged / layout.arrays_file(model, layout.INPUTS), stacked(feeds), compress=compress)
    kinds = layout.INPUTS, layout.REFERENCE, layout.SELECTIONS
    files = [*zip(kinds[1:], checked[1:], strict=True)]
    files += zip((layout.FURTHER + kind for kind in kinds), further or (), strict=False)
    for kind, samples in files:
        if samples:
            save_numbered(staged / layout.arrays_file(model, kind), samples, compress=compress)


def write_manifest(staged: Path, stored: Json, render: Render) -> Json:
    """With the report that is drawn from it. Returns the JSON as a reader will find it."""
    text = json.dumps(stored, indent=1, allow_nan=False) + "\n"
    (staged / layout.MANIFEST).write_text(text, encoding="utf-8")
    (staged / layout.REPORT).write_text(
        render(Manifest.from_json(stored)), encoding="utf-8", errors="backslashreplace"
    )
    return json.loads(text)


def describe_files(staged: Path) -> dict[str, FileRecord]:
    return {path.name: FileRecord(path.stat().st_size, sha256_of(path)) for path in sorted(staged.iterdir())}


@contextmanager
def hashing_and_flushing(staged: Path) -> Iterator[Future[dict[str, FileRecord]]]:
    """On other threads, while the block runs."""
    with ThreadPoolExecutor(2) as threads:
        described, flushed = threads.submit(describe_files, staged), threads.submit(_flush, staged)
        yield described
    flushed.result()


def _flush(staged: Path) -> None:
    for path in staged.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _check_replaceable(folder: Path) -> None:
    if not folder.exists():
        return
    fix = "Choose another folder with -o, or move that one away."
    if not folder.is_dir():
        raise BadInputError(f"{folder} is a file; a bundle is a folder.", fix)
    names = {
        path.name for path in folder.iterdir() if not path.name.startswith(layout.SCRATCH_PREFIX)
    } - _DESKTOP_LITTER
    if (stored := layout.stored_manifest(folder)) is None and names:
        raise BadInputError(f"{folder} exists and is not a bundle, so it is not overwritten.", fix)
    listed = (stored or {}).get("files")
    members = {
        layout.MANIFEST,
        layout.REPORT,
        *(
            listed
            if isinstance(listed, dict)
            else (layout.MODEL, layout.INPUTS, layout.REFERENCE, layout.SELECTIONS)
        ),
    }
    if foreign := sorted(names - members):
        raise BadInputError(
            f"The bundle {folder} also holds {foreign[0]}, which replacing it would delete.", fix
        )
    if folder.resolve().is_mount() or folder.samefile(Path.cwd()):
        raise BadInputError(
            f"{folder} is a mount point or the current folder, and a bundle replaces its folder as a whole.",
            f"Name a folder inside it: -o {folder / 'bundle'}",
        )
