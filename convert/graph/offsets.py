"""Finds that two computed indices lie a fixed distance apart, as the bounds of `x[i : i + 4]` do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

V = TypeVar("V")

_KEEPS_ELEMENTS = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_MOST_STEPS = 64


class Offset(NamedTuple):
    """An element's value: that of `base`, which is only known at run time, plus `shift`."""

    base: object | None
    shift: int


def window(first: int, last: int, step: int, size: int) -> range:
    """The distances of a slice's elements from its start. It is empty if the slice cannot fit `size`."""
    length = -((first - last) // step)
    return range(0, last - first, step) if length <= size else range(0)


@dataclass(frozen=True)
class OffsetReader(Generic[V]):
    """The callables read one kind of graph: the audit's, or one that is being rewritten."""

    numbers: Callable[[V], Sequence[Any] | None]
    size: Callable[[V], int | None]
    # The operator that gives a value, and its inputs. A Cast between integers counts as an Identity.
    source: Callable[[V], tuple[str, Sequence[V]]]

    def at(self, value: V, position: int, steps: int = _MOST_STEPS) -> Offset:
        if (known := self.numbers(value)) is not None and position < len(known):
            return Offset(None, int(known[position]))
        op, inputs = self.source(value) if steps else ("", ())
        if op in _KEEPS_ELEMENTS:
            return self.at(inputs[0], position, steps - 1)
        if op == "Concat":
            rest = position
            for member in inputs:
                if (size := self.size(member)) is None:
                    break
                if rest < size:
                    return self.at(member, rest, steps - 1)
                rest -= size
        if op in ("Add", "Sub"):
            left, right = (self.at(each, position * (self.size(each) != 1), steps // 2) for each in inputs)
            if right.base is None:
                return Offset(left.base, left.shift + right.shift * (1 if op == "Add" else -1))
            if left.base is None and op == "Add":
                return Offset(right.base, left.shift + right.shift)
        return Offset((value, position), 0)
