import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

_PART, _CHUNK = 16 << 20, 1 << 18


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def quick_digest_of(path: Path) -> str:
    """A hash of its parts' hashes, which several cores can compute. No other tool can check it."""
    with ThreadPoolExecutor(4) as threads:
        return digest_of(*threads.map(partial(_digest_of_part, path), range(0, path.stat().st_size, _PART)))


def _digest_of_part(path: Path, start: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        file.seek(start)
        for _ in range(_PART // _CHUNK):
            digest.update(file.read(_CHUNK))
    return digest.hexdigest()


def digest_of(*parts: Any) -> str:
    """Of plain data, such as JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
