"""What the manifest records of the stages that change the graph."""

from dataclasses import dataclass, field

ENOUGH_TO_HOLD_OUT = 8  # samples


@dataclass(frozen=True)
class RewrittenNode:
    node: str
    op: str
    rule: str
    reason: str
    new_nodes: int
    bytes_written_before: int
    bytes_written_after: int
    largest_tensor_bytes: int
    placement_before: str | None
    placement_after: str


@dataclass(frozen=True)
class PlacementSummary:
    outcome: str
    passed: bool
    partitions: int
    gpu_compute_share: float


@dataclass(frozen=True)
class Rewrites:
    basis: str
    before: PlacementSummary
    after: PlacementSummary
    nodes: list[RewrittenNode]


@dataclass(frozen=True)
class KeptNode:
    node: str
    op: str
    reason: str
    detail: str


# A tensor's name, its largest magnitude on the samples, and whether it stays in FP32.
Peak = tuple[str, float, bool]


@dataclass(frozen=True)
class HeldOut:
    """The samples that played no part in choosing the nodes that the search keeps, and the error on them."""

    samples: list[str]
    error: float


@dataclass(frozen=True)
class Fp16Record:
    mode: str
    weight_share: float | None
    casts: int
    search_rounds: int
    kept: list[KeptNode]
    peaks: list[Peak] = field(default_factory=list)
    held_out: HeldOut | None = None


@dataclass(frozen=True)
class Int8Record:
    layers: int  # in INT8
    weight_share: float  # of the weights of all layers that could be
    calibration_samples: int
    search_rounds: int
    kept: list[KeptNode]
