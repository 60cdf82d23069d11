"""What is to be packaged, and whether it may be."""

from dataclasses import dataclass
from pathlib import Path

from convert.bundle.layout import MANIFEST, REPORT
from convert.bundle.reading import Bundle, BundledGraph
from convert.checks.verdict import current_validations, failed_checks, has_run_on_a_gpu
from convert.errors import BadInputError
from convert.graph.stamp import stamp_of, stamped
from convert.graph.store import StoredModel, load_model


@dataclass(frozen=True)
class PackageRequest:
    bundle: Bundle
    path: Path  # as given: the bundle's folder, or the file of one graph
    output: Path
    name: str | None = None
    max_batch: int | None = None
    compile_cache: str | None = None  # as the server sees it

    @property
    def companions(self) -> list[Path]:
        """The results, and what a client needs to prepare an input."""
        listed = [path for name, path in self.bundle.files.items() if name.endswith(".json")]
        return [*listed, *filter(Path.is_file, (self.bundle.folder / it for it in (MANIFEST, REPORT)))]


@dataclass(frozen=True)
class Gate:
    allow_failed: bool
    allow_random: bool
    require_gpu: bool

    def admit(self, bundle: Bundle) -> list[str]:
        """Returns a note for each thing that it lets pass."""
        manifest, notes = bundle.manifest, []
        if manifest.generation:
            raise BadInputError(
                f"{bundle.folder} generates, and neither Triton nor MLflow can run that loop on ONNX files.",
                "Serve it with convert.load, for instance in Triton's Python back end.",
            )
        if failed := failed_checks(manifest) or ["export"] * (not manifest.passed):
            notes.append(f"{bundle.folder} has failed its {' and '.join(failed)} check.")
            if not self.allow_failed:
                raise BadInputError(
                    notes[-1], "Its report.html has the fix. To package it as it is, add --allow-failed."
                )
        if manifest.weights.random:
            notes.append(f"{bundle.folder} has random weights.")
            if not self.allow_random:
                raise BadInputError(
                    notes[-1], "Export it with trained ones or, for a trial, add --allow-random."
                )
        at_export = all(it.parity.passed and has_run_on_a_gpu([it.parity]) for it in manifest.graphs)
        if not (
            at_export or has_run_on_a_gpu(it.parity for it in current_validations(manifest) if it.passed)
        ):
            notes.append(f"{bundle.folder} has not passed a validation on an AMD GPU.")
            if self.require_gpu:
                raise BadInputError(
                    notes[-1], "Run convert validate --require-gpu there, and package that copy."
                )
        if manifest.preprocessing or manifest.nms:
            steps = "the preprocessing and the suppression of boxes" if manifest.nms else "the preprocessing"
            notes.append(f"The server takes arrays. Its clients must apply {steps}, as {MANIFEST} records.")
        return notes


def shipped_model(graph: BundledGraph, scratch: Path) -> StoredModel:
    """A bundle of an earlier release gets its stamp here."""
    model = load_model(graph.model, scratch)
    return model if stamp_of(model.proto) else stamped(model)
