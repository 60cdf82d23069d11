"""What `run` returns. Each field has the same name in the JSON."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from convert.system.arrays import Arrays
from convert.version import SCHEMA

Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Found:
    """`score` is a probability or, for a region of a mask, its share of the pixels."""

    index: int
    label: str
    score: float
    box: Box | None = None


@dataclass(frozen=True)
class Entity:
    label: str
    score: float
    text: str
    start: int  # in characters of the whole text
    end: int


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What a task reads from the outputs for one input."""

    classes: list[Found] = field(default_factory=list)
    boxes: list[Found] | None = None
    regions: list[Found] = field(default_factory=list)
    mask: np.ndarray | None = None
    """A class for each point of a grid over `mask_box`. The JSON leaves it out."""
    mask_box: Box | None = None
    embedding: list[float] | None = None
    score: float | None = None
    """A reranker's raw score, or the probability of an answer."""
    entities: list[Entity] | None = None
    text: str | None = None
    tokens: list[int] | None = None
    """Those that were generated."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class FileResult(Answer):
    """For one input."""

    input: Path | str
    """A file, a text, or the number of an item that is neither."""
    outputs: Arrays
    """Stacked along a new first axis when the file holds several samples."""
    non_finite: int
    """The NaN values among them."""
    written: Path | None = None
    pair: str | None = None
    cut: bool = False

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(dataclasses.replace(self, outputs={}, mask=None))
        del fields["mask"]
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
    """It can be read as the list of its `results`."""

    model: Path
    provider: str
    random_weights: bool
    results: list[FileResult]
    notes: list[str]

    def __len__(self) -> int:
        return len(self.results)

    def __iter__(self) -> Iterator[FileResult]:
        return iter(self.results)

    def __getitem__(self, index: int) -> FileResult:
        return self.results[index]

    @property
    def passed(self) -> bool:
        return not any(each.non_finite for each in self.results)

    def to_json(self) -> dict[str, Any]:
        plain = {"model": str(self.model), "results": [each.to_json() for each in self.results]}
        return {"schema": SCHEMA, "passed": self.passed} | vars(self) | plain
