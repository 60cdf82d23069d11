"""What each kind of metric gives for one example, and how those add up."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from convert.errors import BadInputError
from convert.results.run import FileResult

GROUPS = 20  # of examples; leaving out one at a time gives the uncertainty
Figures = dict[str, float]


class UnusableError(BadInputError):
    """One example cannot be scored. The others can."""


@dataclass(frozen=True)
class Case:
    """One example, and what a model has made of it."""

    truth: Any
    result: FileResult
    size: tuple[int, int]  # of a picture: its width and height
    indices: Mapping[str, int]  # the model's, for the data's classes


@dataclass(frozen=True)
class Score:
    parts: Mapping[str, Any]  # by class, for the tally
    merit: float  # the higher, the better
    truth: str  # this and the next are for a report
    answer: str
    note: str = ""


class Tally(Protocol):
    def add(self, score: Score, group: int) -> None: ...
    def figures(self, kept: np.ndarray) -> Figures:
        """Over the groups of this mask. The first is the one that is gated."""
        ...

    def by_class(self) -> Figures: ...


class Sums:
    """For a metric that follows from a few counts for each class: the whole, and then its parts."""

    def __init__(self, figures: Callable[[np.ndarray], Figures]) -> None:
        self._figures = figures
        self._sums: dict[str, np.ndarray] = {}

    def add(self, score: Score, group: int) -> None:
        for name, counts in score.parts.items():
            self._sums.setdefault(name, np.zeros((GROUPS, len(counts))))[group] += counts

    def figures(self, kept: np.ndarray) -> Figures:
        return self._figures(np.array([each[kept].sum(0) for each in self._sums.values()]))

    def by_class(self) -> Figures:
        totals = {name: each.sum(0) for name, each in self._sums.items() if name}
        return {name: float(each[1] / each[0]) for name, each in totals.items() if each[0]}


@dataclass(frozen=True)
class Scorer:
    task: str  # for a model that states none
    score: Callable[[Case], Score | None]  # None if the model gives no such answer
    tally: Callable[[], Tally]
    threshold: float = 0.5


def check_index(name: str, index: int, count: int) -> None:
    if index >= count:
        raise BadInputError(
            f"The data has the class {name}, and the model has only {count:,} classes, counted from 0.",
            "Number the data's classes from 0, or give the model's names with --labels FILE.",
        )
