"""How the sides of a model's outputs grow with an axis of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction

import numpy as np

from convert.errors import ConvertError
from convert.graph.input_spec import BATCH
from convert.results.sizes import Follows

Shapes = Mapping[str, tuple[int, ...]]  # by output
Probe = Callable[[Sequence[int]], list[Shapes]]  # runs the model at these sizes
_PROBES_AT_ONCE = 3


def sides_following(axis: str, seen: Mapping[int, Shapes], probe: Probe) -> dict[str, list[Follows | None]]:
    """`seen` has the shapes at some sizes along that axis."""
    known, largest = dict(seen), seen[max(seen)]
    found: dict[str, list[Follows | None]] = {}
    for name, shape in largest.items():
        is_alike = all(len(each.get(name, ())) == len(shape) for each in seen.values())
        found[name] = [_side(axis, name, at, known, probe) if is_alike else None for at in range(len(shape))]
    return found


def _side(axis: str, name: str, at: int, known: dict[int, Shapes], probe: Probe) -> Follows | None:
    """`known` grows by what is probed."""

    def points() -> dict[int, int]:
        return {along: shapes[name][at] for along, shapes in sorted(known.items())}

    def first_with(size: int) -> int:
        """The least size along the axis at which the side is this long."""
        while True:
            high = min(along for along, own in points().items() if own >= size)
            low = max((along for along in known if along < high), default=0)
            if high - low == 1:
                return high
            between = np.linspace(low, high, _PROBES_AT_ONCE + 2).astype(int).tolist()
            along = sorted(set(between) - {low, high})
            known.update(zip(along, probe(along), strict=True))

    (low, least), (high, most) = min(points().items()), max(points().items())
    if low == high:
        return Follows(axis) if most == high and (axis != BATCH or at == 0) else None
    if most <= least:
        return None
    slope = Fraction(most - least, high - low)
    guesses = [Follows(axis, high, most, int(slope))] * (slope.denominator == 1)
    if not (guesses and _fits(guesses[0], points()) and (len(known) > 2 or slope == 1 or axis == BATCH)):
        with suppress(ConvertError):  # the model takes only some sizes
            last = first_with(most)
            if before := points().get(last - 1):
                guesses.insert(0, Follows(axis, last, most, most - before, last - first_with(before)))
    ratio = Fraction(most, high)
    guesses.append(Follows(axis, 1, ratio.numerator, ratio.numerator, ratio.denominator))
    return next((each for each in guesses if _fits(each, points())), guesses[-1])


def _fits(side: Follows, points: Mapping[int, int]) -> bool:
    return all(side.size(along) == size for along, size in points.items())
