"""The nodes that --keep-fp32 names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import onnx_ir as ir

from convert.errors import BadInputError, did_you_mean
from convert.graph.editable import subgraphs_of
from convert.results.stages import RewrittenNode


@dataclass(frozen=True)
class Keep:
    """A pattern that names a `rewritten` node stands for the nodes that have taken its place."""

    patterns: Sequence[str] = ()
    rewritten: Sequence[RewrittenNode] = ()

    def nodes(self, model: ir.Model) -> Iterator[tuple[ir.Node, str]]:
        """Each with the reason, as a clause."""
        nodes = list(model.graph.all_nodes())
        for pattern in self.patterns:
            made = tuple(f"{it.node}/" for it in self.rewritten if _matches(pattern, it.op, it.node))
            matches = [
                node
                for node in nodes
                if _matches(pattern, node.op_type, node.name or "") or (node.name or "").startswith(made)
            ]
            if not matches:
                known = {name for node in nodes for name in (node.op_type, node.name or "")}
                raise BadInputError(
                    f"--keep-fp32 {pattern!r} matches no node or operator of the simplified graph.",
                    did_you_mean(pattern, known)
                    or "The FP32 bundle's manifest lists the nodes, under audit.nodes.",
                )
            for node in matches:
                inner = (member for graph in subgraphs_of(node) for member in graph.all_nodes())
                yield from ((member, f"matches {pattern}") for member in (node, *inner))


def _matches(pattern: str, op: str, name: str) -> bool:
    return pattern in (op, name) or fnmatchcase(name, pattern)
