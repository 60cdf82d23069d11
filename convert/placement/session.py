"""The state of one simulated session, which loading, optimising and placing each add to."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from convert.graph.flow import Graph, Node
from convert.targets.reasons import Finding
from convert.targets.registry import Target


class UnloadableError(Exception):
    """The runtime refuses the model as a whole."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding.detail)
        self.finding = finding


@dataclass(eq=False)
class Partition:
    """Nodes that MIGraphX compiles as one. Afterwards the runtime sees them as a single new node."""

    nodes: list[Node]
    index: int


class NodeHazard(NamedTuple):
    node: Node
    origins: tuple[int, ...]  # the file's nodes to warn of
    finding: Finding


@dataclass
class Session:
    target: Target
    path: Path
    opsets: dict[str, int]
    graph: Graph = field(default_factory=Graph)
    # By position in the file: why a node is gone before placement.
    folded: dict[int, Finding] = field(default_factory=dict)
    providers: dict[Node, str] = field(default_factory=dict)
    partitions: dict[Node, Partition] = field(default_factory=dict)
    # Why each provider did not take a node, and why a node stops the model.
    left_by_migraphx: dict[Node, Finding] = field(default_factory=dict)
    left_by_rocm: dict[Node, Finding] = field(default_factory=dict)
    fatal: dict[Node, Finding] = field(default_factory=dict)
    # Nodes that MIGraphX left and that the runtime then replaced with their function bodies.
    inlined: dict[Node, Finding] = field(default_factory=dict)
    hazards: list[NodeHazard] = field(default_factory=list)
    # Answers of shape inference and constant evaluation: large models repeat the same few questions.
    inferred: dict[Any, Any] = field(default_factory=dict)
    evaluated: dict[Any, Any] = field(default_factory=dict)

    def drop(self, node: Node, why: Finding) -> None:
        """Remove a node that nothing takes the place of."""
        inner = [inner for graph in node.subgraphs.values() for inner in graph.all_nodes()]
        for gone in (node, *inner):
            for origin in gone.origins:
                self.folded.setdefault(origin, why)
        node.graph.remove(node)
