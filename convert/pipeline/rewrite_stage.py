"""The rewrite stage: which rewrites are kept, and at which opset the model is best placed."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from convert.errors import ConversionError
from convert.graph.store import StoredModel, named_by_content
from convert.graph.walk import opset_of
from convert.passes.pin import MIN_OPSET, pin
from convert.passes.postconditions import PassResult, broken_promise, without_inferred_shapes
from convert.passes.rewrites.apply import Rewrite
from convert.passes.rewrites.rounds import Audit, Mended, findings, lowerable, mend
from convert.pipeline.stage import Run
from convert.recipe.types import DEFAULT_OPSET
from convert.results.placement import AuditResult
from convert.runtime.type_inference import typed
from convert.sources.source import Sample

_WORST_FIRST = ("fails", "cpu", "rocm", "migraphx")


def rewrite_stage(
    run: Run,
    model: StoredModel,
    samples: Sequence[Sample],
    changed_results: Callable[[StoredModel], str | None],
) -> tuple[StoredModel, int, dict[str, Any] | None]:
    """Also returns the opset to pin, and the manifest's `rewrites` entry."""
    recipe = run.recipe

    def audit(candidate: StoredModel) -> AuditResult:
        return run.audit(candidate, samples)

    def unchanged(opset: int) -> Mended:
        placed = audit(pin(model, opset).model)
        return Mended(model, placed, placed)

    if not recipe.rewrite:
        return model, _at_best_opset(run, model, unchanged)[0], None
    with run.stage("rewrite") as changes:
        opset, mended = _at_best_opset(run, model, lambda opset: _mended(model, opset, audit))
        if mended.rewrites and (
            problem := broken_promise(model, mended.model, may_change=("opset",))
            or changed_results(mended.model)
        ):
            run.notes.append(f"The rewrites were given up, because {problem.rstrip('.')}.")
            try:
                opset, mended = _at_best_opset(run, model, unchanged)
            except ConversionError as error:  # the opset needed them
                raise ConversionError(f"{error.cause} {run.notes[-1]}", error.fix) from error
        run.notes += [
            f"{count:,} × {op} could not be rewritten: {why}."
            for (op, why), count in Counter(mended.left.values()).items()
        ]
        if not mended.rewrites:
            changes.append("nothing rewritten")
            return model, opset, None
        changes += [f"{n:,} × {op}" for op, n in Counter(each.op for each in mended.rewrites).most_common()]
        before = audit(without_inferred_shapes(typed(model), model))
        return (
            run.record("rewrite", PassResult(named_by_content(mended.model))),
            opset,
            _entry(mended, before),
        )


def _at_best_opset(run: Run, model: StoredModel, attempt: Callable[[int], Mended]) -> tuple[int, Mended]:
    opset = run.recipe.opset or own_opset(run, model)
    own = attempt(opset)
    if not run.recipe.opset and opset > DEFAULT_OPSET and not own.after.passed:
        with contextlib.suppress(ConversionError):  # an operator has no older form
            if _trouble((lowered := attempt(DEFAULT_OPSET)).after) < _trouble(own.after):
                return DEFAULT_OPSET, lowered
    return opset, own


def own_opset(run: Run, model: StoredModel) -> int:
    """The model's, as far as the target loads it."""
    return max(MIN_OPSET, min(opset_of(model.proto), run.target.max_opset))


def _mended(model: StoredModel, opset: int, audit: Audit) -> Mended:
    # The rules have more operators to build with at a newer opset.
    base, needed = lowerable(pin(model, opset).model if opset > opset_of(model.proto) else model, opset)
    mended = mend(base, opset, audit)
    if mended.rewrites and not _is_gain(mended.before, mended.after):
        why = "that would hand MIGraphX a node that it refuses or computes differently"
        left = mended.left | {each.node: (each.op, why) for each in mended.rewrites}
        mended = Mended(base, mended.before, mended.before, left=left)
    mended.rewrites[:0] = needed
    return mended


def _is_gain(before: AuditResult, after: AuditResult) -> bool:
    """A model that is slow but right must not become one that does not load, or no longer passes."""
    return _trouble(after)[:2] <= _trouble(before)[:2]


def _trouble(audit: AuditResult) -> tuple[bool, bool, int]:
    return audit.outcome == "fails", not audit.passed, len(findings(audit))


def _entry(mended: Mended, before: AuditResult) -> dict[str, Any]:
    was, now = ({node.name: node.placement for node in side.nodes} for side in (before, mended.after))
    made = {each.node: each.new_nodes for each in mended.rewrites}

    def placements(name: str) -> set[str]:
        return set().union(*map(placements, made[name])) if name in made else {now.get(name, "folded")}

    def described(rewrite: Rewrite) -> dict[str, Any]:
        return dataclasses.asdict(rewrite) | {
            "new_nodes": len(rewrite.new_nodes),
            "placement_before": was.get(rewrite.node),
            "placement_after": next((p for p in _WORST_FIRST if p in placements(rewrite.node)), "folded"),
        }

    def whole(audit: AuditResult) -> dict[str, Any]:
        return {key: getattr(audit, key) for key in ("outcome", "passed", "partitions", "gpu_compute_share")}

    return {
        "basis": before.basis,
        "before": whole(before),
        "after": whole(mended.after),
        "nodes": [described(each) for each in mended.rewrites],
    }
