"""What a manifest records of a model that takes inputs of varying sizes. See docs/sizes.md."""

from dataclasses import dataclass, field

from convert.graph.input_spec import BATCH, Axes

BATCH_OF = "batch of "  # begins the name of a sample with another batch size


@dataclass(frozen=True)
class Follows:
    """A side of an output that is `base` long when the axis is `start`, and grows by `times` every `over`."""

    axis: str
    start: int = 0
    base: int = 0
    times: int = 1
    over: int = 1

    def size(self, along: int) -> int:
        return max(0, self.base + self.times * ((along - self.start) // self.over))


@dataclass(frozen=True)
class PaddingCheck:
    """The source's outputs for a `real` size along an axis, against those for the `padded` one."""

    axis: str
    real: int | None  # None when the source takes no smaller size
    padded: int
    limit: float
    error: float = 0.0
    changes: list[str] = field(default_factory=list)  # a sentence for each output that is not the same


@dataclass(frozen=True)
class Sizes:
    buckets: dict[str, list[int]]  # for each axis, in rising order; empty for an open batch
    inputs: dict[str, Axes]
    outputs: dict[str, list[Follows | None]] = field(default_factory=dict)
    fill: dict[str, float] = field(default_factory=dict)  # what pads an input, where that is not 0
    checks: list[PaddingCheck] = field(default_factory=list)

    @property
    def has_open_batch(self) -> bool:
        return self.buckets.get(BATCH) == []
