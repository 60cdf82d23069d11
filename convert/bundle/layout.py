"""What a bundle's folder and its files are called."""

import json
import re
from pathlib import Path
from typing import Any

MODEL, MANIFEST, REPORT = "model.onnx", "manifest.json", "report.html"
INPUTS, REFERENCE, SELECTIONS = "inputs.npz", "reference.npz", "selections.npz"
WEIGHTS = "weights.data"  # of several graphs
FURTHER = "further."  # before the names of the arrays for a graph's further check
SCRATCH_PREFIX = ".convert-"


def default_folder(name: str, precision: str, batch: int, *, random: bool) -> Path:
    return Path(
        "artifacts", f"{name}-{precision}{f'-b{batch}' if batch != 1 else ''}{'-random' if random else ''}"
    )


def graph_file(name: str, number: int) -> str:
    """Of one among several. A name can hold a file's own word for a dimension, which may be anything."""
    return f"{name if re.fullmatch(r'[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}', name) else f'graph{number}'}.onnx"


def arrays_file(model: str, kind: str) -> str:
    """That of a graph's inputs, reference or selections."""
    return kind if model == MODEL else f"{model.removesuffix('.onnx')}.{kind}"


def failed_folder(folder: Path) -> Path:
    named = folder if folder.name not in ("", "..") else folder.resolve()
    return named.with_name(f"{named.name}.failed")


def model_file(path: Path) -> Path:
    """The ONNX file that a path stands for: itself, or the one in that folder."""
    try:
        return path / MODEL if (path / MODEL).is_file() else path
    except OSError:
        return path  # reading it names the cause


def bundle_of(path: Path) -> Path | None:
    """The bundle that a folder, or the file of one of its graphs, stands for."""
    if path.suffix == ".onnx" and (stored := stored_manifest(path.parent)):
        graphs = stored["graphs"] if isinstance(stored.get("graphs"), list) else [{"model": MODEL}]
        if any(isinstance(each, dict) and each.get("model") == path.name for each in graphs):
            return path.parent
    return path if is_bundle(path) else None


def is_bundle(folder: Path) -> bool:
    return stored_manifest(folder) is not None


def stored_manifest(folder: Path) -> dict[str, Any] | None:
    """The JSON as it is, in whatever format. None for a folder that is no bundle."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return manifest if isinstance(manifest, dict) and "bundle_format" in manifest else None
