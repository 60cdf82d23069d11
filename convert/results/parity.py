"""What a parity check measures and concludes. Each field has the same name in the JSON."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

Basis = Literal["cpu", "emulated", "reference", "observed"]
TOP_1, PIXELS, DETECTIONS, RANKS, ELEMENTS = "top-1", "pixels", "detections", "ranks", "elements"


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
    beyond_ties: float = 0.0  # the share of the choices that differ although the reference is decided


@dataclass(frozen=True)
class ChannelError:
    axis: int
    index: int
    error: float  # the root mean square of the differences or a fifth of the largest, over `scale`
    scale: float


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
    tolerance: float | None = None  # its own limit, by what it is computed in; None in an older bundle
    worst_channel: ChannelError | None = None
    noise: float | None = None  # only for INT8, whose `tolerance` limits it in place of `relative_error`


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


@dataclass(frozen=True)
class ParityFailure:
    code: str
    output: str
    sample: str | None
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    """Where a parity failure comes from."""

    stage: str | None
    """The stage that introduced the error; None between two files."""
    divergence: Divergence | None
    detail: str
    fix: str


@dataclass(frozen=True)
class ParityResult:
    passed: bool
    provider: str
    basis: Basis
    """`cpu`: FP32 on the CPU. `emulated`: a lower precision, emulated there. `reference`: run on
    MIGraphX's CPU reference kernels. `observed`: run on a GPU provider."""
    fp16_emulated: bool
    """FP16 or BF16 is emulated."""
    reference: str
    tolerance: float
    samples: list[dict[str, Any]]
    """The `name`, `kind` and `nan_only` of each."""
    outputs: list[OutputParity]
    failures: list[ParityFailure]
    diagnosis: Diagnosis | None
    random_nodes: list[str]
    notes: list[str]
    near_ties: list[NearTie]
    on_cpu: "ParityResult | None" = None
    """Beside an observed result, the CPU's. Both must pass."""
    runtime: dict[str, Any] | None = None
    """For a run on a provider or under --runtime: the versions, the GPU and the provider's options."""
    placement: dict[str, Any] | None = None
    """For a run on a GPU: where the provider put the nodes."""
    further: "ParityResult | None" = None
    """The same check at other batch sizes, or over many steps of generation. It must pass too."""
    precision: str | None = None
    """That whose limits apply. None in an older bundle."""

    @property
    def runs(self) -> list["ParityResult"]:
        """This one, and those that it holds."""
        return [self, *(run for each in (self.further, self.on_cpu) if each for run in each.runs)]

    @property
    def badness(self) -> tuple[bool, float]:
        """For choosing the worst of several."""
        errors = (
            (it.noise or it.relative_error) / (it.tolerance or 1)
            for run in self.runs
            for it in run.outputs
            if it.measure != ELEMENTS
        )
        return not self.passed, max(errors, default=0.0)

    def and_further(self, further: "ParityResult") -> "ParityResult":
        diagnosis = self.diagnosis or further.diagnosis
        return replace(self, passed=self.passed and further.passed, diagnosis=diagnosis, further=further)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)
