"""Checks on a model's or a checkpoint's file, whatever its framework."""

from pathlib import Path

from convert.errors import BadInputError, MissingRequirementError
from convert.graph.formats import LFS_POINTER
from convert.system.archives import check_inflation
from convert.system.hashing import sha256_of


def checked_hash(path: Path, pinned: str | None) -> str:
    try:
        digest = sha256_of(path)
    except OSError as error:
        raise BadInputError(
            f"Cannot read the weights {path}: {error.strerror}.", "Check the path."
        ) from error
    if pinned and digest != pinned.lower():
        raise MissingRequirementError(
            f"The weights in {path} have SHA-256 {digest[:12]}…, but the recipe pins {pinned[:12]}….",
            "Delete a damaged download and run again, or correct weights_sha256 in the recipe.",
        )
    return digest


def has_own_weights(path: Path) -> BadInputError:
    return BadInputError(f"{path} brings its own weights.", "Leave out --weights.")


def read_head(path: Path, what: str) -> bytes:
    """The first bytes of a file that is no Git LFS pointer, and no archive that inflates past the limit."""
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(LFS_POINTER):
        raise BadInputError(f"{path} is a Git LFS pointer, not the {what}.", "Fetch it with: git lfs pull")
    check_inflation(path)
    return head


def untrusted(what: object, why: str, otherwise: str) -> BadInputError:
    return BadInputError(
        f"{what} would run code when it is loaded: {why}.",
        f"If you trust where it came from, add --trust-code. Otherwise {otherwise}.",
    )
