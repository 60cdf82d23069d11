"""`run`: pictures or arrays in; classes, drawn pictures or arrays out."""

import dataclasses
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from convert.bundle.layout import is_bundle
from convert.checks.labels import check_labels
from convert.commands.model_file import ModelFile, open_model
from convert.data.dataset import MAX_SAMPLES, Dataset, sample_files
from convert.data.images import Images, image_size, is_image, open_image, window_of
from convert.data.labels import read_labels
from convert.errors import BadInputError, ConversionError, MissingRequirementError
from convert.graph.input_spec import InputSpec
from convert.recipe.types import Recipe
from convert.results.run import FileResult, RunResult
from convert.runtime.execution import execute
from convert.runtime.providers import Backend, choose_backend, idle_gpu_notes, took_no_work
from convert.system.arrays import Arrays, save_arrays
from convert.system.folders import replacing
from convert.system.progress import Timeline
from convert.tasks.draw import drawn
from convert.tasks.task import Decoding, task_named

_PICTURE_OUTPUTS = (".png", ".jpg", ".jpeg")
_GUESSED = "No preprocessing is recorded, so the picture was normalised as for ImageNet."


def run_model(
    path: Path, given: Sequence[Path], settings: Recipe, timeline: Timeline, *, top: int, threshold: float
) -> RunResult:
    if not (isinstance(top, Real) and isinstance(threshold, Real)) or top < 1 or not 0 <= threshold <= 1:
        raise BadInputError("--top must be 1 or more, and --threshold between 0 and 1.", "Correct them.")
    model, files = open_model(path), _input_files(given)
    manifest = model.bundle and model.bundle.manifest
    recorded = model.bundle.recipe(("preprocessing", "task")) if model.bundle else Recipe()
    first_arrays = next((file for file in files if not is_image(file)), None)
    inputs = model.inputs(dataclasses.replace(settings, samples=first_arrays))
    stated = settings.preprocessing or recorded.preprocessing
    images, task = Images(stated) if stated else Images(), task_named(settings.task or recorded.task)
    labels = read_labels(settings.labels) if settings.labels else (manifest and manifest.labels) or []
    _check_output(settings.output, files)
    samples = [Dataset(inputs, file, [images]).collect() for file in files]  # a picture fills its batch alone
    backend = choose_backend(settings, described=True)
    answers = _run(backend, model.file, [each.feed for own in samples for each in own], timeline)
    if settings.labels:
        check_labels(labels, settings.labels, answers, settings.task or recorded.task)
    outputs = iter(answers)

    results, taken = [], {file.resolve() for file in files}
    for file, own in zip(files, samples, strict=True):
        result, picture = _file_result(file, [next(outputs) for _ in own], inputs), None
        if is_image(file) and not result.non_finite:
            image, size, nms = open_image(file), image_size(inputs[0]), manifest.nms if manifest else None
            window = window_of(image, size, images.steps)
            decoding = Decoding(nms, labels, size, top, threshold, window)
            if found := task.decode(result.outputs, decoding):
                result = dataclasses.replace(
                    result, classes=found.classes, boxes=found.boxes, regions=found.regions
                )
                picture = None if found.classes else drawn(image, found, window)
        results.append(_written(result, picture, settings.output or _default_folder(model), taken))
    is_guess = not stated and any(map(is_image, files)) and inputs[0].dtype != "uint8"
    notes = [*([_GUESSED] if is_guess else []), *idle_gpu_notes(backend)]
    if not labels and any(each.classes or each.boxes or each.regions for each in results):
        notes.append("No class names are recorded: give them with --labels FILE.")
    return RunResult(model.file, backend.name, bool(manifest and manifest.weights.random), results, notes)


def _input_files(given: Sequence[Path]) -> list[Path]:
    files = list(dict.fromkeys(file for path in given for file in sample_files(path)))
    if not 0 < len(files) <= MAX_SAMPLES:
        raise BadInputError(
            f"There are {len(files):,} inputs; the limit is {MAX_SAMPLES:,}.", "Give a part of them."
        )
    return files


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


def _file_result(file: Path, runs: list[Arrays], inputs: Sequence[InputSpec]) -> FileResult:
    if is_image(file) and (batch := inputs[0].shape[0]) > 1:
        outputs = {name: each[:1] if each.shape[:1] == (batch,) else each for name, each in runs[0].items()}
    elif len(runs) == 1:
        outputs = runs[0]
    elif len({tuple((name, each.shape) for name, each in run.items()) for run in runs}) == 1:
        outputs = {name: np.stack([run[name] for run in runs]) for name in runs[0]}
    else:
        outputs = {f"{at}/{name}": each for at, run in enumerate(runs) for name, each in run.items()}
    # An infinity can be a mask's honest value in an array, but no class or box follows from one.
    is_bad = (lambda each: ~np.isfinite(each)) if is_image(file) else np.isnan
    return FileResult(
        file, outputs, sum(int(is_bad(each).sum()) for each in outputs.values() if each.dtype.kind == "f")
    )


def _default_folder(model: ModelFile) -> Path:
    name = model.bundle.folder.resolve().name if model.bundle else model.file.stem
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
    if output and is_bundle(output.parent if _names_a_file(output) else output):
        raise BadInputError(f"{output} would add to a bundle.", "Choose another place with -o.")


def _written(result: FileResult, picture: Any, output: Path, taken: set[Path]) -> FileResult:
    """Classes are only shown, unless a file is named. `taken` grows by what is written."""
    if _names_a_file(output):
        path = output
        if path.suffix.lower() != ".npz" and picture is None:
            raise BadInputError(
                f"The outputs for {result.input} hold no boxes or mask to draw.", "Name an .npz file."
            )
    elif result.classes:
        return result
    else:
        suffix = ".outputs.npz" if picture is None else ".drawn.png"
        names = (
            f"{result.input.stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in range(1, 2 * MAX_SAMPLES + 2)
        )
        path = next(output / name for name in names if (output / name).resolve() not in taken)
    taken.add(path.resolve())
    with replacing(path) as partial:
        if path.suffix.lower() == ".npz":
            save_arrays(partial, result.outputs)
        else:
            picture.save(partial)
    return dataclasses.replace(result, written=path)
