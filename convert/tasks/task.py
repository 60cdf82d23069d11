"""A task, and what decoding takes and gives."""

import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convert.results.manifest import Nms
from convert.results.run import Box, Found
from convert.system.arrays import Arrays

# For each output whose rows are matched as a set: the numbers of rows that it can have.
Ranked = Mapping[str, frozenset[int]]
ANY_LENGTH = -1


@dataclass(frozen=True)
class Agreement:
    """The task's own measure of how far two outputs say the same."""

    measure: str | None = None
    agreement: float | None = None
    top5_agreement: float | None = None


@dataclass(frozen=True)
class Decoding:
    """What it takes, besides the outputs, to say what a model has found in one picture."""

    nms: Nms | None
    labels: Sequence[str]
    input_size: tuple[int, int]  # width and height
    channels_last: bool
    top: int
    threshold: float
    window: Box  # the part of the picture that the model saw

    def found(self, index: Any, score: Any, box: Any = None) -> Found:
        label = self.labels[int(index)] if 0 <= index < len(self.labels) else f"class {int(index)}"
        return Found(int(index), label, float(score), box)


@dataclass(frozen=True)
class Decoded:
    classes: list[Found] = field(default_factory=list)
    boxes: list[Found] | None = None
    regions: list[Found] = field(default_factory=list)
    mask: np.ndarray | None = None  # a class for each point of the window


@dataclass(frozen=True)
class Task:
    """By default, the outputs are just arrays."""

    # Takes a float output and its reference, of the same shape.
    compare: Callable[[np.ndarray, np.ndarray], Agreement] = lambda got, want: Agreement()
    decode: Callable[[Arrays, Decoding], Decoded | None] = lambda outputs, decoding: None
    # Takes the names of the outputs, and those that the graph itself sorts.
    ranked: Callable[[Iterable[str], Ranked], Ranked] = lambda names, by_graph: {}


def task_named(name: str | None) -> Task:
    """One of a recipe's TASKS. Where none is stated, it is guessed from each output's shape."""
    return importlib.import_module(f"{__package__}.{name or 'guessed'}").TASK
