"""An example with its right answer, and a stream of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from convert.data.text import Text
from convert.system.arrays import Arrays

Kind = Literal["classes", "boxes", "masks", "transcripts"]


@dataclass(frozen=True)
class TrueBox:
    label: str
    box: tuple[float, float, float, float]  # left, top, width and height
    is_relative: bool = False  # in shares of the picture, and not in pixels
    is_crowd: bool = False


@dataclass(frozen=True)
class Example:
    name: str
    given: Path | Text | Arrays = ()
    # By the data's kind: a class's name, the boxes, a mask's file, or a transcript.
    truth: str | Sequence[TrueBox] | Path = ""
    problem: str = ""  # why it cannot be used


@dataclass(frozen=True)
class LabelledData:
    """It can be read any number of times, and holds no example."""

    kind: Kind
    read: Callable[[], Iterator[Example]]
    mask_classes: Sequence[str] = ()  # the name of each value of a mask, where the data has them

    def __iter__(self) -> Iterator[Example]:
        return self.read()

    @cached_property
    def count(self) -> int:
        return sum(1 for _ in self)

    @cached_property
    def classes(self) -> list[str]:
        """Those that occur."""
        found = set(self.mask_classes)
        for truth in (each.truth for each in self if not each.problem and self.kind in ("classes", "boxes")):
            found.update([str(truth)] if isinstance(truth, str | Path) else (box.label for box in truth))
        return sorted(found)
