"""Streams labelled data through one model, and writes a score for each example to a file."""

import importlib
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from convert.data.array_files import as_type
from convert.data.labelled.examples import Example, LabelledData
from convert.errors import BadInputError
from convert.evaluation.class_names import match_classes
from convert.evaluation.scoring import Case, Score, Scorer, UnusableError
from convert.graph.input_spec import format_shape
from convert.results.run import FileResult
from convert.runtime.providers import Backend
from convert.serving.card import ModelCard
from convert.serving.items import Intake, Item
from convert.serving.model import Engine, Model
from convert.system.arrays import Arrays
from convert.tasks.task import task_named

_USUAL_BYTES, _MOST_AT_ONCE, _BAR = 4 << 20, 64, 20


@dataclass(frozen=True)
class Scored:
    name: str
    score: Score | None
    problem: str = ""
    is_finite: bool = True
    is_cut: bool = False


@dataclass(frozen=True)
class Scores:
    """One for each example, in the data's order."""

    file: Path
    notes: Sequence[str]

    def __iter__(self) -> Iterator[Scored]:
        with self.file.open("rb") as file:
            while file.peek():
                yield pickle.load(file)


def scorer_for(data: LabelledData) -> Scorer:
    return importlib.import_module(f"{__package__}.{data.kind}").SCORER


class Run:
    """Whatever can be refused without the model is, when it is made."""

    def __init__(self, name: str, card: ModelCard, data: LabelledData) -> None:
        self._name, self._data, self._scorer = name, data, scorer_for(data)
        self.card = replace(card, task=card.task or self._scorer.task)
        self._intake = Intake(self.card)
        self._indices, self._notes = match_classes(data.classes, card.labels, name)

    def scores(
        self, backend: Backend, engine: Engine, file: Path, waiting: Callable[[str], None], *, greed: int = 1
    ) -> Scores:
        """With `greed`, so many times more is computed in one call."""
        model, done, began, notes = (
            Model(self.card, backend, engine),
            0,
            time.monotonic(),
            dict.fromkeys(self._notes),
        )
        with file.open("wb") as stream:
            for chunk in self._chunks(greed):
                items = [item for _, item in chunk if isinstance(item, Item)]
                answers = model.predict(items, threshold=self._scorer.threshold)
                notes |= dict.fromkeys(note for note in answers.notes if "--labels" not in note)
                results = iter(answers)
                for example, item in chunk:
                    if isinstance(item, Item):
                        pickle.dump(self._scored(example, item, next(results)), stream)
                    else:
                        pickle.dump(Scored(example.name, None, item), stream)
                done += len(chunk)
                waiting(_progress(self._name, done, self._data.count, time.monotonic() - began))
        return Scores(file, list(notes))

    def _chunks(self, greed: int) -> Iterator[list[tuple[Example, Item | str]]]:
        """Whole batches, each example with its row or with why it has none."""
        batch, chunk, rows, size = (self.card.inputs[0].shape or (1,))[0], [], 0, 0
        for number, example in enumerate(self._data, 1):
            chunk.append((example, item := example.problem or self._item(example, number)))
            if isinstance(item, Item):
                rows, size = rows + 1, size + sum(each.nbytes for each in item.row.values())
            if rows % batch == 0 and (len(chunk) >= greed * _MOST_AT_ONCE or size >= greed * _USUAL_BYTES):
                yield chunk
                chunk, rows, size = [], 0, 0
        yield chunk

    def _item(self, example: Example, number: int) -> Item | str:
        if isinstance(given := example.given, dict):
            return Item(example.name, self._row(example.name, given))
        try:
            return next(
                self._intake.items(given if isinstance(given, Path) or given[1:] else given[0], number)
            )
        except BadInputError as error:
            return error.cause

    def _row(self, name: str, given: Arrays) -> Arrays:
        inputs = self.card.inputs
        row = {inputs[0].name: next(iter(given.values()))} if len(given) == len(inputs) == 1 else given
        if any(
            it.name not in row or row[it.name].shape not in (it.shape[1:], (1, *it.shape[1:]))
            for it in inputs
        ):
            found = ", ".join(f"{key}:{format_shape(each.shape)}" for key, each in given.items())
            cause = f"{name} is {found}, and {self._name} takes {', '.join(map(str, inputs))}."
            raise BadInputError(cause, "Save an array for each input, with one row for each example.")
        return {it.name: as_type(name, row[it.name].reshape(it.shape[1:]), it) for it in inputs}

    def _scored(self, example: Example, item: Item, result: FileResult) -> Scored:
        indices = {name: self._indices[name] for name in self._data.mask_classes} or self._indices
        try:
            score = self._scorer.score(
                Case(example.truth, result, item.fit.picture if item.fit else (1, 1), indices)
            )
        except UnusableError as error:
            return Scored(example.name, None, error.cause)
        if score is None:
            needs = task_named(self._scorer.task).needs
            raise BadInputError(
                f"The data has {self._data.kind}, and {self._name} gives none: {needs}.",
                "Check the data, or name what the outputs are with --task.",
            )
        return Scored(example.name, score, is_finite=not result.non_finite, is_cut=result.cut)


def _progress(name: str, done: int, count: int, seconds: float) -> str:
    filled = _BAR * done // count
    left = seconds / max(done, 1) * (count - done)
    return f"{'█' * filled}{'░' * (_BAR - filled)} {done:,} of {count:,}, {left:.0f} s left: {name}"
