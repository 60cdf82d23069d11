"""A store of results by key: bounded in size, safe under concurrent runs, and checked on every read.

An entry is a folder that appears and disappears by one rename. Trouble with the store is never an
error: the result is then computed again.
"""

import hashlib
import json
import logging
import math
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert.errors import BadInputError
from convert.system.hashing import sha256_of

FOLDER_VARIABLE, SIZE_VARIABLE = "CONVERT_CACHE_DIR", "CONVERT_CACHE_GB"
DEFAULT_GB = 10

_RECORD = ".entry"
_UNFINISHED = ".unfinished-"
_ABANDONED_SECONDS = 3600
_KEY = re.compile("[0-9a-f]{64}")
_CHUNK = 1 << 20
# An entry without files frees next to nothing, so it leaves only when it has long been unused.
_NOTE_SECONDS = 30 * 86400


@dataclass(frozen=True)
class Entry:
    folder: Path
    size: int
    used: float
    has_files: bool


@dataclass(frozen=True)
class Cache:
    folder: Path
    limit: int

    def fetch(self, key: str, into: Path | None = None) -> Any:
        """The entry's data, with its files copied into a folder; None when it is absent or damaged."""
        entry = self.folder / key
        try:
            checksum, _, body = (entry / _RECORD).read_bytes().partition(b"\n")
            if checksum != _checksum(key, body):
                raise ValueError("its record has changed")
            record = json.loads(body)
            if into and not _copy_checked(entry, record["files"], into):
                return None
        except (OSError, ValueError) as error:
            if os.path.lexists(entry):
                logging.getLogger("convert").info("The cache entry %s is dropped: %s", key, error)
                self.drop(key)
            return None
        with suppress(OSError):
            os.utime(entry)
        return record["data"]

    def store(self, key: str, data: Any, files: Iterable[Path] = ()) -> None:
        files, staged = list(files), None
        try:
            size = sum(path.stat().st_size for path in files)
            self.folder.mkdir(parents=True, exist_ok=True)
            # The cache must not take the room that the bundle needs.
            if size >= self.limit or 3 * size > shutil.disk_usage(self.folder).free:
                return
            staged = self._unfinished()
            digests = {path.name: _copy(path, staged / path.name) for path in files}
            body = json.dumps({"files": digests, "data": data}).encode()
            (staged / _RECORD).write_bytes(_checksum(key, body) + b"\n" + body)
            self.drop(key)
            staged.rename(self.folder / key)
            self._trim()
        except OSError as error:
            logging.getLogger("convert").info("The cache entry %s is not stored: %s", key, error)
        finally:
            if staged:
                shutil.rmtree(staged, ignore_errors=True)

    def drop(self, key: str) -> None:
        with suppress(OSError):
            trash = self._unfinished()
            try:
                (self.folder / key).rename(trash / key)
            finally:
                shutil.rmtree(trash, ignore_errors=True)

    def entries(self) -> list[Entry]:
        """The least recently used first. Whatever else lies in the folder is not the cache's."""
        found = []
        for folder in self.folder.glob("*"):
            with suppress(OSError):  # another run has just dropped it
                if _KEY.fullmatch(folder.name) and (folder / _RECORD).exists():
                    sizes = [path.stat().st_size for path in folder.iterdir()]
                    found.append(Entry(folder, sum(sizes), folder.stat().st_mtime, len(sizes) > 1))
        return sorted(found, key=lambda entry: entry.used)

    def clear(self) -> bool:
        """Whether all that was there is gone."""
        entries = self.entries()
        for entry in entries:
            self.drop(entry.folder.name)
        self._trim()
        return not any(entry.folder.exists() for entry in entries)

    def _trim(self) -> None:
        entries, now = self.entries(), time.time()
        total = sum(entry.size for entry in entries)
        for entry in sorted(entries, key=lambda each: not each.has_files and now - each.used < _NOTE_SECONDS):
            if total > self.limit:
                self.drop(entry.folder.name)
                total -= entry.size
        for folder in self.folder.glob(f"{_UNFINISHED}*"):
            with suppress(OSError):
                if now - folder.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(folder)

    def _unfinished(self) -> Path:
        return Path(tempfile.mkdtemp(prefix=_UNFINISHED, dir=self.folder))


def open_cache() -> Cache:
    stated = os.environ.get(SIZE_VARIABLE) or str(DEFAULT_GB)
    try:
        gigabytes = float(stated)
    except ValueError:
        gigabytes = -1
    if not 0 <= gigabytes < math.inf:
        raise BadInputError(f"{SIZE_VARIABLE} is {stated!r}.", "Set it to a number of gigabytes, such as 10.")
    base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Unlike pathlib's, this expanduser does not raise for an account without a home.
    folder = os.path.expanduser(os.environ.get(FOLDER_VARIABLE) or f"{base}/onnx-amd-convert")  # noqa: PTH111
    return Cache(Path(folder).absolute(), int(gigabytes * 1e9))


def _checksum(key: str, body: bytes) -> bytes:
    return hashlib.sha256(key.encode() + body).hexdigest().encode()


def _copy_checked(entry: Path, digests: dict[str, str], into: Path) -> bool:
    """All of the files or none. A damaged entry raises; a fault at the destination gives False."""
    try:
        with tempfile.TemporaryDirectory(dir=into) as folder:
            copies = {name: Path(folder, Path(name).name) for name in digests}
            for name, copy in copies.items():
                if _copy(entry / name, copy) != digests[name]:
                    raise ValueError(f"{name} has changed")
            for copy in copies.values():
                copy.replace(into / copy.name)
    except OSError:
        if any(sha256_of(entry / name) != digest for name, digest in digests.items()):
            raise
        return False
    return True


def _copy(source: Path, destination: Path) -> str:
    """Returns the hash of the very bytes that were written."""
    digest, buffer = hashlib.sha256(), memoryview(bytearray(_CHUNK))
    with source.open("rb", buffering=0) as reader, destination.open("wb") as writer:
        while count := reader.readinto(buffer):
            digest.update(buffer[:count])
            writer.write(buffer[:count])
    return digest.hexdigest()
