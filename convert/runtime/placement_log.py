"""Where a live session put its nodes, from its verbose log."""

import re
from dataclasses import dataclass

SHORT_NAMES = {
    "CPUExecutionProvider": "cpu",
    "MIGraphXExecutionProvider": "migraphx",
    "AMDGPUExecutionProvider": "migraphx",
    "ROCMExecutionProvider": "rocm",
    "CUDAExecutionProvider": "cuda",
}


@dataclass(frozen=True)
class SeenNode:
    provider: str
    op: str
    name: str


@dataclass(frozen=True)
class SeenPlacement:
    """When one provider has every node, the log names none. Else MIGraphX's are its partitions."""

    only: str | None
    nodes: tuple[SeenNode, ...]
    partitions: int

    @property
    def providers(self) -> set[str]:
        return {self.only} if self.only else {node.provider for node in self.nodes}


def read_placement(log: str, log_id: str) -> SeenPlacement | None:
    """None unless the whole list is there. No node's name can forge a line, since it lacks the log's id."""
    prefix = rf"^[^\n\[]*\[[A-Z]:onnxruntime:{log_id}, \S+ ([^\n\]]*)\] "
    parts = re.split(prefix, log, flags=re.MULTILINE)
    lines = [text for where, text in zip(parts[1::2], parts[2::2], strict=True) if "VerifyEachNode" in where]
    if not any(line.startswith("Node placements") for line in lines):
        return None
    nodes, provider, announced = [], "", 0
    for line in lines:
        if header := re.match(r" (All nodes|Node\(s\)) placed on \[(\w+)\]\. Number of nodes: (\d+)", line):
            provider, count = SHORT_NAMES.get(header[2], header[2]), int(header[3])
            if header[1] == "All nodes":
                return SeenPlacement(provider, (), count if provider == "migraphx" else 0)
            announced += count
        elif node := re.match(r"  (.+?) \((.*?)\)$", line, re.DOTALL | re.MULTILINE):
            nodes.append(SeenNode(provider, node[1], node[2]))
    if len(nodes) != announced:
        return None
    working = tuple(node for node in nodes if node.op not in ("MemcpyFromHost", "MemcpyToHost"))
    return SeenPlacement(None, working, sum(node.provider == "migraphx" for node in working))
