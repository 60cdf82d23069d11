"""Loads a TensorFlow model, converts it, and runs it on the samples.

PYTHON -P -m convert.sources.tensorflow.worker FOLDER
"""

import dataclasses
import os
import pickle
import sys
import traceback
from pathlib import Path

import onnx

from convert.data.dataset import own_samples
from convert.data.images import channel_axis
from convert.errors import BadInputError, ConversionError, ConvertError, brief, require
from convert.graph.input_spec import InputSpec
from convert.graph.signature import set_shape
from convert.recipe.types import DEFAULT_OPSET, Recipe
from convert.sources.tensorflow.source import ANSWER, MODEL, REQUEST, Answer


def convert_and_run(recipe: Recipe, path: Path) -> Answer | None:
    tf = require("tensorflow", "tensorflow")
    tf.config.set_visible_devices([], "GPU")  # the reference is the CPU's, as for PyTorch
    from convert.sources.tensorflow.loading import load

    if (model := load(recipe)) is None:
        return None
    moved = [spec.name for spec in model.inputs if recipe.nchw and _is_channels_last_image(spec)]
    if recipe.nchw and not moved:
        raise BadInputError(
            f"--nchw needs a channels-last image, not {', '.join(map(str, model.inputs))}.",
            "Leave it out.",
        )
    inputs = [_channels_first(spec) if spec.name in moved else spec for spec in model.inputs]
    steps = recipe.preprocessing or model.preprocessing
    samples, notes = own_samples(dataclasses.replace(recipe, preprocessing=steps), inputs, model.index_limits)
    feeds = [
        {name: array.transpose(0, 2, 3, 1) if name in moved else array for name, array in sample.feed.items()}
        for sample in samples
    ]
    weights = model.prepare(feeds)
    # Before it is run: a graph that reads or writes files has no ONNX form, and stops here.
    _write(model.export(recipe.opset or DEFAULT_OPSET, moved), inputs, path)
    outputs = [model.run(feed) for feed in feeds]
    return Answer(f"TensorFlow {tf.__version__}", weights, inputs, steps, model.task, samples, outputs, notes)


def _write(model: onnx.ModelProto, inputs: list[InputSpec], path: Path) -> None:
    """tf2onnx leaves a TFLite model's batch open."""
    shapes = {spec.name: spec.shape for spec in inputs}
    for port in model.graph.input:
        set_shape(port, shapes[port.name])
    path.write_bytes(model.SerializeToString())


def _is_channels_last_image(spec: InputSpec) -> bool:
    return len(spec.shape) == 4 and (spec.shape[3] <= 4 or channel_axis(spec) is None)


def _channels_first(spec: InputSpec) -> InputSpec:
    return dataclasses.replace(spec, shape=tuple(spec.shape[axis] for axis in (0, 3, 1, 2)))


def main(folder: Path) -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    answer: object
    try:
        answer = convert_and_run(pickle.loads((folder / REQUEST).read_bytes()), folder / MODEL)
    except Exception as error:
        traceback.print_exc()
        # The main process cannot unpickle TensorFlow's own errors.
        answer = (
            error
            if isinstance(error, ConvertError | MemoryError | OSError)
            else ConversionError(
                f"TensorFlow failed: {type(error).__name__}: {brief(error)}", "--verbose shows the traceback."
            )
        )
    (folder / ANSWER).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
