"""The last step of every bundle, whether it was built here, cached, or built on a cluster."""

from pathlib import Path

from convert.bundle.layout import failed_folder
from convert.bundle.writing import publish, write_manifest
from convert.report.html.page import render_html
from convert.results.conversion import ConversionResult, conversion_result
from convert.results.manifest import Manifest


def publish_bundle(staged: Path, manifest: Manifest, folder: Path) -> ConversionResult:
    """A bundle that has failed a check goes beside the folder, so it never replaces one that has passed."""
    stored = write_manifest(staged, manifest.to_json(), render_html)
    publish(staged, folder := folder if manifest.passed else failed_folder(folder))
    return conversion_result(stored, folder)
