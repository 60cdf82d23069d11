"""`run`: what `convert.load` predicts, for files and texts, with its pictures and arrays written."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from convert.bundle.layout import is_bundle
from convert.data.array_files import ARRAY_SUFFIXES
from convert.data.dataset import MAX_SAMPLES
from convert.data.images import open_image
from convert.errors import BadInputError
from convert.recipe.types import Recipe
from convert.results.run import FileResult, RunResult
from convert.serving.card import ModelCard
from convert.serving.items import Intake
from convert.serving.loading import card_of_file, model_in_child
from convert.system.arrays import save_arrays
from convert.system.folders import files_in, replacing
from convert.system.progress import Timeline
from convert.tasks.draw import drawn

_PICTURE_OUTPUTS = (".png", ".jpg", ".jpeg")


@dataclass(frozen=True)
class Given:
    paths: Sequence[Path]
    texts: Sequence[str]
    pairs: Sequence[str]  # the second text of each pair

    def paired_texts(self) -> list[str | tuple[str, str]]:
        """One text goes with every second one, as a query with its passages; and the other way round."""
        if not self.pairs:
            return list(self.texts)
        if not self.texts or not (
            len(self.texts) == len(self.pairs) or 1 in map(len, (self.texts, self.pairs))
        ):
            cause = f"There are {len(self.texts)} of --text and {len(self.pairs)} of --pair."
            raise BadInputError(cause, "Give one --pair for each --text, or one --text for all of them.")
        count = max(len(self.texts), len(self.pairs))
        return [(self.texts[at % len(self.texts)], self.pairs[at % len(self.pairs)]) for at in range(count)]


def run_model(
    path: Path, given: Given, settings: Recipe, timeline: Timeline, *, top: int, threshold: float
) -> RunResult:
    found = [files_in(each) if each.is_dir() else [each] for each in given.paths]
    # An array file tells the sizes that a bare model leaves open.
    arrays = (file for files in found for file in files if file.suffix.lower() in ARRAY_SUFFIXES)
    card = card_of_file(path, dataclasses.replace(settings, samples=next(arrays, None)))
    files = _usable_files(given.paths, found, Intake(card))
    if not (items := [*files, *given.paired_texts()]):
        raise Intake(card).refusal("No input is given")
    if len(items) > MAX_SAMPLES:
        raise BadInputError(
            f"There are {len(items):,} inputs; the limit is {MAX_SAMPLES:,}.", "Give a part of them."
        )
    if given.texts and Intake(card).kind != "a text":
        raise Intake(card).refusal("A text is given")
    _check_output(settings.output, len(items), files)
    result = model_in_child(card, settings, timeline).predict(items, top=top, threshold=threshold)
    _check_output(settings.output, len(result.results), files)  # a file can hold many texts
    output, taken = settings.output or _default_folder(card), {file.resolve() for file in files}
    return dataclasses.replace(result, results=[_written(each, output, taken) for each in result.results])


def _usable_files(paths: Sequence[Path], found: Sequence[Sequence[Path]], intake: Intake) -> list[Path]:
    """A folder may hold other files too."""
    usable = []
    for path, files in zip(paths, found, strict=True):
        if not path.exists():
            raise intake.refusal(f"{path} does not exist")
        if not (
            own := [
                it for it in files if it == path or (it.suffix.lower() in intake.suffixes and it.is_file())
            ]
        ):
            raise intake.refusal(f"{path} holds no input of a known kind")
        usable += own
    return list(dict.fromkeys(usable))


def _default_folder(card: ModelCard) -> Path:
    return Path(
        "artifacts", f"{card.bundle.folder.resolve().name if card.bundle else card.file.stem}-outputs"
    )


def _names_a_file(output: Path) -> bool:
    return output.suffix.lower() in (".npz", *_PICTURE_OUTPUTS) and not output.is_dir()


def _check_output(output: Path | None, count: int, files: Sequence[Path]) -> None:
    if output and _names_a_file(output):
        if count > 1:
            raise BadInputError(
                f"{output} is one file, and there are {count} inputs.", "Name a folder with -o."
            )
        if files and output.exists() and output.samefile(files[0]):
            raise BadInputError(
                f"{output} is the input, which is not overwritten.", "Choose another name with -o."
            )
    if output and is_bundle(output.parent if _names_a_file(output) else output):
        raise BadInputError(f"{output} would add to a bundle.", "Choose another place with -o.")


def _written(result: FileResult, output: Path, taken: set[Path]) -> FileResult:
    """What the terminal can show is written only if a file is named. `taken` grows by what is written."""
    is_drawn = result.boxes is not None or result.mask is not None
    if _names_a_file(output):
        path = output
        if path.suffix.lower() != ".npz" and not is_drawn:
            raise BadInputError(
                f"The outputs for {result.input} hold no boxes or mask to draw.", "Name an .npz file."
            )
    elif result.classes or result.entities is not None or result.text is not None:
        return result
    else:
        stem = result.input.stem if isinstance(result.input, Path) else "text"
        suffix = ".drawn.png" if is_drawn else ".outputs.npz"
        names = (f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
        path = next(output / name for name in names if (output / name).resolve() not in taken)
    taken.add(path.resolve())
    with replacing(path) as partial:
        if path.suffix.lower() == ".npz":
            save_arrays(partial, result.outputs)
        else:
            drawn(open_image(Path(result.input)), result).save(partial)
    return dataclasses.replace(result, written=path)
