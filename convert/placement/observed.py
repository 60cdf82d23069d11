"""Lays the placement that a live provider chose over the simulated session, which knows the file's nodes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from convert.graph.flow import Node
from convert.graph.skeleton import Skeleton
from convert.graph.walk import all_nodes
from convert.placement.explain import label
from convert.placement.predict import describe, refused, simulate
from convert.placement.rewrite_advice import add_rewrite_advice
from convert.placement.session import Partition, Session, UnloadableError
from convert.results.placement import Cause, Misprediction, NodePlacement, Placement, Prediction
from convert.runtime.placement_log import SeenNode, SeenPlacement
from convert.targets.reasons import Finding, Reason
from convert.targets.registry import Target

_NOT_PREDICTED = Finding(
    Reason.NOT_PREDICTED,
    "the provider left it on the CPU, which the rules for this target do not explain",
    "Check --target, and report the differences that convert audit --live lists.",
)
_ANY_VERSION = 1000  # the provider has loaded the model, whatever the target is thought to refuse
_RUNTIMES_OWN_CASTS = ("InsertedCast_", "InsertedPrecisionFreeCast_")


def observed(skeleton: Skeleton, path: Path, target: Target, seen: SeenPlacement) -> Prediction:
    listed = [node for node in seen.nodes if not node.name.startswith(_RUNTIMES_OWN_CASTS)]
    listed = [node for node in listed if node.provider != "migraphx"]
    try:
        session = simulate(skeleton.model, path, replace(target, max_ir=_ANY_VERSION, max_opset=_ANY_VERSION))
    except UnloadableError:
        return _with_strays(_unexplained(skeleton, seen), [each for each in listed if each.provider == "cpu"])
    nodes = session.graph.all_nodes()
    names = [node.name for node in all_nodes(skeleton.model.graph)]
    places, strays = _matched(session, nodes, names, listed)
    # The log does not list the nodes inside a partition. Without one, an unlisted node is gone.
    if rest := seen.only or (seen.partitions and "migraphx"):
        places = dict.fromkeys(nodes, rest) | places
    session.fatal.clear()
    for node, provider in places.items():
        if provider == "cpu" and session.providers.get(node) != "cpu":
            session.left_by_migraphx.pop(node, None)
            session.left_by_rocm[node] = _NOT_PREDICTED
    session.providers = places
    partition = Partition([node for node, provider in places.items() if provider == "migraphx"], 0)
    session.partitions = dict.fromkeys(partition.nodes, partition)
    inside = {origin for node in partition.nodes for origin in node.origins}
    session.hazards = [hazard for hazard in session.hazards if inside.intersection(hazard.origins)]
    add_rewrite_advice(session)
    found = replace(describe(session, skeleton, (), list(places)), partitions=seen.partitions)
    return _with_strays(found, [each for each in strays if each.provider == "cpu"])


def failed_to_load(skeleton: Skeleton, error: str, predicted: Prediction) -> Prediction:
    """Where the rules foresaw the failure, they also know its nodes."""
    fix = "" if predicted.outcome == "fails" else "Run again with --verbose for the provider's log."
    said = refused(
        skeleton, Finding(Reason.PROVIDER_FAILED, f"the provider fails on it: {error.rstrip('.')}", fix)
    )
    return (
        replace(predicted, causes=(*said.causes, *predicted.causes)) if predicted.outcome == "fails" else said
    )


def differences(skeleton: Skeleton, predicted: Prediction, seen: Prediction) -> tuple[Misprediction, ...]:
    """When only one of the two fails, the outcomes say all."""
    if "fails" in (predicted.outcome, seen.outcome):
        return ()
    nodes = zip(all_nodes(skeleton.model.graph), predicted.nodes, seen.nodes, strict=False)
    return tuple(
        Misprediction(label(proto), was.op, was.placement, now.placement, was.reason)
        for proto, was, now in nodes
        # After placing them, the runtime still removes Casts and Transposes that cancel.
        if was.placement != now.placement and not (now.placement == "folded" and was.placement != "cpu")
    )


def _matched(
    session: Session, nodes: Sequence[Node], names: Sequence[str], listed: Sequence[SeenNode]
) -> tuple[dict[Node, str], list[SeenNode]]:
    """By name where that is unique. A node that is unnamed, or that the runtime made, goes by operator."""
    counts = Counter(names)
    by_name = {
        (node.op, names[origin]): node
        for node in nodes
        for origin in node.origins
        if names[origin] and counts[names[origin]] == 1
    }
    places: dict[Node, str] = {}
    rest = []
    for seen in listed:
        if (node := by_name.get((seen.op, seen.name))) and node not in places:
            places[node] = seen.provider
        else:
            rest.append(seen)
    for as_predicted in (True, False):
        free: dict[tuple[str, str | None], list[Node]] = defaultdict(list)
        for node in (node for node in reversed(nodes) if node not in places):
            free[node.op, session.providers.get(node) if as_predicted else None].append(node)
        waiting, rest = rest, []
        for seen in waiting:
            # A name of the file's that found no node above belongs to one that was thought to be gone.
            is_known = counts[seen.name] == 1 and seen.name and (seen.op, seen.name) not in by_name
            if not is_known and (candidates := free[seen.op, seen.provider if as_predicted else None]):
                places[candidates.pop()] = seen.provider
            else:
                rest.append(seen)
    return places, rest


def _unexplained(skeleton: Skeleton, seen: SeenPlacement) -> Prediction:
    """For a graph that the rules cannot follow. The nodes listed for the CPU are still to be added."""
    provider = cast(Placement, min(seen.providers - {"cpu"}, default="cpu"))
    why = _said(_NOT_PREDICTED) if provider == "cpu" else ()
    nodes = [
        NodePlacement(node.name, node.op_type, provider, *why) for node in all_nodes(skeleton.model.graph)
    ]
    return Prediction(
        "cpu" if why else "gpu",
        seen.partitions,
        gpu_compute_share=float(not why),
        copied_bytes=0,
        open_sizes=True,
        causes=_causes(nodes) if why else (),
        dragged=(),
        warnings=(),
        nodes=tuple(nodes),
    )


def _with_strays(found: Prediction, strays: Sequence[SeenNode]) -> Prediction:
    """Nodes on the CPU that the simulation does not have count as real work: none may go unseen."""
    if not strays:
        return found
    nodes = list(found.nodes)
    position = {(node.name, node.op): at for at, node in enumerate(nodes) if node.name}
    added = [NodePlacement(each.name, each.op, "cpu", *_said(_NOT_PREDICTED)) for each in strays]
    for node in added:
        at = position.pop((node.name, node.op), len(nodes))
        nodes[at : at + 1] = [node]
    outcome = "cpu" if found.outcome == "cpu" else "split"
    return replace(found, outcome=outcome, causes=(*found.causes, *_causes(added)), nodes=tuple(nodes))  # type: ignore[arg-type]


def _said(finding: Finding) -> tuple[str, str, str]:
    return finding.code.value, finding.detail, finding.fix


def _causes(nodes: Sequence[NodePlacement]) -> tuple[Cause, ...]:
    first = {node.op: node for node in reversed(nodes)}
    return tuple(
        Cause(first[op].reason, op, count, first[op].detail, first[op].fix, first[op].name)
        for op, count in Counter(node.op for node in nodes).most_common()
    )
