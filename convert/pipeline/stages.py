"""The stages that change the graph. Each runs a pass, checks its promises and records what it did."""

import dataclasses
import functools
from typing import Any

from convert.errors import ConversionError
from convert.gate.parity import differences
from convert.graph.store import StoredModel
from convert.graph.walk import opset_of
from convert.parity.typed import uses_fp16
from convert.passes.fp16.plain import SAFE_MODE_FIX, convert_plainly
from convert.passes.fp16.safe import Fp16Result, Shortfall, convert_safely, count_casts, fp16_weight_share
from convert.passes.pin import MIN_OPSET, pin
from convert.passes.runner import PassResult, broken_promise
from convert.passes.simplify import simplify
from convert.pipeline.auditing import audit_model
from convert.pipeline.checking import Checker
from convert.pipeline.run import Run
from convert.pipeline.starts import Start
from convert.recipe.types import DEFAULT_OPSET
from convert.report.units import format_share
from convert.runtime.cpu import RunError, check_loads

_MARGIN = 0.5  # the share of the tolerance that the FP16 search aims to stay within


def simplify_stage(run: Run, start: Start) -> StoredModel:
    # Against the graph that went in, so that an exporter's fault is not laid at onnxsim's door.
    reference = dataclasses.replace(start.checker.reference, outputs=start.outputs)
    unsimplified = dataclasses.replace(start.checker, reference=reference)

    def changed_results(candidate: StoredModel) -> str | None:
        faults = unsimplified.compare(candidate).differences
        return f"it changed the output {faults[0].output}: {faults[0].detail}" if faults else None

    with run.stage("simplify") as changes:
        result = simplify(start.model, changed_results, run.recipe.simplify_timeout)
        changes += result.changes or ["given up, see the note"]
        return _record(run, "simplify", result)


def pin_stage(run: Run, model: StoredModel) -> tuple[StoredModel, int]:
    """Also returns the opset that the model must now have."""
    with run.stage("pin") as changes:
        opset = run.recipe.opset or max(MIN_OPSET, min(opset_of(model.proto), run.target.max_opset))
        result = pin(model, opset)
        if not run.recipe.opset and opset > DEFAULT_OPSET and _lowering_helps(result.model, run):
            run.notes.append(
                f"The opset is lowered from {opset} to {DEFAULT_OPSET}, which mends the placement."
            )
            opset, result = DEFAULT_OPSET, pin(model, DEFAULT_OPSET)
        _hold_to_promises("Pinning the opset", model, result.model, ("opset",), "Choose another --opset.")
        changes += result.changes or [f"opset {opset}, IR {result.model.proto.ir_version}, as it was"]
        return _record(run, "pin", result), opset


def fp16_stage(run: Run, model: StoredModel, checker: Checker) -> tuple[StoredModel, dict[str, Any]]:
    """Also returns the manifest's `fp16` entry."""
    recipe = run.recipe

    @functools.cache
    def was_already_wrong() -> bool:
        """No FP32 region mends what an earlier stage broke."""
        return bool(dataclasses.replace(checker, always_fp16_limit=True).compare(model).differences)

    def judge(candidate: StoredModel) -> Shortfall | None:
        comparison = checker.compare(candidate)
        narrow = differences(comparison.outputs, comparison.tolerance * _MARGIN, checker.tolerances.agreement)
        if not narrow or (comparison.differences and was_already_wrong()):
            return None
        return Shortfall(
            checker.sample_of((comparison.differences or narrow)[0]), bool(comparison.differences)
        )

    with run.stage("fp16") as changes:
        if recipe.fp16_mode == "plain":
            plain = convert_plainly(model, fp16_io=recipe.fp16_io)
            result, fix = Fp16Result(plain.model, notes=plain.notes), SAFE_MODE_FIX
        else:
            result = convert_safely(
                model, checker.reference.samples, judge,
                target=run.target, keep=recipe.keep_fp32, fp16_io=recipe.fp16_io,
            )  # fmt: skip
            fix = "Keep the node that it names in FP32 with --keep-fp32."
        _hold_to_promises(
            "The FP16 conversion", model, result.model, ("float ports",) if recipe.fp16_io else (), fix
        )
        try:
            check_loads(result.model.save())
        except RunError as error:
            raise ConversionError(f"The FP16 conversion failed. {error.cause}", fix) from error
        share = fp16_weight_share(result.model)
        if not uses_fp16(result.model.proto):
            run.notes.append("No node could be converted safely: the model is still wholly FP32.")
        changes += [f"{format_share(share)} of the weight bytes in FP16"] if share is not None else []
        changes += [f"{len(result.kept):,} nodes kept in FP32" if recipe.fp16_mode == "safe" else "plain"]
        return _record(run, "fp16", result), {
            "mode": recipe.fp16_mode,
            "weight_share": share,
            "casts": count_casts(result.model),
            "search_rounds": result.search_rounds,
            "kept": [dataclasses.asdict(node) for node in result.kept],
        }


def _lowering_helps(model: StoredModel, run: Run) -> bool:
    def passes(candidate: StoredModel) -> bool:
        allowed = {"allow_cpu": run.recipe.allow_cpu, "allow_warnings": run.recipe.allow_warnings}
        return audit_model(candidate.save(), target=run.target.name, inputs=(), **allowed).passed

    try:
        return not passes(model) and passes(pin(model, DEFAULT_OPSET).model)
    except ConversionError:
        return False  # an operator has no older form


def _hold_to_promises(
    what: str, before: StoredModel, after: StoredModel, may_change: tuple[str, ...], fix: str
) -> None:
    if problem := broken_promise(before, after, may_change=may_change):
        raise ConversionError(f"{what} failed: {problem.rstrip('.')}.", fix)


def _record(run: Run, stage: str, result: PassResult) -> StoredModel:
    run.notes += result.notes
    run.history.append((stage, result.model))
    return result.model
