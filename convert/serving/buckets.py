"""Feeds of any size on graphs of fixed sizes: padded to the smallest that holds them, and trimmed back."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from convert.data.padding import Size, cycled, padded, size_of, trimmed
from convert.errors import BadInputError
from convert.graph.input_spec import BATCH, Port
from convert.results.sizes import Sizes
from convert.system.arrays import Arrays

Compute = Callable[[Sequence[Arrays]], list[Arrays]]
_MOST_OPEN_ROWS = 32  # that `predict` puts into one open batch


@dataclass(frozen=True)
class Buckets:
    sizes: Sizes
    graphs: Sequence[tuple[Size, Compute]]  # an open batch has no size
    rounds_up: bool = False  # an open batch, to a power of two, for a provider that compiles each size

    def run(self, feeds: Sequence[Arrays]) -> list[Arrays]:
        """A batch that no graph holds is split."""
        parts = [self._split(feed) for feed in feeds]
        outputs = iter(self._computed([part for each in parts for part in each]))
        return [self._joined([next(outputs) for _ in each]) for each in parts]

    def run_rows(self, rows: Sequence[Arrays]) -> list[Arrays]:
        """Rows that fit the same bucket share a batch. Each gets its outputs as a batch of one."""
        sizes, feeds = self.sizes, [{name: each[None] for name, each in row.items()} for row in rows]
        own = [size_of(feed, sizes.inputs) for feed in feeds]
        members: dict[tuple[tuple[str, int], ...], list[int]] = defaultdict(list)
        for at, size in enumerate(own):
            members[tuple(it for it in self._holding(size).items() if it[0] != BATCH)].append(at)
        most = max(sizes.buckets.get(BATCH, [1]), default=_MOST_OPEN_ROWS) if self._batch_axes else 1
        groups = [
            (dict(to), it[at : at + most]) for to, it in members.items() for at in range(0, len(it), most)
        ]
        batches = [[padded(feeds[at], sizes, to) for at in group] for to, group in groups]
        answers = self._computed(
            [{name: np.concatenate([it[name] for it in each]) for name in each[0]} for each in batches]
        )
        outputs = {
            at: trimmed(answer, sizes, own[at], row)
            for (_, group), answer in zip(groups, answers, strict=True)
            for row, at in enumerate(group)
        }
        return [outputs[at] for at in range(len(rows))]

    @property
    def _batch_axes(self) -> dict[str, int]:
        """Of each output. Empty unless all have one, without which rows cannot be told apart."""
        found = {
            name: [at for at, side in enumerate(sides) if side and side.axis == BATCH]
            for name, sides in self.sizes.outputs.items()
        }
        return (
            {name: each[0] for name, each in found.items()}
            if all(len(it) == 1 for it in found.values())
            else {}
        )

    def _split(self, feed: Arrays) -> list[Arrays]:
        rows = size_of(feed, self.sizes.inputs).get(BATCH, 1)
        most = max(self.sizes.buckets.get(BATCH) or [rows])
        if rows <= most or not self._batch_axes:
            return [feed]
        return [
            cycled(feed, self.sizes.inputs, {BATCH: min(most, rows - at)}, at) for at in range(0, rows, most)
        ]

    def _joined(self, parts: Sequence[Arrays]) -> Arrays:
        if not parts[1:]:
            return parts[0]
        return {
            name: np.concatenate([it[name] for it in parts], self._batch_axes.get(name, 0))
            for name in parts[0]
        }

    def _holding(self, size: Size) -> dict[str, int]:
        to = {}
        for axis, buckets in self.sizes.buckets.items():
            if buckets and size[axis] > buckets[-1]:
                raise BadInputError(
                    f"The input's {axis} is {size[axis]:,}, and the largest bucket is {buckets[-1]:,}.",
                    f"Shorten the input, or export the model with a larger size in --buckets {axis}.",
                )
            rounded = 2 ** math.ceil(math.log2(size[axis])) if self.rounds_up else size[axis]
            to[axis] = next((each for each in buckets if each >= size[axis]), rounded)
            unchecked = (it.padded for it in self.sizes.checks if it.axis == axis and it.real is None)
            if size[axis] != to[axis] and to[axis] in unchecked:
                cause = (
                    f"The input's {axis} is {size[axis]:,}, and padding could not be checked for this model."
                )
                raise BadInputError(cause, f"Give one of the sizes {', '.join(map(str, buckets))}.")
        return to

    def _computed(self, feeds: Sequence[Arrays]) -> list[Arrays]:
        own = [size_of(feed, self.sizes.inputs) for feed in feeds]
        held, outputs = list(map(self._holding, own)), dict[int, Arrays]()
        for size, compute in self.graphs:
            if mine := [at for at, to in enumerate(held) if size.items() <= to.items()]:
                outputs.update(
                    zip(mine, compute([padded(feeds[at], self.sizes, held[at]) for at in mine]), strict=True)
                )
        return [trimmed(outputs[at], self.sizes, size) for at, size in enumerate(own)]


def buckets_for(
    sizes: Sizes, graphs: Sequence[tuple[Sequence[Port], Compute]], rounds_up: bool = False
) -> Buckets:
    """Each graph is given with its inputs."""

    def size(ports: Sequence[Port]) -> dict[str, int]:
        sides = (
            side for it in ports for side in zip(sizes.inputs.get(it.name, ()), it.shape or (), strict=False)
        )
        return {axis: n for axis, n in sides if axis and isinstance(n, int)}

    return Buckets(sizes, [(size(ports), compute) for ports, compute in graphs], rounds_up)
