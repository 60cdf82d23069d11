"""What a bundle's folder and its files are called."""

import json
from pathlib import Path
from typing import Any

MODEL, MANIFEST, REPORT = "model.onnx", "manifest.json", "report.html"
INPUTS, REFERENCE, SELECTIONS = "inputs.npz", "reference.npz", "selections.npz"
SCRATCH_PREFIX = ".convert-"


def default_folder(name: str, precision: str, batch: int, *, random: bool) -> Path:
    return Path(
        "artifacts", f"{name}-{precision}{f'-b{batch}' if batch != 1 else ''}{'-random' if random else ''}"
    )


def failed_folder(folder: Path) -> Path:
    named = folder if folder.name not in ("", "..") else folder.resolve()
    return named.with_name(f"{named.name}.failed")


def model_file(path: Path) -> Path:
    """The ONNX file that a path stands for: itself, or the one in that folder."""
    try:
        return path / MODEL if (path / MODEL).is_file() else path
    except OSError:
        return path  # reading it names the cause


def is_bundle(folder: Path) -> bool:
    return stored_manifest(folder) is not None


def stored_manifest(folder: Path) -> dict[str, Any] | None:
    """The JSON as it is, in whatever format. None for a folder that is no bundle."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return manifest if isinstance(manifest, dict) and "bundle_format" in manifest else None
