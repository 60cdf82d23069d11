"""A ZIP archive is sized before it is inflated."""

import zipfile
from pathlib import Path

from convert.errors import BadInputError

_ALWAYS_READ = 1 << 30
_MOST_INFLATION = 100  # weights and samples shrink far less than this


def check_inflation(path: Path) -> None:
    """Passes anything that is no archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            inflated = sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, OSError):
        return
    if inflated > max(_ALWAYS_READ, _MOST_INFLATION * path.stat().st_size):
        raise BadInputError(
            f"{path} would inflate to {inflated / 1e9:.1f} GB, over {_MOST_INFLATION} times its size.",
            "If that is right, save it without compression.",
        )
