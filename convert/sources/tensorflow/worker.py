"""What runs in TensorFlow's own process: loading a model, converting it, and running it."""

import dataclasses
import importlib.metadata
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from convert.data.dataset import bare_dataset, samples_for
from convert.data.images import channel_axis
from convert.errors import BadInputError, require
from convert.graph.input_spec import InputSpec
from convert.recipe.source_spec import SAVED_MODEL
from convert.recipe.types import Recipe
from convert.sources.picture_steps import with_checked_steps
from convert.sources.source import Provenance, Source
from convert.system.arrays import Arrays

if TYPE_CHECKING:
    from convert.sources.tensorflow.model import LoadedModel


def load(recipe: Recipe) -> "LoadedModel | None":
    """None when a callable returns no TensorFlow model."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    require("tensorflow", "tensorflow").config.set_visible_devices([], "GPU")  # the reference is the CPU's
    kind = recipe.source_spec.kind
    if recipe.signature and kind is not SAVED_MODEL:
        raise BadInputError("--signature applies only to a SavedModel.", "Leave it out.")
    module, _, function = ((kind and kind.loader) or "keras_models:from_callable").partition(":")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)(recipe)


def framework_name() -> str:
    return f"TensorFlow {require('tensorflow', 'tensorflow').__version__}"


def convert_and_run(recipe: Recipe, path: Path) -> tuple[Source, list[Arrays]] | None:
    """The source, without what cannot leave this process, and its outputs on its samples."""
    if (model := load(recipe)) is None:
        return None
    moved = _moved(recipe, model)
    inputs = [_channels_first(spec) if spec.name in moved else spec for spec in model.inputs]
    recipe, checks = with_checked_steps(recipe, inputs, model.transform)
    samples = samples_for(recipe, inputs, model.integer_ranges)
    feeds = [own_feed(recipe, model, sample.feed) for sample in samples]
    versions = {name: importlib.metadata.version(name) for name in ("keras", "tf2onnx")}
    provenance = Provenance(
        model.prepare(feeds), recipe.preprocessing, channels_last=True, versions=versions, checks=checks
    )
    # Before it is run: a graph that reads or writes files has no ONNX form, and stops here.
    path.write_bytes(model.export(recipe.export_opset, moved).SerializeToString())
    source = Source(framework_name(), provenance, inputs, model.task, samples, list, {}, ())
    return replace(source, dataset=bare_dataset(recipe, inputs)), list(map(model.run, feeds))


def run_again(recipe: Recipe, samples: Sequence[Arrays], feeds: Sequence[Arrays]) -> list[Arrays]:
    """`samples` are those of the conversion, on which random weights were calibrated."""
    model = load(recipe)
    assert model is not None
    model.prepare([own_feed(recipe, model, each) for each in samples])
    return [model.run(own_feed(recipe, model, each)) for each in feeds]


def own_feed(recipe: Recipe, model: "LoadedModel", feed: Arrays) -> Arrays:
    """Channels-last again, after --nchw."""
    moved = _moved(recipe, model)
    return {name: array.transpose(0, 2, 3, 1) if name in moved else array for name, array in feed.items()}


def _moved(recipe: Recipe, model: "LoadedModel") -> list[str]:
    moved = [spec.name for spec in model.inputs if recipe.nchw and _is_channels_last_image(spec)]
    if recipe.nchw and not moved:
        cause = f"--nchw needs a channels-last image, not {', '.join(map(str, model.inputs))}."
        raise BadInputError(cause, "Leave it out.")
    return moved


def _is_channels_last_image(spec: InputSpec) -> bool:
    return len(spec.shape) == 4 and (spec.shape[3] <= 4 or channel_axis(spec) is None)


def _channels_first(spec: InputSpec) -> InputSpec:
    order = (0, 3, 1, 2)
    axes = tuple(spec.axes[at] for at in order if spec.axes)
    return dataclasses.replace(spec, shape=tuple(spec.shape[at] for at in order), axes=axes)
