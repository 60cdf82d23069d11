"""Rewrites what the audit finds, and audits again: removing one finding can reveal the next.

While more than ten nodes are declined, for one, MIGraphX's parser sees none of the others.
"""

from collections.abc import Callable, Container
from dataclasses import dataclass, field

from convert.graph.editable import to_editable
from convert.graph.quantization import INTEGER_PRODUCTS
from convert.graph.store import StoredModel
from convert.graph.walk import opset_of
from convert.passes.pin import pin
from convert.passes.postconditions import without_inferred_shapes
from convert.passes.rewrites.apply import Rewrite, rewrite_nodes
from convert.passes.rewrites.rules import CONSTANT, NEWER_OPERATOR, needs_newer_opset
from convert.recipe.types import DEFAULT_OPSET
from convert.results.placement import AuditResult
from convert.runtime.type_inference import with_types
from convert.targets.reasons import DOUBTS, DRAGGED, Reason
from convert.targets.rewritable import COMPILER_FAULTS, MISCOMPILATIONS

Audit = Callable[[StoredModel], AuditResult]
# The reason for each node that is to be rewritten next.
Wanted = Callable[["Rewritten"], dict[str, str]]

_NOT_ITS_FAULT = (*DRAGGED, Reason.SHAPE_ARITHMETIC)


@dataclass
class Rewritten:
    """`model` has its own opset still. The audits are of its lowered form."""

    model: StoredModel
    before: AuditResult
    after: AuditResult
    rewrites: list[Rewrite] = field(default_factory=list)
    left: dict[str, tuple[str, str]] = field(default_factory=dict)


def lowerable(
    model: StoredModel, opset: int, mended: Container[str] = ()
) -> tuple[StoredModel, list[Rewrite]]:
    """Without the nodes that this opset cannot express. Every node of the result has its own name."""
    current, rewrites = opset_of(model.proto), []
    model = without_inferred_shapes(with_types(model), model)
    while opset < current:
        nodes = to_editable(with_types(model)).graph.all_nodes()
        reasons = {
            node.name or "": NEWER_OPERATOR for node in nodes if needs_newer_opset(node, current, opset)
        }
        if not reasons or not (done := rewrite_nodes(model, reasons, mended)).rewrites:
            break
        model = done.model
        rewrites += done.rewrites
    return model, rewrites


def rewrite_findings(model: StoredModel, opset: int, audit: Audit, mended: Container[str] = ()) -> Rewritten:
    """`model` must be `lowerable`. Only rewrites of which the target takes every node are kept.

    Besides the findings, it removes the waste whose codes are `mended`.
    """
    before = audit(pin(model, opset).model)
    barred: dict[str, tuple[str, str]] = {}

    def wanted(so_far: Rewritten) -> dict[str, str]:
        found = _folded(so_far) | _loops(so_far.after) | _waste(so_far.after, mended) | findings(so_far.after)
        return {
            name: reason
            for name, reason in found.items()
            if name not in barred
            # A lower opset fixes that without a rewrite.
            and not (reason == Reason.NO_KERNEL_FOR_OPSET and opset > DEFAULT_OPSET)
        }

    while True:
        start = Rewritten(model, before, before, left=dict(barred))
        rewritten = _in_rounds(start, opset, audit, wanted, mended)
        remaining = findings(rewritten.after)
        origins: dict[str, Rewrite] = {}
        for rewrite in rewritten.rewrites:
            origins |= dict.fromkeys(rewrite.new_nodes, origins.get(rewrite.node, rewrite))
        useless = [
            origins[name] for name, code in remaining.items() if name in origins and code not in DOUBTS
        ]
        if not useless:
            rewritten.left = {name: why for name, why in rewritten.left.items() if name in remaining}
            return rewritten
        barred |= {each.node: (each.op, "the target does not take its other form either") for each in useless}


def rewrite_for_the_compiler(model: StoredModel, audit: Audit) -> Rewritten:
    """Only the patterns on which the GPU compiler goes wrong. Those rules leave the arithmetic as it is."""

    def wanted(so_far: Rewritten) -> dict[str, str]:
        codes = (*COMPILER_FAULTS, *MISCOMPILATIONS)
        return {name: code for name, code in findings(so_far.after).items() if code in codes}

    before = audit(model)
    return _in_rounds(Rewritten(model, before, before), opset_of(model.proto), audit, wanted, ())


def findings(audit: AuditResult) -> dict[str, str]:
    """The code of each node that is a root cause, or that the target computes differently."""
    found = {
        node.name: node.reason
        for node in audit.nodes
        if node.placement in ("cpu", "fails") and node.reason not in _NOT_ITS_FAULT
    }
    # A declined function operator cuts the graph, even though its body is placed like any other nodes.
    stated = {(node.reason, node.op) for node in audit.nodes}
    inlined = {cause.op: cause.reason for cause in audit.causes if (cause.reason, cause.op) not in stated}
    found |= {
        node.name: inlined[node.op]
        for node in audit.nodes
        if node.op in inlined and node.placement != "folded"
    }
    warned = (each for each in audit.warnings if each.changes_results or each.code in DOUBTS)
    return {warning.node: warning.code for warning in warned if warning.node} | found


def _waste(audit: AuditResult, mended: Container[str]) -> dict[str, str]:
    return {each.node: each.code for each in audit.warnings if each.code in mended and each.node}


def _loops(audit: AuditResult) -> dict[str, str]:
    """No shape is known behind a Loop, so a rule for the node that drags it to the CPU may need it gone."""
    return {it.name: it.reason for it in audit.nodes if it.op == "Loop" and it.reason in DRAGGED}


def _folded(rewritten: Rewritten) -> dict[str, str]:
    """The runtime folds or drops these, so only MIGraphX's own tools would meet their faults."""
    computed = {node.name for node in rewritten.before.nodes if node.placement != "folded"}
    return {
        node.name: Reason.PARSER_REJECTS if node.fix and node.reason == Reason.REMOVED else CONSTANT
        for node in rewritten.after.nodes
        if node.placement == "folded" and (node.fix or node.op in INTEGER_PRODUCTS or node.name in computed)
    }


def _in_rounds(
    rewritten: Rewritten, opset: int, audit: Audit, wanted: Wanted, mended: Container[str]
) -> Rewritten:
    while True:
        made_by: dict[str, frozenset[tuple[str, str]]] = {}
        for each in rewritten.rewrites:
            made_by |= dict.fromkeys(
                each.new_nodes, frozenset({*made_by.get(each.node, ()), (each.op, each.reason)})
            )
        ops = {node.name: node.op for node in rewritten.after.nodes}
        reasons = {
            name: reason
            for name, reason in wanted(rewritten).items()
            if (ops.get(name), reason) not in made_by.get(name, ())  # the same rule would go round for ever
        }
        if not reasons:
            return rewritten
        done = rewrite_nodes(rewritten.model, reasons, mended)
        rewritten.left |= done.left
        if not done.rewrites:
            return rewritten
        rewritten.model = done.model
        rewritten.rewrites += done.rewrites
        rewritten.after = audit(pin(done.model, opset).model)
