"""A claimed node as MIGraphX's parser sees it."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from convert.graph.flow import Node, Value
from convert.targets.migraphx.layout import Layouts
from convert.targets.reasons import Finding, Hazard
from convert.targets.registry import Version

# What the parser refuses, as the object of "refuses", and the fix. None when it accepts the node.
Refusal = tuple[str, str] | None


@dataclass(frozen=True)
class ParserView:
    """The parser gets one partition, with every input's shape fixed."""

    version: Version
    computed: Container[Value]  # outputs of the partition that follow from initializers and shapes
    outputs: Container[Value]  # what the partition hands back to the runtime
    layouts: Layouts
    misread: Container[Node]  # see `misread_omissions`

    @classmethod
    def of_one(cls, node: Node, version: Version) -> "ParserView":
        """For a node that is judged apart from any partition."""
        return cls(version, (), (), Layouts([node]), ())

    def knows(self, value: Value | None) -> bool:
        """Whether the parser can evaluate it. An omitted input needs no evaluating."""
        return value is None or value.stored or value in self.computed


def misread_omissions(nodes: Iterable[Node]) -> set[Node]:
    """The parser binds the empty name once. If an omitted output comes first, omitted inputs read that."""
    omitting = [node for node in nodes if None in node.inputs or None in node.outputs]
    is_taken = bool(omitting) and None not in omitting[0].inputs
    return {node for node in omitting if is_taken and None in node.inputs}


def differs(detail: str, fix: str) -> Finding:
    return Finding(Hazard.COMPUTED_DIFFERENTLY, detail, fix)


def ignored(what: str, fix: str) -> Finding:
    return Finding(Hazard.ATTRIBUTE_IGNORED, f"MIGraphX ignores {what}", fix)
