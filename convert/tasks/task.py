"""A task, and what decoding takes and gives."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from convert.data.text import Tokens
from convert.results.manifest import Nms
from convert.results.run import Answer, Box, Found
from convert.results.serving import Head
from convert.system.arrays import Arrays

# For each output whose rows are matched as a set: the numbers of rows that it can have.
Ranked = Mapping[str, frozenset[int]]
ANY_LENGTH = -1


@dataclass(frozen=True)
class Classes:
    """An output holds a score for each class along `axis`."""

    axis: int
    measure: str  # the name of its agreement


@dataclass(frozen=True)
class Decoding:
    """What it takes, besides the outputs, to say what a model has found in one input."""

    nms: Nms | None
    labels: Sequence[str]
    input_size: tuple[int, int]  # width and height
    top: int
    threshold: float
    window: Box  # the input's corners, in the picture's pixels
    picture_size: tuple[int, int] | None = None
    head: Head = field(default_factory=Head)
    tokens: Tokens | None = None
    filled: int = 0  # the positions of the input that a sound fills
    text_of: Callable[[list[int]], str] | None = None  # for generated tokens

    @property
    def seen(self) -> Box:
        """The part of the picture that the model saw: the window, without its padding."""
        left, top, right, bottom = self.window
        width, height = self.picture_size or (right, bottom)
        return max(0, left), max(0, top), min(width, right), min(height, bottom)

    def found(self, index: Any, score: Any, box: Any = None) -> Found:
        label = self.labels[int(index)] if 0 <= index < len(self.labels) else f"class {int(index)}"
        return Found(int(index), label, float(score), box)


@dataclass(frozen=True)
class Task:
    """By default, the outputs are just arrays."""

    # Takes the name of a float output, and all the reference's outputs for one sample.
    classes: Callable[[str, Arrays], Classes | None] = lambda name, outputs: None
    decode: Callable[[Arrays, Decoding], Answer | None] = lambda outputs, decoding: None
    # Takes the reference's outputs for one sample, and those that the graph itself sorts.
    ranked: Callable[[Arrays, Ranked], Ranked] = lambda outputs, by_graph: {}
    # Why `decode` can give nothing.
    needs: str = "this model gives plain features. If they mean more, name that with --task"


def task_named(name: str | None) -> Task:
    """One of a recipe's TASKS. Where none is stated, it is guessed from each output's shape."""
    return importlib.import_module(f"{__package__}.{(name or 'guessed').replace('-', '_')}").TASK
