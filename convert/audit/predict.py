"""Predict what a target's runtime does with a model."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from convert.audit.result import Cause, NodePlacement, Outcome, Prediction
from convert.graph.input_spec import InputSpec
from convert.graph.skeleton import Skeleton
from convert.graph.walk import all_nodes
from convert.targets.reasons import Reason
from convert.targets.registry import Target
from convert.targets.tables import listed_operators, qualified, rocm_kernels


def predict(skeleton: Skeleton, path: Path, target: Target, inputs: Sequence[InputSpec] = ()) -> Prediction:
    """By operator name alone."""
    detail, fix = "not on the provider's list", "Replace it in the source model."
    nodes = []
    for node in all_nodes(skeleton.model.graph):
        if node.op_type == "Constant":
            nodes.append(NodePlacement(node.name, node.op_type, "folded", Reason.CONSTANT_FOLDED.value))
        elif node.op_type in listed_operators(target):
            nodes.append(NodePlacement(node.name, node.op_type, "migraphx"))
        elif rocm_kernels(target, qualified(node.domain, node.op_type)):
            nodes.append(NodePlacement(node.name, node.op_type, "rocm"))
        else:
            nodes.append(
                NodePlacement(node.name, node.op_type, "cpu", Reason.OP_NOT_LISTED.value, detail, fix)
            )
    on_cpu = Counter(node.op for node in nodes if node.placement == "cpu")
    on_gpu = sum(node.placement in ("migraphx", "rocm") for node in nodes)
    outcome: Outcome = "gpu" if not on_cpu else "split" if on_gpu else "cpu"
    causes = tuple(Cause(Reason.OP_NOT_LISTED.value, op, count, detail, fix) for op, count in on_cpu.items())
    partitions = int(any(node.placement == "migraphx" for node in nodes))
    return Prediction(
        outcome, partitions, on_gpu / max(1, on_gpu + on_cpu.total()), 0, causes, (), (), tuple(nodes)
    )
