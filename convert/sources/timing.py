"""Times a bundle's source in its own framework, in a worker: PYTHON -P -m convert.sources.timing FOLDER"""

import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from convert.data.constants import constants_of
from convert.errors import ConversionError, ConvertError, brief, require
from convert.recipe.types import Recipe
from convert.runtime.child.timing import time_calls
from convert.sources.cache_inputs import is_code
from convert.sources.trust import untrusted
from convert.system.arrays import Arrays
from convert.system.processes import run_worker, scratch_folder

# What it takes to build the same model again. `trust_code` is not the manifest's to grant.
SOURCE_KEYS = (
    "weights", "weights_sha256", "arguments", "random_config", "inputs", "batch", "preprocessing", "outputs",
    "signature", "nchw", "set",
)  # fmt: skip
_REQUEST, _ANSWER = "request.pickle", "answer.pickle"


def time_framework(
    recipe: Recipe,
    feed: Arrays,
    effort: Mapping[str, Any],
    *,
    is_tensorflow: bool,
    on_gpu: bool,
    seconds: float,
) -> list[dict[str, Any]]:
    """On the CPU and, for PyTorch with `on_gpu`, on the GPU if it sees one."""
    if is_code(recipe) and not recipe.trust_code:
        raise untrusted(recipe.source, "it is code that a manifest names", "add --no-framework")
    with scratch_folder() as folder:
        (folder / _REQUEST).write_bytes(pickle.dumps((recipe, feed, dict(effort), is_tensorflow, on_gpu)))
        run_worker([sys.executable, "-P", "-m", __name__, folder], seconds=seconds)
        answer = pickle.loads((folder / _ANSWER).read_bytes())
    if isinstance(answer, ConvertError):
        raise answer
    return answer


def _in_pytorch(
    recipe: Recipe, feed: Arrays, effort: dict[str, Any], on_gpu: bool, scratch: Path
) -> Iterator[dict[str, Any]]:
    from convert.sources.opening import open_source

    torch, source = require("torch", "torch"), open_source(recipe, scratch)
    assert source.compute_on is not None
    feed = feed | constants_of(recipe.set, source.inputs)
    feed = {spec.name: feed[spec.name].astype(spec.dtype) for spec in source.inputs}
    runtime = {"framework": source.framework}
    yield {"name": "pytorch-cpu", "runtime": runtime, **time_calls(lambda: source.run(feed), **effort)}
    if on_gpu and torch.cuda.is_available():
        runtime = runtime | {"gpu": source.compute_on(f"cuda:{recipe.device}")}
        yield {"name": "pytorch-gpu", "runtime": runtime, **time_calls(lambda: source.run(feed), **effort)}


def _in_tensorflow(recipe: Recipe, feed: Arrays, effort: dict[str, Any]) -> Iterator[dict[str, Any]]:
    os.environ["KERAS_BACKEND"] = "tensorflow"
    tf = require("tensorflow", "tensorflow")
    tf.config.set_visible_devices([], "GPU")
    from convert.sources.tensorflow.loading import load

    model = load(recipe)
    assert model is not None
    feed = feed | constants_of(recipe.set, model.inputs)
    own = {  # back from --nchw
        spec.name: feed[spec.name]
        if feed[spec.name].shape == spec.shape
        else feed[spec.name].transpose(0, 2, 3, 1)
        for spec in model.inputs
    }
    runtime = {"framework": f"TensorFlow {tf.__version__}"}
    yield {"name": "tensorflow-cpu", "runtime": runtime, **time_calls(lambda: model.run(own), **effort)}


def _main(folder: Path) -> None:
    recipe, feed, effort, is_tensorflow, on_gpu = pickle.loads((folder / _REQUEST).read_bytes())
    answer: object
    try:
        answer = list(
            _in_tensorflow(recipe, feed, effort)
            if is_tensorflow
            else _in_pytorch(recipe, feed, effort, on_gpu, folder)
        )
    except Exception as error:
        answer = error if isinstance(error, ConvertError) else ConversionError(brief(error))
    (folder / _ANSWER).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
