"""Text files as people save them."""

import codecs
from pathlib import Path
from typing import TextIO

from convert.errors import BadInputError

_LIMIT = 1 << 20


def read_text(path: Path, what: str) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, with any line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(_LIMIT + 1)
    except OSError as error:
        raise BadInputError(f"Cannot read the {what} {path}: {error.strerror}.", "Check the path.") from error
    if len(data) > _LIMIT:
        raise BadInputError(
            f"{path} is over 1 MB, the limit for a {what}.", "Check that it is the right file."
        )
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInputError(f"{path}, line {line}, is not UTF-8 text.", "Save the file as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def open_text(path: Path, what: str) -> TextIO:
    """The same for a file of any size. A byte that is not UTF-8 spoils only its line."""
    try:
        with path.open("rb") as file:
            return path.open(encoding=_encoding(file.read(2)), errors="surrogateescape")
    except OSError as error:
        raise BadInputError(f"Cannot read the {what} {path}: {error.strerror}.", "Check the path.") from error


def _encoding(head: bytes) -> str:
    return "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
