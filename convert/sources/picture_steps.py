"""The steps that a bundle records for pictures, checked against the library's own."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from convert.data.dataset import sample_files
from convert.data.images import PHOTOGRAPHS, channel_axis, image_size, is_image, picture_row, usual_steps
from convert.errors import BadInputError, brief
from convert.graph.input_spec import InputSpec
from convert.recipe.tables import Preprocessing
from convert.recipe.types import Recipe
from convert.results.serving import PreprocessingCheck

Apply = Callable[[Image.Image], np.ndarray]  # gives channels x height x width

LIMIT = 0.75  # in levels of 255, as a root mean square. Rounding to whole levels twice gives 0.4.
CHECKPOINT = "A checkpoint does not record its preprocessing, so the architecture's usual steps were taken."
_SAME = 0.05
# Wide, tall and small, with odd margins, so that each way of rounding shows.
_PROBE_SIZES = ((211, 149), (333, 502), (647, 427))
_LEAST_PICTURE = 16
_UNSTATED = "The model does not state its preprocessing, so ImageNet's usual steps were taken."
_SET_THEM = "If it was trained with others, set them with --preprocess KEY=VALUE."
_OWN_SIZES = (
    "The library gives each picture a size of its own, and a bundle has one size, so the whole picture is "
    "stretched to it. For the library's exact answer, export with the --input that it gives your pictures."
)


@dataclass(frozen=True)
class Transform:
    """A library's own preprocessing, and our reading of it."""

    name: str
    steps: Preprocessing
    apply: Apply | None = None  # None where the library is not at hand
    doubt: str = ""  # why the weights may have been trained with other steps


def checked_steps(recipe: Recipe, own: Transform) -> tuple[Preprocessing, PreprocessingCheck]:
    """What the user states is reported when it differs from the library's, and is no failure."""
    steps, is_stated = recipe.picture_steps(own.steps), bool(recipe.preprocessing or recipe.preprocess)
    check = PreprocessingCheck("picture", described(steps), "stated")
    if own.doubt and not recipe.preprocessing:
        check = replace(check, basis="assumed", notes=[f"{own.doubt} {_SET_THEM}"])
    if own.apply is None or (own.doubt and is_stated):
        return steps, check if own.doubt or is_stated else replace(check, notes=[f"They follow {own.name}."])
    try:
        expected = [own.apply(picture) for picture in probes()]
        error = _error(steps, expected)
    except Exception as problem:  # a library raises anything
        note = f"The two cannot be compared: {brief(problem, 200)}"
        return steps, replace(check, library=own.name, passed=is_stated, notes=[*check.notes, note])
    return steps, replace(
        check,
        basis=check.basis if own.doubt or (is_stated and error > LIMIT) else "library",
        library=own.name,
        error=error,
        limit=LIMIT,
        passed=is_stated or error <= LIMIT,
        notes=[*check.notes, *[_OWN_SIZES] * (len({each.shape for each in expected}) > 1)],
    )


def with_checked_steps(
    recipe: Recipe, inputs: Sequence[InputSpec], own: Transform | None = None
) -> tuple[Recipe, list[PreprocessingCheck]]:
    """For a model that may take no pictures at all. The recipe gets the steps, unless all are guessed."""
    pictures = [spec for spec in inputs if spec.name not in recipe.set and channel_axis(spec)]
    if not pictures:
        refuse_steps(recipe, inputs)
        return recipe, []
    steps, check = checked_steps(recipe, own or Transform("", usual_steps(pictures[0]), doubt=_UNSTATED))
    if pictures[0].dtype == "uint8":
        check = replace(check, steps=described(steps, is_raw=True))
    if own or recipe.preprocessing or recipe.preprocess:
        return replace(recipe, preprocessing=steps, preprocess={}), [check]
    if recipe.samples:
        return recipe, [check] * any(map(is_image, sample_files(recipe.samples)))
    return recipe, [check] * (len(inputs) == 1 and min(image_size(pictures[0])) >= _LEAST_PICTURE)


