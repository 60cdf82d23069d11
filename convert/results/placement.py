"""What an audit returns. Each field has the same name in the JSON."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from convert.version import SCHEMA

Outcome = Literal["gpu", "split", "cpu", "fails"]
Placement = Literal["migraphx", "rocm", "cuda", "cpu", "folded", "fails"]


@dataclass(frozen=True)
class NodePlacement:
    """Where one node of the file runs. `reason`, `detail` and `fix` are empty for a node on the GPU."""

    name: str
    """As in the file, so it may be empty or repeated."""
    op: str
    placement: Placement
    """`folded`: the runtime removes the node before it places any."""
    reason: str = ""
    """A stable code, from docs/reason-codes.md."""
    detail: str = ""
    fix: str = ""
    real_work: bool = True
    """False for a folded node and for shape arithmetic, which costs nothing on the CPU."""


@dataclass(frozen=True)
class Cause:
    """The nodes of one operator that miss the GPU for one reason."""

    reason: str
    op: str
    """Empty when the cause is the whole model, such as its opset."""
    count: int
    detail: str
    fix: str
    first_node: str = ""
    """A name by which to find the first of them: its own, else that of its first output."""


@dataclass(frozen=True)
class AuditWarning:
    """Something that loads and runs, but not as its author expects."""

    code: str
    node: str
    """The node's name, else that of its first output. Empty for a warning about the whole model."""
    detail: str
    fix: str
    changes_results: bool
    """Such a warning fails the placement check unless its code is allowed."""
    op: str = ""


@dataclass(frozen=True)
class Quantization:
    """What MIGraphX is predicted to make of a file's quantized nodes, by their names."""

    fused: tuple[str, ...]
    """The products that are computed in integers."""
    in_float: tuple[str, ...]
    """Those that have a quantized operand, and are computed in float all the same."""
    deleted: tuple[str, ...]
    """The DequantizeLinear of each pair that is deleted."""


@dataclass(frozen=True)
class Prediction:
    """What a target's runtime is predicted to do with a model, before anyone judges it."""

    outcome: Outcome
    """`gpu`: no node on the CPU. `cpu`: none on the GPU. `split`: both. `fails`: will not load or run."""
    partitions: int
    """The number of MIGraphX partitions."""
    gpu_compute_share: float
    """The estimated share, from 0 to 1, of the model's arithmetic that is done on the GPU."""
    copied_bytes: int
    """The estimated bytes that one run copies between nodes on the CPU and nodes on the GPU."""
    open_sizes: bool
    """Some tensor's size is not fixed. The two estimates above count each such size as 1."""
    causes: tuple[Cause, ...]
    """The root causes: fix these."""
    dragged: tuple[Cause, ...]
    """The nodes that the GPU could run, but that follow a root cause to the CPU."""
    warnings: tuple[AuditWarning, ...]
    nodes: tuple[NodePlacement, ...]
    """Every node in the file's order, each followed by the nodes of its subgraphs."""


@dataclass(frozen=True)
class Misprediction:
    """A node that a live provider placed otherwise than predicted."""

    node: str
    op: str
    predicted: Placement
    observed: Placement
    reason: str
    """The prediction's."""


@dataclass(frozen=True)
class Live:
    """How an observed placement compares with the prediction."""

    agrees: bool
    predicted_outcome: Outcome
    predicted_partitions: int
    differences: tuple[Misprediction, ...]
    runtime: dict[str, Any]
    """The versions and the GPU."""
    options: dict[str, Any]
    """For each provider, its options as the session reports them."""


@dataclass(frozen=True)
class GraphVerdict:
    name: str
    outcome: Outcome
    passed: bool


@dataclass(frozen=True)
class AuditResult(Prediction):
    """A prediction for one model and one target, and the placement check's verdict on it."""

    model: str
    """The path, as given."""
    target: str
    basis: Literal["predicted", "observed"]
    evidence: str
    """How the target's rules are known: checked against a real build, or read from source."""
    summary: str
    """One sentence: the verdict and its consequence."""
    failures: tuple[str, ...]
    """One line for each reason why the check failed, with what to do. Empty when it passed."""
    live: Live | None = None
    """Only beside an observed placement."""
    graphs: tuple[GraphVerdict, ...] = ()
    """For a bundle of several graphs: the verdict on each, the worst first. All else is of that one."""
    precision: str | None = None
    """The file's. None in an older bundle."""
    quantization: Quantization | None = None

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def badness(self) -> tuple[bool, int, float]:
        """For choosing the worst of several."""
        return not self.passed, get_args(Outcome).index(self.outcome), -self.gpu_compute_share

    def to_json(self) -> dict[str, Any]:
        lists = {
            key: [dict(vars(each)) for each in vars(self)[key]]
            for key in ("causes", "dragged", "warnings", "nodes", "graphs")
        }
        live = self.live and vars(self.live) | {"differences": list(map(asdict, self.live.differences))}
        quantization = self.quantization and {key: list(it) for key, it in vars(self.quantization).items()}
        head = {"schema": SCHEMA, "model": self.model, "target": self.target, "passed": self.passed}
        return (
            head
            | vars(self)
            | lists
            | {"failures": list(self.failures), "live": live, "quantization": quantization}
        )
