"""`run`: pictures or arrays in; classes, drawn pictures or arrays out."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from convert import bundle
from convert.commands.model_file import Served, open_served
from convert.data.images import IMAGE_SUFFIXES, channel_axis, image_row, image_size, open_image, window_of
from convert.data.labels import read_labels
from convert.data.sample_files import MAX_SAMPLES, check_takes_pictures, read_feeds, sample_files
from convert.errors import BadInputError, ConversionError, MissingRequirementError
from convert.graph.input_spec import InputSpec
from convert.recipe.load import stored_recipe
from convert.recipe.types import Preprocessing, Recipe
from convert.results.placement import SCHEMA
from convert.runtime.execution import execute
from convert.runtime.providers import Backend, choose_backend, idle_gpu_notes, took_no_work
from convert.system.arrays import Arrays, save_arrays
from convert.system.folders import replacing
from convert.system.progress import Timeline
from convert.tasks.decode import Decoder, Found
from convert.tasks.draw import drawn

_PICTURE_OUTPUTS = (".png", ".jpg", ".jpeg")
_GUESSED = "No preprocessing is recorded, so the picture was normalised as for ImageNet."


@dataclass(frozen=True)
class Answer:
    """For one input file."""

    input: Path
    outputs: Arrays
    """Stacked along a new first axis when the file holds several samples."""
    non_finite: int
    """The NaN values among them."""
    classes: list[Found] = field(default_factory=list)
    boxes: list[Found] | None = None
    regions: list[Found] = field(default_factory=list)
    written: Path | None = None

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(dataclasses.replace(self, outputs={}))
        shapes = {
            name: {"shape": list(each.shape), "dtype": each.dtype.name} for name, each in self.outputs.items()
        }
        return fields | {
            "input": str(self.input),
            "outputs": shapes,
            "written": self.written and str(self.written),
        }


@dataclass(frozen=True)
class RunResult:
    model: Path
    provider: str
    random_weights: bool
    results: list[Answer]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not any(answer.non_finite for answer in self.results)

    def to_json(self) -> dict[str, Any]:
        plain = {"model": str(self.model), "results": [answer.to_json() for answer in self.results]}
        return {"schema": SCHEMA, "passed": self.passed} | vars(self) | plain


def run_model(
    path: Path, given: Sequence[Path], settings: Recipe, timeline: Timeline, *, top: int, threshold: float
) -> RunResult:
    if top < 1 or not 0 <= threshold <= 1:
        raise BadInputError("--top is 1 or more, and --threshold lies between 0 and 1.", "Correct them.")
    served, files = open_served(path), _input_files(given)
    recorded, manifest = _recorded(served)
    first_arrays = next((file for file in files if not _is_picture(file)), None)
    inputs = served.inputs(dataclasses.replace(settings, samples=first_arrays))
    steps = settings.preprocessing or recorded.preprocessing
    labels = read_labels(settings.labels) if settings.labels else manifest.get("labels") or []
    _check_output(settings.output, files)
    feeds = [_feeds(file, inputs, steps or Preprocessing()) for file in files]
    backend = choose_backend(settings, described=True)
    outputs = iter(_run(backend, served.file, [feed for each in feeds for feed in each], timeline))

    results, taken = [], {file.resolve() for file in files}
    for file, own in zip(files, feeds, strict=True):
        answer = _answer(file, [next(outputs) for _ in own], inputs)
        picture = None
        if _is_picture(file) and not answer.non_finite:
            size = image_size(inputs[0])
            decoder = Decoder(
                settings.task or recorded.task, manifest.get("nms"), labels, size,
                channel_axis(inputs[0]) == 3,
                top, threshold,
            )  # fmt: skip
            answer, picture = _decoded(answer, decoder, steps or Preprocessing())
        results.append(_written(answer, picture, settings.output or _default_folder(served), taken))
    is_guess = not steps and any(map(_is_picture, files)) and inputs[0].dtype != "uint8"
    notes = [*([_GUESSED] if is_guess else []), *idle_gpu_notes(backend)]
    if not labels and any(each.classes or each.boxes or each.regions for each in results):
        notes.append("No class names are recorded: give them with --labels FILE.")
    return RunResult(
        served.file, backend.name, bool(manifest.get("weights", {}).get("random")), results, notes
    )


def _recorded(served: Served) -> tuple[Recipe, dict[str, Any]]:
    if not served.stored:
        return Recipe(served.file.stem, str(served.file)), {}
    with bundle.reading_manifest(served.stored.folder):
        return stored_recipe(
            served.stored.manifest["recipe"], ("preprocessing", "task")
        ), served.stored.manifest


def _input_files(given: Sequence[Path]) -> list[Path]:
    files = list(dict.fromkeys(file for path in given for file in sample_files(path)))
    if not 0 < len(files) <= MAX_SAMPLES:
        raise BadInputError(
            f"There are {len(files):,} inputs; the limit is {MAX_SAMPLES:,}.", "Give a part of them."
        )
    return files


def _is_picture(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def _feeds(file: Path, inputs: Sequence[InputSpec], steps: Preprocessing) -> list[Arrays]:
    """A picture fills its batch alone."""
    if not _is_picture(file):
        return read_feeds(file, inputs)
    check_takes_pictures(file, inputs)
    return [{inputs[0].name: np.broadcast_to(image_row(file, inputs[0], steps), inputs[0].shape)}]


def _run(backend: Backend, file: Path, feeds: list[Arrays], timeline: Timeline) -> list[Arrays]:
    with timeline.stage("run") as changes:
        answer = execute(backend, file, feeds, waiting=timeline.waiting)
        changes.append(f"on {backend.name}")
    if answer.error:
        raise ConversionError(
            f"The {backend.name} provider cannot run {file}: {answer.error}", "convert audit may say more."
        )
    if idle := took_no_work(backend, answer):
        raise MissingRequirementError(
            f"{file} did not run on the GPU: {idle}.", "convert audit --live says why; or use --provider cpu."
        )
    return answer.outputs


def _answer(file: Path, runs: list[Arrays], inputs: Sequence[InputSpec]) -> Answer:
    if _is_picture(file) and (batch := inputs[0].shape[0]) > 1:
        outputs = {name: each[:1] if each.shape[:1] == (batch,) else each for name, each in runs[0].items()}
    elif len(runs) == 1:
        outputs = runs[0]
    elif len({tuple((name, each.shape) for name, each in run.items()) for run in runs}) == 1:
        outputs = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
    else:
        outputs = {f"{at}/{name}": each for at, run in enumerate(runs) for name, each in run.items()}
    # An infinity can be a mask's honest value in an array, but no class or box follows from one.
    is_bad = (lambda each: ~np.isfinite(each)) if _is_picture(file) else np.isnan
    return Answer(
        file, outputs, sum(int(is_bad(each).sum()) for each in outputs.values() if each.dtype.kind == "f")
    )


def _decoded(answer: Answer, decoder: Decoder, steps: Preprocessing) -> tuple[Answer, Any]:
    image = open_image(answer.input)
    window = window_of(image, decoder.input_size, steps)
    if not (found := decoder.decode(answer.outputs, window)):
        return answer, None
    answer = dataclasses.replace(answer, classes=found.classes, boxes=found.boxes, regions=found.regions)
    return answer, None if found.classes else drawn(image, found, window)


def _default_folder(served: Served) -> Path:
    name = served.stored.folder.resolve().name if served.stored else served.file.stem
    return Path("artifacts", f"{name}-outputs")


def _names_a_file(output: Path) -> bool:
    return output.suffix.lower() in (".npz", *_PICTURE_OUTPUTS) and not output.is_dir()


def _check_output(output: Path | None, files: Sequence[Path]) -> None:
    if output and _names_a_file(output):
        if len(files) > 1:
            raise BadInputError(
                f"{output} is one file, and there are {len(files)} inputs.", "Name a folder with -o."
            )
        if output.exists() and output.samefile(files[0]):
            raise BadInputError(
                f"{output} is the input, which is not overwritten.", "Choose another name with -o."
            )
    if output and bundle.is_bundle(output.parent if _names_a_file(output) else output):
        raise BadInputError(f"{output} would add to a bundle.", "Choose another place with -o.")


def _written(answer: Answer, picture: Any, output: Path, taken: set[Path]) -> Answer:
    """Classes are only shown, unless a file is named. `taken` grows by what is written."""
    if _names_a_file(output):
        path = output
        if path.suffix.lower() != ".npz" and picture is None:
            raise BadInputError(
                f"The outputs for {answer.input} are no boxes or mask to draw.", "Name an .npz file."
            )
    elif answer.classes:
        return answer
    else:
        suffix = ".outputs.npz" if picture is None else ".drawn.png"
        names = (
            f"{answer.input.stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in range(1, 2 * MAX_SAMPLES + 2)
        )
        path = next(output / name for name in names if (output / name).resolve() not in taken)
    taken.add(path.resolve())
    with replacing(path) as partial:
        if path.suffix.lower() == ".npz":
            save_arrays(partial, answer.outputs)
        else:
            picture.save(partial)
    return dataclasses.replace(answer, written=path)