def refuse_steps(recipe: Recipe, inputs: Sequence[InputSpec]) -> None:
    if recipe.preprocess:
        cause = f"--preprocess is for pictures, and the model takes {', '.join(map(str, inputs))}."
        raise BadInputError(cause, "Leave it out.")


def closest_steps(candidates: Iterable[Preprocessing], apply: Apply) -> Preprocessing:
    """The first that gives the library's pixels, or else the nearest."""
    expected, errors = [apply(picture) for picture in probes()], {}
    for steps in dict.fromkeys(candidates):
        errors[steps] = _error(steps, expected, enough=LIMIT)
        if errors[steps] < _SAME:
            break
    return min(errors, key=errors.__getitem__)


def measured_colours(steps: Preprocessing, apply: Apply) -> Preprocessing:
    """Read off what the library makes of plain colours. Where `steps` agree, their round numbers stay."""

    def middle(colour: str) -> np.ndarray:
        values = apply(Image.new("RGB", (64, 64), colour)).astype(float)
        return values[:, values.shape[1] // 2, values.shape[2] // 2]

    black, white, red = map(middle, ("black", "white", "red"))
    if not np.all(white > black):
        return steps
    std = 255 * steps.rescale / (white - black)
    steps = replace(steps, bgr=bool(len(red) == 3 and red[2] > black[2]))
    for order in (1, -1):
        stated = np.resize(steps.mean[::order], len(std)), np.resize(steps.std[::order], len(std))
        if np.allclose(stated, (-black * std, std), 1e-5, 1e-6):
            return replace(steps, mean=steps.mean[::order], std=steps.std[::order])
    mean, deviation = (tuple(float(f"{it:.7g}") + 0.0 for it in side) for side in (-black * std, std))
    return replace(steps, mean=mean, std=deviation)


def described(steps: Preprocessing, *, is_raw: bool = False) -> str:
    def numbers(values: Sequence[float]) -> str:
        return ", ".join(f"{each:.4g}" for each in (values if len(set(values)) > 1 else values[:1]))

    kept = f"{steps.crop} cut from the {steps.anchor}"
    geometry = {
        "crop": f"short side to {steps.resize}, {kept}",
        "squash": f"both sides to {steps.resize}, {kept}",
        "border": f"long side to {steps.resize}, padded with {numbers(steps.fill)}, {kept}",
        "letterbox": f"letterboxed at the {steps.anchor}, padded with {numbers(steps.fill)}",
        "stretch": "the whole picture stretched",
    }[steps.mode]
    scaling = steps.interpolation + " without antialiasing" * (not steps.antialias)
    values = f"0 to {255 * steps.rescale:g}, mean {numbers(steps.mean)}, std {numbers(steps.std)}"
    return f"{geometry}; {scaling}; {'BGR' if steps.bgr else 'RGB'} from {'0 to 255' if is_raw else values}"


@functools.cache
def probes() -> list[Image.Image]:
    """With a fine grain, so that a shift by one pixel or another filter shows."""
    generator, pictures = np.random.default_rng(0), []
    for path, size in zip(PHOTOGRAPHS, _PROBE_SIZES, strict=False):
        with Image.open(path) as photograph:
            pixels = np.asarray(photograph.resize(size)) * 0.6 + 30
        pictures.append(Image.fromarray((pixels + generator.integers(0, 40, pixels.shape)).astype(np.uint8)))
    return pictures


def _error(steps: Preprocessing, expected: Sequence[np.ndarray], enough: float = math.inf) -> float:
    """Each picture is compared at the size that the library gives it. It stops at one beyond `enough`."""
    level, worst = float(np.mean(steps.std)) / steps.rescale, 0.0
    for picture, want in zip(probes(), expected, strict=True):
        if want.ndim != 3 or channel_axis(spec := InputSpec("", (1, *want.shape))) != 1:
            raise ValueError(f"the library gives an array of shape {want.shape}, which is no picture")
        if not np.isfinite(want).all():
            raise ValueError("the library gives values that are not finite")
        worst = max(worst, level * float(np.sqrt(np.mean((picture_row(picture, spec, steps) - want) ** 2))))
        if worst > enough:
            break
    return worst
