"""Putting a file or a folder in another's place, so that no reader and no kill finds half of it."""

import ctypes
import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from convert.errors import BadInputError, is_disk_full

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps out other runs that ask for the same lock. It leaves no file, and ends with its process."""
    with ExitStack() as stack:
        with suppress(OSError):  # some network file systems lock no folders
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which then takes the place of one that the user named."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            yield path
            return
        place = path.resolve()
        place.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=place.parent, prefix=".convert-") as folder:
            yield Path(folder, path.name)
            Path(folder, path.name).replace(place)
    except OSError as error:
        if is_disk_full(error):
            raise
        raise BadInputError(
            f"Cannot write {path}: {error.strerror or error}.", "Choose another place."
        ) from error


def swap_in(new: Path, place: Path) -> None:
    """What stood there ends up beside or in place of `new`, whose parent the caller then removes."""
    if not place.exists():
        new.rename(place)
    elif not _exchange(new, place):
        # Outside that parent, so that a kill between the two renames loses nothing.
        old = place.with_name(f"{new.parent.name}.old")
        try:
            place.rename(old)
            new.rename(place)
        finally:
            if old.exists():
                old.rename(new.parent / "old" if place.exists() else place)


def _exchange(first: Path, second: Path) -> bool:
    """Linux's local file systems do this in one step."""
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    return renameat2 is not None and not renameat2(
        _AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE
    )


def files_in(folder: Path) -> list[Path]:
    return sorted(walk_files(folder))


def walk_files(folder: Path) -> Iterator[Path]:
    """At any depth, in a fixed order, and without hidden ones. A linked folder is read, but only once."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if is_new and not name.startswith("."))
