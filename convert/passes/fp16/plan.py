"""Which nodes stay in FP32, and why."""

from collections.abc import Callable, Mapping

import onnx_ir as ir

from convert.graph.editable import constant_of
from convert.passes.fp16 import range_rules, structure_rules
from convert.passes.fp16.analysis import Analysis, floats, is_heavy
from convert.passes.fp16.structure_rules import Kept
from convert.passes.keeping import Keep
from convert.results.stages import KeptNode
from convert.targets.registry import Target

KeptNodes = dict[str, KeptNode]


def rules(target: Target, keep: Keep) -> dict[str, Callable[[Analysis], Kept]]:
    """By reason code. The first rule that keeps a node names the reason."""
    return {
        "user": lambda analysis: keep.nodes(analysis.model),
        "unknown-operator": structure_rules.unknown_operator,
        "container": structure_rules.container_border,
        "schema": structure_rules.fixed_by_schema,
        "target": lambda analysis: structure_rules.without_fp16_on_target(analysis, target),
        "mask": range_rules.mask_constant,
        "overflow": range_rules.overflow,
        "epsilon": range_rules.vanishing_epsilon,
        "constant-range": range_rules.constant_out_of_range,
        "underflow": range_rules.underflow,
        "inner-overflow": range_rules.inner_overflow,
        "variance": lambda analysis: structure_rules.one_pass_variance(analysis, target),
        "index": structure_rules.becomes_index,
        "coordinates": structure_rules.coordinates_of_rewrite,
        "long-sum": range_rules.long_sum,
        "not-measured": range_rules.not_measured,
        "threshold": structure_rules.decides_an_output,
        "jump": structure_rules.thresholds_an_input,
        "near-one": lambda analysis: structure_rules.factor_near_one(analysis, target),
        "integers": structure_rules.integer_sums,
    }


def plan_by_rules(analysis: Analysis, target: Target, keep: Keep) -> KeptNodes:
    plan: KeptNodes = {}
    float_nodes = set(analysis.nodes)
    for reason, rule in rules(target, keep).items():
        for node, detail in rule(analysis):
            if node in float_nodes:
                plan.setdefault(node.name or "", kept_node(node, reason, detail))
    return plan


def kept_node(node: ir.Node, reason: str, detail: str) -> KeptNode:
    return KeptNode(node.name or "", node.op_type, reason, detail)


def joined(analysis: Analysis, plan: Mapping[str, KeptNode]) -> KeptNodes:
    """Also keep the light nodes whose FP16 would only be a round trip between two Casts."""
    float_nodes = set(analysis.nodes)
    kept = {node for node in analysis.nodes if node.name in plan}

    def sides(node: ir.Node) -> tuple[list[ir.Node | None], list[ir.Node]]:
        computed = [value for value in floats(node.inputs) if constant_of(value) is None]
        readers = [
            reader for value in floats(node.outputs) for reader in value.consumers() if reader in float_nodes
        ]
        return [value.producer() for value in computed], readers

    def neighbours(node: ir.Node) -> list[ir.Node]:
        before, after = sides(node)
        return [other for other in (*before, *after) if other is not None and other in float_nodes]

    def with_steps_between(kept: set[ir.Node]) -> set[ir.Node]:
        kept = set(kept)
        for node in reversed(analysis.nodes):
            before, after = sides(node)
            is_fed_fp32 = all(other is None or other in kept for other in before)
            # A difference of FP32 values loses fewer digits when its one Cast comes after it.
            is_difference = node.op_type == "Sub" and any(other is not None for other in before)
            if is_fed_fp32 and (is_difference or kept.intersection(after)) and not is_heavy(node):
                kept.add(node)
        return kept

    for node in analysis.nodes:  # those that shield a bias must add no rounding
        if node.op_type == "Neg" and kept.intersection(sides(node)[0]):
            kept.add(node)
    seen, islands = set(kept), set[ir.Node]()
    for start in analysis.nodes:
        island = [] if start in seen else [start]
        seen.add(start)
        for node in island:
            fresh = [other for other in dict.fromkeys(neighbours(node)) if other not in seen]
            seen.update(fresh)
            island += fresh
        if not any(map(is_heavy, island)) and any(
            other in kept for node in island for other in neighbours(node)
        ):
            islands.update(island)
    # The user asked for FP16: saving Casts must not undo all of it.
    wider = next((it for it in map(with_steps_between, (kept | islands, kept)) if it != float_nodes), set())
    added = (node for node in analysis.nodes if node in wider and node.name not in plan)
    return {**plan, **{node.name or "": kept_node(node, "joined", "adjoins FP32 nodes") for node in added}}
