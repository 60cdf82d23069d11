"""The last step of every bundle, whether it was built here, cached, or built on a cluster."""

from dataclasses import replace
from pathlib import Path

from convert.bundle.layout import failed_folder
from convert.bundle.reading import Bundle
from convert.bundle.writing import publish, write_manifest
from convert.checks.serving import serving_of
from convert.errors import BadInputError
from convert.report.html.page import render_html
from convert.results.conversion import ConversionResult, conversion_result
from convert.results.manifest import Manifest


def publish_bundle(staged: Path, manifest: Manifest, folder: Path) -> ConversionResult:
    """A bundle that has failed a check goes beside the folder, so it never replaces one that has passed."""
    folder = folder if manifest.passed else failed_folder(folder)
    notes = [*manifest.notes, *_replacement_notes(manifest, folder)]
    manifest = replace(manifest, notes=notes, serving=serving_of(manifest))
    stored = write_manifest(staged, manifest.to_json(), render_html)
    publish(staged, folder)
    return conversion_result(stored, folder)


def _replacement_notes(manifest: Manifest, folder: Path) -> list[str]:
    """A folder's name does not show the shapes, so a server may still count on the old ones."""
    try:
        before = Bundle(folder).manifest
    except BadInputError:
        return []
    old, new = (
        [{it.name: it.shape for it in each.inputs} for each in side.graphs] for side in (before, manifest)
    )
    names = [each.name for each in before.graphs] if before.graphs[1:] else map(str, before.graph.inputs)
    return [f"This has replaced a bundle for other inputs, {', '.join(names)}. To keep both, use -o."] * (
        old != new
    )
