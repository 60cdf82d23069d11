"""The manifest: everything about one conversion. Every report is drawn from it; see docs/manifest.md."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec

from convert.errors import BadInputError
from convert.graph.input_spec import Port
from convert.precision import PRECISIONS, coarsest
from convert.results.accuracy import Accuracy
from convert.results.deployment import Serving
from convert.results.generation import Generation
from convert.results.parity import ParityResult
from convert.results.placement import AuditResult
from convert.results.serving import Head, PreprocessingCheck, SoundSteps, TextSteps
from convert.results.sizes import Sizes
from convert.results.stages import Fp16Record, Int8Record, KeptNode, Rewrites
from convert.system.progress import StageRecord
from convert.version import SCHEMA

ONE_GRAPH, SEVERAL_GRAPHS = 1, 2  # the bundle formats
_OF_THE_WORST = ("model", "opset", "ir_version", "inputs", "outputs")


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
    graph: str = ""  # of several, the worst, whose `parity` this is


@dataclass(frozen=True)
class Edges:
    reads: list[list[int]] | None = None  # for each of the audit's nodes, those whose outputs it reads


@dataclass(frozen=True, kw_only=True)
class GraphRecord:
    name: str = ""  # among several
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
    bf16: Fp16Record | None = None
    int8: Int8Record | None = None
    parity: ParityResult
    audit: AuditResult
    edges: Edges  # `graph` in the JSON

    @property
    def half(self) -> Fp16Record | None:
        return self.fp16 or self.bf16

    @property
    def kept(self) -> list[KeptNode]:
        """The nodes that the precision's stage has left in FP32."""
        return record.kept if (record := self.half or self.int8) else []

    def to_json(self) -> dict[str, Any]:
        fields = vars(self) | {"audit": self.audit.to_json()}
        fields["graph"] = fields.pop("edges")
        return msgspec.to_builtins(fields)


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
    sizes: Sizes | None = None
    generation: Generation | None = None
    serving: Serving | None = None
    accuracy: Accuracy | None = None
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
        """The only one, or the worst."""
        return self.worst_first[0]

    @property
    def worst_first(self) -> list[GraphRecord]:
        def badness(graph: GraphRecord) -> tuple[object, ...]:
            (misplaced, *placement), (differs, error) = graph.audit.badness, graph.parity.badness
            return differs + (misplaced and self.is_placement_gated), placement, error

        return sorted(self.graphs, key=badness, reverse=True)

    @property
    def audit(self) -> AuditResult:
        return max((each.audit for each in self.worst_first), key=lambda each: each.badness)

    @property
    def parity(self) -> ParityResult:
        return max((each.parity for each in self.graphs), key=lambda each: each.badness)

    @property
    def precision(self) -> str:
        return coarsest(*(PRECISIONS[each.precision] for each in self.graphs)).name

    @property
    def model_bytes(self) -> int:
        """Of all graphs and their weights."""
        return sum(file.bytes for name, file in self.files.items() if name.endswith((".onnx", ".data")))

    @property
    def is_placement_gated(self) -> bool:
        return bool(self.recipe.get("placement_gate", True))

    def to_json(self) -> dict[str, Any]:
        """One graph's fields stand at the top. Of several, the worst results do."""
        own = msgspec.to_builtins({key: value for key, value in vars(self).items() if key != "graphs"})
        if not self.graphs[1:]:
            return {
                "schema": SCHEMA,
                "bundle_format": ONE_GRAPH,
                **own,
                **self.graph.to_json(),
                "name": self.name,
            }
        worst = {key: getattr(self.graph, key) for key in _OF_THE_WORST}
        worst |= {"precision": self.precision, "size": {"bytes": self.model_bytes}}
        worst |= {"parity": self.parity, "audit": self.audit.to_json()}
        graphs = [each.to_json() for each in self.graphs]
        return {
            "schema": SCHEMA,
            "bundle_format": SEVERAL_GRAPHS,
            **own,
            **msgspec.to_builtins(worst),
            "graphs": graphs,
        }

    @staticmethod
    def from_json(data: dict[str, Any], origin: object = "The bundle") -> "Manifest":
        """Opens every released format. A new format adds its migration here."""
        if (version := data.get("bundle_format")) not in (ONE_GRAPH, SEVERAL_GRAPHS):
            fix = f"This release reads formats {ONE_GRAPH} and {SEVERAL_GRAPHS}; upgrade convert."
            raise BadInputError(f"{origin} has bundle format {version}.", fix)
        graphs = [data | {"name": ""}] if version == ONE_GRAPH else data.get("graphs") or None
        if isinstance(graphs, list):
            graphs = [it | {"edges": it.get("graph", {})} if isinstance(it, dict) else it for it in graphs]
        try:
            return msgspec.convert(data | {"graphs": graphs}, Manifest)
        except msgspec.ValidationError as error:
            cause = str(error).replace(".graphs[0]", "") if version == ONE_GRAPH else error
            raise BadInputError(
                f"The manifest of {origin} is damaged: {cause}.", "Export the bundle again."
            ) from error
