"""Errors that a user can act on. Each carries its exit code, its cause and its fix."""

import difflib
import errno
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

EXIT_CHECK_FAILED = 1


class ConvertError(Exception):
    """Base of every expected error; the command line prints it without a traceback."""

    exit_code = 4

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}".strip()


class BadInputError(ConvertError):
    """Bad usage, or a file that cannot be used."""

    exit_code = 2


class MissingRequirementError(ConvertError):
    """The environment lacks a package, a provider, weights or disk space."""

    exit_code = 3


class ConversionError(ConvertError):
    """The input is sound, but a stage could not handle it."""

    exit_code = 4


def as_convert_error(error: Exception) -> ConvertError:
    if isinstance(error, ConvertError):
        return error
    if is_disk_full(error):
        return MissingRequirementError(
            "The disk is full.",
            "Free some space, or choose other disks with -o and TMPDIR.",
        )
    if isinstance(error, MemoryError):
        return MissingRequirementError("Out of memory.", "Use a smaller batch or input, or a larger machine.")
    # Python would exit 1 here, which a pipeline reads as "done, and a check failed".
    return ConversionError(
        f"Unexpected {type(error).__name__}: {brief(error)}",
        "This is a bug in convert. Run again with --verbose and report the traceback.",
    )


@contextmanager
def as_convert_errors() -> Iterator[None]:
    try:
        yield
    except ConvertError:
        raise
    except Exception as error:
        raise as_convert_error(error) from error


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A question that offers the closest known words, or "" when none is close."""
    by_lowercase = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lowercase, n=3, cutoff=0.7)
    return f"Did you mean {' or '.join(by_lowercase[name] for name in close)}?" if close else ""


def brief(error: BaseException, limit: int = 300) -> str:
    """A library's message as one bounded line."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= limit else text[: limit - 1] + "…"


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError, RuntimeError) as error:  # mismatched builds raise the last two
        raise MissingRequirementError(
            f"This needs {module}, which cannot be imported: {brief(error)}.",
            f"Install it with: pip install 'onnx-amd-convert[{extra}]'",
        ) from error
