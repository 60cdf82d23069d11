"""The manifest: everything about one conversion. Every report is drawn from it; see docs/manifest.md."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec

from convert.errors import BadInputError
from convert.graph.input_spec import Port
from convert.results.parity import ParityResult
from convert.results.placement import AuditResult
from convert.results.serving import Head, PreprocessingCheck, SoundSteps, TextSteps
from convert.results.stages import Fp16Record, Rewrites
from convert.system.progress import StageRecord
from convert.version import SCHEMA

BUNDLE_FORMAT = 1


@dataclass(frozen=True)
class Weights:
    source: str
    sha256: str | None = None
    random: bool = False


class Nms(TypedDict):
    """The suppression that was cut off a detector, for the host to apply. See docs/detection.md."""

    box_format: str
    background_class: int | None
    score_threshold: float
    candidates: int
    candidates_per: str
    rows_per_level: list[int]
    iou_threshold: float
    max_detections: int


@dataclass(frozen=True)
class FileRecord:
    bytes: int
    sha256: str


@dataclass(frozen=True)
class Size:
    bytes: int
    fp32_bytes: int


@dataclass(frozen=True)
class Allowances:
    """What a validation let pass, besides its tolerance."""

    agreement: float | None = None
    allow_cpu: tuple[str, ...] = ()
    placement_gate: bool = True


@dataclass(frozen=True)
class Validation:
    time: str
    convert: str
    passed: bool
    parity: ParityResult
    allowances: Allowances = Allowances()


@dataclass(frozen=True)
class Edges:
    reads: list[list[int]] | None = None  # for each of the audit's nodes, those whose outputs it reads


@dataclass(frozen=True, kw_only=True)
class GraphRecord:
    model: str  # its file within the bundle
    opset: int
    ir_version: int
    precision: str
    inputs: list[Port]
    outputs: list[Port]
    layout_transposes: int | None
    size: Size
    rewrites: Rewrites | None
    fp16: Fp16Record | None
    parity: ParityResult
    audit: AuditResult
    edges: Edges  # `graph` in the JSON


@dataclass(frozen=True, kw_only=True)
class Manifest:
    name: str
    passed: bool
    target: str
    nms: Nms | None
    labels: list[str] | None = None
    preprocessing: list[PreprocessingCheck] = field(default_factory=list)
    text: TextSteps | None = None
    sound: SoundSteps | None = None
    head: Head = field(default_factory=Head)
    weights: Weights
    exporter: str | None
    notes: list[str]
    recipe: dict[str, Any]  # data, of which `stored_recipe` follows only the keys that are safe
    versions: dict[str, str]
    files: dict[str, FileRecord]
    fingerprint: str | None = None
    stages: list[StageRecord]
    validations: list[Validation] = field(default_factory=list)
    graphs: list[GraphRecord]

    @property
    def graph(self) -> GraphRecord:
        """Format 1 holds one."""
        (only,) = self.graphs
        return only

    @property
    def is_placement_gated(self) -> bool:
        return bool(self.recipe.get("placement_gate", True))

    def to_json(self) -> dict[str, Any]:
        """In format 1, where the one graph's fields stand at the top."""
        own = {key: value for key, value in vars(self).items() if key != "graphs"}
        fields = own | vars(self.graph) | {"audit": self.graph.audit.to_json()}
        fields["graph"] = fields.pop("edges")
        return {"schema": SCHEMA, "bundle_format": BUNDLE_FORMAT, **msgspec.to_builtins(fields)}

    @staticmethod
    def from_json(data: dict[str, Any], origin: object = "The bundle") -> "Manifest":
        """Opens every released format. A new format adds its migration here."""
        if (version := data.get("bundle_format")) != BUNDLE_FORMAT:
            fix = f"This release reads format {BUNDLE_FORMAT}; upgrade convert."
            raise BadInputError(f"{origin} has bundle format {version}.", fix)
        try:
            return msgspec.convert(data | {"graphs": [data | {"edges": data.get("graph", {})}]}, Manifest)
        except msgspec.ValidationError as error:
            cause = str(error).replace(".graphs[0]", "")
            raise BadInputError(
                f"The manifest of {origin} is damaged: {cause}.", "Export the bundle again."
            ) from error
