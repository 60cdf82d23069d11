"""The main process's side. TensorFlow never frees its memory, and can crash beside PyTorch."""

import importlib.util
import pickle
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from convert.errors import BadInputError, ConversionError, MissingRequirementError
from convert.graph.input_spec import InputSpec
from convert.recipe.types import Preprocessing, Recipe
from convert.sources.source import Sample, Source, Weights
from convert.system.arrays import Arrays
from convert.system.processes import run_worker

REQUEST, ANSWER, MODEL = "recipe.pickle", "answer.pickle", "model.onnx"
_EXPORTER = "tf2onnx"


@dataclass(frozen=True)
class Answer:
    """Beside the worker's ONNX file."""

    framework: str
    weights: Weights
    inputs: list[InputSpec]
    preprocessing: Preprocessing | None
    task: str | None
    samples: list[Sample]
    outputs: list[Arrays]
    notes: list[str]


def open_tensorflow(recipe: Recipe, scratch: Path) -> Source | None:
    """None when a callable returns no TensorFlow model."""
    _check_installed()
    for flag, is_given in (
        ("exporter", recipe.exporter != "auto"),
        ("reference-device", recipe.reference_device != "cpu"),
    ):
        if is_given:
            raise BadInputError(f"--{flag} applies only to PyTorch models.", "Leave it out.")
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / REQUEST).write_bytes(pickle.dumps(recipe))
    try:
        run_worker([sys.executable, "-P", "-m", f"{__package__}.worker", folder])
    except ConversionError as error:
        raise ConversionError(
            f"TensorFlow stopped on {recipe.source}: {error.cause.rstrip('.')}.",
            "If it was killed, the machine lacks memory. --verbose shows its output.",
        ) from error
    answer: Answer | Exception | None = pickle.loads((folder / ANSWER).read_bytes())
    if isinstance(answer, Exception):
        raise answer
    if answer is None:
        return None
    outputs = {id(sample.feed): arrays for sample, arrays in zip(answer.samples, answer.outputs, strict=True)}

    def export(path: Path, _opset: int) -> None:
        (folder / MODEL).rename(path)

    return Source(
        answer.framework, answer.weights, answer.inputs, answer.preprocessing, answer.task, answer.samples,
        run=lambda feed: outputs[id(feed)], trace=lambda _: iter(()), selections=lambda _: [],
        exporters={_EXPORTER: export}, notes=answer.notes, channels_last=True,
    )  # fmt: skip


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
