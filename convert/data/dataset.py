"""Samples for a model of which only the inputs are known."""

import dataclasses
from collections.abc import Mapping, Sequence

from convert.data.constants import constants_of
from convert.data.images import IMAGE_SUFFIXES, channel_axis
from convert.data.sample_files import read_samples, sample_files
from convert.data.samples import check_input_size, natural_samples, synthetic_samples
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec
from convert.recipe.types import Recipe
from convert.sources.source import Sample

_GUESSED = "The images were normalised as for ImageNet. If the model expects otherwise, give .npy samples."


def own_samples(
    recipe: Recipe, inputs: Sequence[InputSpec], index_limits: Mapping[str, int]
) -> tuple[list[Sample], list[str]]:
    """The samples, and notes on them. `index_limits` holds the table's length for inputs that index one."""
    check_input_size(inputs)
    constants = constants_of(recipe.set, inputs)
    samples, notes = _for_inputs(
        recipe, [spec for spec in inputs if spec.name not in constants], index_limits
    )
    # In the model's order, which an exporter can depend on.
    ordered = [
        dataclasses.replace(each, feed={spec.name: (each.feed | constants)[spec.name] for spec in inputs})
        for each in samples
    ]
    return ordered, notes


def _for_inputs(
    recipe: Recipe, inputs: Sequence[InputSpec], index_limits: Mapping[str, int]
) -> tuple[list[Sample], list[str]]:
    if recipe.samples:
        has_images = any(file.suffix.lower() in IMAGE_SUFFIXES for file in sample_files(recipe.samples))
        guessed = has_images and not recipe.preprocessing and inputs[0].dtype != "uint8"
        return read_samples(recipe.samples, inputs, recipe.preprocessing), [_GUESSED] if guessed else []
    if any(spec.dtype == "object" for spec in inputs):
        raise BadInputError(
            "The model takes strings, which cannot be made up.", "Give real inputs with --samples FILE.npz"
        )
    if recipe.preprocessing and all(map(channel_axis, inputs)):
        return natural_samples(inputs, recipe.preprocessing, None), []
    return synthetic_samples(inputs, index_limits), []
