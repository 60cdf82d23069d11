"""The main process's side. TensorFlow never frees its memory, and can crash beside PyTorch."""

import importlib.util
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from convert.data.samples import digest_of_arrays
from convert.errors import ConversionError, MissingRequirementError
from convert.recipe.types import Recipe
from convert.sources.source import ExportRequest, Source
from convert.sources.tensorflow.worker import convert_and_run, run_again
from convert.system.arrays import Arrays
from convert.system.worker import call_in_worker

EXPORTER = "tf2onnx"


def open_tensorflow(recipe: Recipe, scratch: Path) -> Source | None:
    """None when a callable returns no TensorFlow model."""
    _check_installed()
    file, what = Path(tempfile.mkdtemp(dir=scratch), "model.onnx"), f"TensorFlow, on {recipe.source},"
    if (converted := call_in_worker(partial(convert_and_run, recipe, file), what)) is None:
        return None
    source, expected = converted
    samples = [sample.feed for sample in source.samples]
    known = {sample.digest: outputs for sample, outputs in zip(source.samples, expected, strict=True)}

    def run(feeds: Sequence[Arrays]) -> list[Arrays]:
        """A call with new inputs loads the model again, so give it many at once."""
        if all(stored := [known.get(digest_of_arrays(feed)) for feed in feeds]):
            return [outputs for outputs in stored if outputs]
        first, *outputs = call_in_worker(partial(run_again, recipe, samples, [samples[0], *feeds]), what)
        if not all(_are_alike(first[name], array) for name, array in expected[0].items()):
            raise ConversionError(
                f"{recipe.source} gives other results each time it is loaded.",
                "Save it to a file, and give that.",
            )
        return outputs

    def export(request: ExportRequest) -> None:
        request.path.hardlink_to(file)

    return replace(source, run=run, exporters={EXPORTER: export})


def _are_alike(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape or want.dtype.kind != "f":
        return np.array_equal(got, want)
    return np.allclose(got, want, 0, 1e-5 * np.abs(want[np.isfinite(want)]).max(initial=0), equal_nan=True)


def _check_installed() -> None:
    """By module, not by distribution: tensorflow-rocm serves as well, and the extra would overwrite it."""
    if not importlib.util.find_spec("tensorflow"):
        raise MissingRequirementError(
            "This needs TensorFlow, which is not installed.",
            "Install it with: pip install 'onnx-amd-convert[tensorflow]'",
        )
    if not importlib.util.find_spec("tf2onnx"):
        raise MissingRequirementError(
            "This needs tf2onnx, which is not installed.", "Install it with: pip install tf2onnx"
        )
