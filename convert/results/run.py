"""What `run` returns. Each field has the same name in the JSON."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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
class FileResult:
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
    results: list[FileResult]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not any(each.non_finite for each in self.results)

    def to_json(self) -> dict[str, Any]:
        plain = {"model": str(self.model), "results": [each.to_json() for each in self.results]}
        return {"schema": SCHEMA, "passed": self.passed} | vars(self) | plain
