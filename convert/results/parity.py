"""What parity measures, as plain data. Light to import: a cached run needs nothing else of parity."""

from dataclasses import dataclass, field

TOP_1, PIXELS, DETECTIONS, ELEMENTS = "top-1", "pixels", "detections", "elements"


@dataclass(frozen=True)
class SampleParity:
    name: str
    kind: str
    max_abs_error: float = 0.0
    relative_error: float = 0.0
    cosine: float | None = None
    non_finite: int = 0
    mismatch: str | None = None  # why the two cannot be compared entry by entry
    measure: str | None = None
    agreement: float | None = None
    top5_agreement: float | None = None
    reordered: bool = False
    rms_error: float = 0.0  # on the same scale as `relative_error`


@dataclass(frozen=True)
class OutputParity:
    """The worst errors of any sample, and the mean agreement of the samples that are not all zero."""

    name: str
    dtype: str
    max_abs_error: float
    relative_error: float
    cosine: float | None
    non_finite: int
    measure: str | None
    agreement: float | None
    top5_agreement: float | None
    reference_size: int
    reference_scale: float
    reference_nan: int
    reference_spread: float | None  # the largest difference between two samples' outputs
    constant_by_design: bool
    samples: list[SampleParity] = field(default_factory=list)


@dataclass(frozen=True)
class NearTie:
    tensor: str
    same_share: float  # of the chosen candidates, on the worst sample
    score_error: float


@dataclass(frozen=True)
class Divergence:
    tensor: str
    node: str
    op: str
    symptom: str  # "overflow", "nan", "underflow" or "drift"
    range: tuple[float, float] | None  # of the finite values
    reference_range: tuple[float, float] | None
    relative_error: float | None  # None when the reference has no tensor of this name and size
