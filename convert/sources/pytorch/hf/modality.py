"""One kind of input of a model, and what its padding does to the answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from convert.data.dataset import Preprocessor
from convert.graph.input_spec import SOLE_INPUT, InputSpec
from convert.recipe.buckets import LENGTH
from convert.recipe.tables import Preprocessing
from convert.recipe.types import Recipe
from convert.results.serving import PreprocessingCheck, SoundSteps, TextSteps
from convert.system.arrays import Arrays

_HARMLESS = 1e-3


@dataclass(frozen=True)
class Padded:
    """One row, with and without its padding."""

    what: str  # in words
    whole: Arrays
    bare: Arrays
    is_left: bool = False


@dataclass(frozen=True)
class Modality:
    inputs: list[InputSpec]
    preprocessor: Preprocessor
    check: PreprocessingCheck
    pictures: Preprocessing | None = None
    text: TextSteps | None = None
    sound: SoundSteps | None = None
    files: dict[str, str] = field(default_factory=dict)
    padded: Padded | None = None
    fill: dict[str, float] = field(default_factory=dict)


def batch_of(recipe: Recipe) -> int:
    return recipe.batch or next((spec.shape[0] for spec in recipe.inputs if spec.shape), 1)


def stated_length(recipe: Recipe, names: Sequence[str]) -> int | None:
    if LENGTH in recipe.buckets:
        return recipe.buckets[LENGTH][-1]
    own = (spec for spec in recipe.inputs if spec.name in (*names, SOLE_INPUT))
    return next((spec.shape[1] for spec in own if spec.shape[1:]), None)


def with_padding_measured(
    check: PreprocessingCheck, padded: Padded, run: Callable[[Arrays], Arrays]
) -> PreprocessingCheck:
    """The library does not pad a single input, and a static shape must."""
    whole, bare = (run({name: row[None] for name, row in it.items()}) for it in (padded.whole, padded.bare))
    errors = {}
    for name, want in bare.items():
        if want.dtype.kind == "f" and want.size and want.ndim == whole[name].ndim:
            real = tuple(slice(-size, None) if padded.is_left else slice(size) for size in want.shape)
            errors[name] = float(np.abs(whole[name][real] - want).max() / (np.abs(want).max() or 1))
    if not (errors := {name: error for name, error in errors.items() if np.isfinite(error)}):
        return check
    worst = max(errors, key=errors.__getitem__)
    note = (
        f"Padding changes this model's answer: on {padded.what}, the output {worst} moves by "
        f"{errors[worst]:.1e} of its scale. The nearer --input is to your own lengths, the less is padded."
    )
    return replace(
        check, padding_error=errors[worst], notes=[*check.notes, *[note] * (errors[worst] > _HARMLESS)]
    )
