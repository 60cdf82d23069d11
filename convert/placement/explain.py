"""Carry the placement of the runtime's nodes back to the file's, and group the reasons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import onnx

from convert.graph.flow import Node
from convert.placement.session import Session
from convert.results.placement import Cause, NodePlacement, Placement
from convert.targets.advice import FIX_THE_CAUSE, allow_flag
from convert.targets.reasons import DRAGGED, Finding, Reason

_SHAPE_ARITHMETIC = Finding(
    Reason.SHAPE_ARITHMETIC, "only computes with sizes, which costs nothing on the CPU"
)
_GONE = Finding(Reason.REMOVED, "has no effect")


@dataclass(frozen=True)
class Verdict:
    """Where one of the runtime's nodes runs."""

    placement: Placement
    finding: Finding | None = None
    real_work: bool = True

    @property
    def is_root_cause(self) -> bool:
        return self.finding is not None and self.finding.code not in (*DRAGGED, Reason.SHAPE_ARITHMETIC)

    @property
    def severity(self) -> tuple[bool, ...]:
        on_cpu = self.placement == "cpu"
        return (
            self.placement == "fails",
            on_cpu and self.real_work,
            on_cpu,
            self.is_root_cause,
            self.real_work,
        )


def label(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), ""))


def verdict_on(session: Session, node: Node, real_work: bool) -> Verdict:
    if node in session.fatal:
        return Verdict("fails", session.fatal[node])
    provider = cast(Placement, session.providers[node])
    return Verdict(provider, _why_on_cpu(session, node, real_work) if provider == "cpu" else None, real_work)


def _why_on_cpu(session: Session, node: Node, real_work: bool) -> Finding:
    first, second = session.left_by_migraphx.get(node), session.left_by_rocm.get(node)
    # A node that MIGraphX declines stays a root cause even if it is cheap, since it cuts the graph.
    if (
        second
        and not real_work
        and (first is None or first.code in DRAGGED or second.code == Reason.FOLLOWS_SHAPE)
    ):
        return _SHAPE_ARITHMETIC
    if first and second:
        if first.code in DRAGGED:
            return replace(
                second, detail=f"{second.detail}, and MIGraphX drops it because it declines other nodes"
            )
        return replace(first, detail=f"{first.detail}, and {second.detail}")
    detail = "MIGraphX cannot take a piece of which the CPU already has a part"
    return first or second or Finding(Reason.RUN_DROPPED, detail, FIX_THE_CAUSE)


def by_origin(
    session: Session, verdicts: dict[Node, Verdict], protos: Sequence[onnx.NodeProto]
) -> list[list[Verdict]]:
    """For each node of the file, the verdicts on what the runtime made of it."""
    found: list[list[Verdict]] = [[] for _ in protos]
    about_the_whole = {(origin, why) for node, why in session.inlined.items() for origin in node.origins}
    for node, verdict in verdicts.items():
        for origin in node.origins:
            why = verdict.finding if verdict.is_root_cause else None
            if why and protos[origin].op_type != node.op and (origin, why) not in about_the_whole:
                found[origin].append(replace(verdict, finding=_as_part_of(why, node.op, protos[origin])))
            else:
                found[origin].append(verdict)
    return found


def _as_part_of(finding: Finding, op: str, whole: onnx.NodeProto) -> Finding:
    fix = finding.fix.replace(allow_flag(op), allow_flag(str(whole.op_type)))
    return Finding(finding.code, f"the runtime runs it as {op}: {finding.detail}", fix)


def node_placement(
    proto: onnx.NodeProto, verdicts: Sequence[Verdict], folded: Finding | None
) -> NodePlacement:
    if not verdicts:
        worst = Verdict("folded", folded or _GONE, real_work=False)
    else:
        worst = verdicts[0] if len(verdicts) == 1 else max(verdicts, key=lambda verdict: verdict.severity)
    why = (
        (worst.finding.code.value, worst.finding.detail, worst.finding.fix) if worst.finding else ("", "", "")
    )
    return NodePlacement(str(proto.name), str(proto.op_type), worst.placement, *why, worst.real_work)


def group_causes(
    session: Session, protos: Sequence[onnx.NodeProto], verdicts: Sequence[Sequence[Verdict]]
) -> tuple[tuple[Cause, ...], tuple[Cause, ...]]:
    """The root causes and the dragged nodes: what stops the model first, then the largest groups."""
    groups: dict[tuple[bool, str, Finding], dict[int, None]] = {}
    for origin, found in enumerate(verdicts):
        for verdict in found:
            if verdict.finding and verdict.finding.code != Reason.SHAPE_ARITHMETIC:
                key = verdict.placement != "fails", str(protos[origin].op_type), verdict.finding
                groups.setdefault(key, {})[origin] = None
    if any(why.code in DRAGGED for _, _, why in groups):
        # A declined node has cut the graph even if its function body reached the GPU afterwards.
        for node, why in session.inlined.items():
            for origin in node.origins if why.code not in DRAGGED else ():
                groups.setdefault((True, str(protos[origin].op_type), why), {})[origin] = None
    ordered = sorted(groups.items(), key=lambda group: (group[0][0], -len(group[1])))
    causes = [
        Cause(why.code.value, op, len(origins), why.detail, why.fix, label(protos[min(origins)]))
        for (_, op, why), origins in ordered
    ]
    return tuple(c for c in causes if c.reason not in DRAGGED), tuple(
        c for c in causes if c.reason in DRAGGED
    )
