"""Times a bundle's source in its own framework, in a worker."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from convert.data.constants import constants_of
from convert.errors import require
from convert.recipe.source_spec import CALLABLE
from convert.recipe.types import Recipe
from convert.runtime.child.timing import time_calls
from convert.sources.model_files import untrusted
from convert.sources.opening import open_source
from convert.sources.tensorflow import worker
from convert.sources.tensorflow.source import EXPORTER
from convert.system.arrays import Arrays
from convert.system.processes import scratch_folder
from convert.system.worker import call_in_worker

Timings = list[dict[str, Any]]


def time_framework(
    recipe: Recipe, exporter: str, feed: Arrays, effort: Mapping[str, Any], *, on_gpu: bool
) -> Timings:
    """On the CPU and, for PyTorch with `on_gpu`, on the GPU if it sees one."""
    if recipe.source_spec.kind is CALLABLE and not recipe.trust_code:
        raise untrusted(recipe.source, "it is code that a manifest names", "add --no-framework")
    timer = _in_tensorflow if exporter == EXPORTER else partial(_in_pytorch, on_gpu=on_gpu)
    return call_in_worker(
        partial(timer, recipe, feed, dict(effort)), "The framework", recipe.provider_timeout
    )


def _in_pytorch(recipe: Recipe, feed: Arrays, effort: dict[str, Any], on_gpu: bool) -> Timings:
    with scratch_folder() as scratch:
        torch, source = require("torch", "torch"), open_source(recipe, scratch)
    feed = feed | constants_of(recipe.set, source.inputs)
    run = partial(source.run, [{spec.name: feed[spec.name].astype(spec.dtype) for spec in source.inputs}])
    runtime = {"framework": source.framework}
    timings = [{"name": "pytorch-cpu", "runtime": runtime, **time_calls(run, **effort)}]
    if on_gpu and source.compute_on and torch.cuda.is_available():
        runtime = runtime | {"gpu": source.compute_on(f"cuda:{recipe.device}")}
        timings.append({"name": "pytorch-gpu", "runtime": runtime, **time_calls(run, **effort)})
    return timings


def _in_tensorflow(recipe: Recipe, feed: Arrays, effort: dict[str, Any]) -> Timings:
    model = worker.load(recipe)
    assert model is not None
    run = partial(model.run, worker.own_feed(recipe, model, feed) | constants_of(recipe.set, model.inputs))
    return [
        {
            "name": "tensorflow-cpu",
            "runtime": {"framework": worker.framework_name()},
            **time_calls(run, **effort),
        }
    ]
