"""What the audit cannot see: whether the samples reach the values that MIGraphX gets wrong."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from convert.checks.audit import audit_targets, judged, with_each_batch
from convert.checks.shortcuts import (
    early_sums,
    large_means,
    large_offsets,
    largest_mean,
    saturated_pairs,
    wrapped_integers,
)
from convert.checks.special_values import LOSES_INFINITIES, has_infinity, infinities, lost_norms, signed_zeros
from convert.data.samples import Sample
from convert.graph.editable import present, to_editable
from convert.graph.signature import inputs_of
from convert.graph.store import StoredModel
from convert.graph.walk import all_nodes
from convert.parity.inner_values import values_on_samples
from convert.parity.integers import bounded_integers, peak_of
from convert.parity.zeros import DIVISORS
from convert.passes.fp16.range_rules import NORMS
from convert.precision import HALVES, PRECISIONS
from convert.recipe.types import Recipe
from convert.results.placement import AuditResult, AuditWarning, Prediction
from convert.runtime.type_inference import with_types
from convert.targets.migraphx.hazards_numbers import (
    EXACT_IN_FLOAT32,
    computes_in_float32,
    takes_variance_in_one_pass,
)
from convert.targets.reasons import Hazard
from convert.targets.registry import Target
from convert.targets.rewritable import VARIANCES

_MAKES_INTEGERS = ("ArgMax", "ArgMin", "Cast", "TopK")
_LARGEST_EXPONENT = {False: 80, True: 9}  # by whether it is FP16, with room for a sum
_LARGEST_SELU = {False: 7, True: 2}
_SMALLEST_SOFTPLUS = {False: -7, True: -3}  # beside any larger value, the lost digits do not count
_LARGEST_MEAN = 2  # in deviations: the variance's error in FP16 grows with its square


def audit_with_values(
    model: StoredModel,
    samples: Sequence[Sample],
    recipe: Recipe,
    target: Target,
    file: Path | None = None,
    *,
    made_int8: bool = False,
) -> AuditResult:
    """The audit of the `file` that ships, or of a model on its way, with what the samples add.

    Where this run has `made_int8`, parity already computes the quantizing pairs as the GPU does.
    """
    (found,) = audit_targets(file or model.save(), [target], Recipe(), rewritten=recipe.rewrite)
    # Between stages the weights lie in scratch files, and each doubtful formula is about to be rewritten.
    kept = [each for each in found.warnings if file or each.code != Hazard.EXTERNAL_DATA_NOT_FOUND]
    measured = _value_warnings(model, found, target, samples, file is not None, recipe, made_int8)
    found = dataclasses.replace(found, warnings=(*kept, *measured))
    if recipe.dynamic_batch:
        found = with_each_batch(found, inputs_of(model.proto), target)
    return judged(found, found.model, target, recipe)


def _value_warnings(
    model: StoredModel,
    prediction: Prediction,
    target: Target,
    samples: Sequence[Sample],
    formulas: bool,
    recipe: Recipe,
    made_int8: bool,
) -> list[AuditWarning]:
    """`prediction` is the model's. Without `formulas`, only what a rewrite can mend is checked."""
    doubts = [each for each in prediction.warnings if formulas and each.code == Hazard.DEPENDS_ON_VALUES]
    has_integers = any(array.dtype.kind in "iu" for array in samples[0].feed.values()) or any(
        node.op_type in _MAKES_INTEGERS for node in model.proto.graph.node
    )
    operators = {node.op_type for node in model.proto.graph.node}
    checks = [signed_zeros] if formulas and operators.intersection(DIVISORS) else []
    checks += [lost_norms] if formulas and operators.intersection(NORMS) else []
    # Between stages, only infinities in the inputs are worth a run: a Resize can then be rewritten.
    if operators.intersection(LOSES_INFINITIES) and (
        formulas or any(has_infinity(array) for each in samples for array in each.feed.values())
    ):
        checks.append(infinities)
    mean_limit = largest_mean(model, recipe, is_final=formulas)
    if target.migraphx and takes_variance_in_one_pass(target.migraphx) and mean_limit:
        checks.append(partial(large_means, limit=mean_limit))
    if any(early_sums(model.proto.graph)):
        checks.append(
            partial(large_offsets, is_final=formulas, will_narrow=PRECISIONS[recipe.precision] in HALVES)
        )
    checks += [wrapped_integers] if "Cast" in operators else []
    checks += [saturated_pairs] if "QuantizeLinear" in operators and not made_int8 else []
    if not target.migraphx or not (doubts or has_integers or checks):
        return []
    editable = to_editable(typed := with_types(model))
    # A warning names a node by its name or, without one, by its first output.
    on_gpu = {
        next(filter(None, proto.output), ""): proto.name
        for proto, placed in zip(all_nodes(model.proto.graph), prediction.nodes, strict=False)
        if placed.placement == "migraphx"
    }
    nodes = {
        on_gpu[name] or name: node
        for node in editable.graph
        if (name := next((each.name for each in present(node.outputs)), "") or "") in on_gpu
    }
    doubted = [(each, nodes[each.node]) for each in doubts if each.node in nodes]
    large = [
        value
        for value, bound in bounded_integers(editable, model.folder, samples)
        if bound > EXACT_IN_FLOAT32
        and value.dtype
        and computes_in_float32(target.migraphx, value.dtype.name.lower())
    ]
    wanted = list(dict.fromkeys([*large, *(value for _, node in doubted for value in _watched(node))]))
    peaks = dict.fromkeys(large, 0.0)
    harmed: dict[AuditWarning, None] = {}
    for arrays in values_on_samples(editable, model, wanted, samples):
        peaks = {value: max(peak, peak_of(arrays[value])) for value, peak in peaks.items()}
        harmed |= {
            each: None for each, node in doubted if _is_harmed(node, *map(arrays.__getitem__, _watched(node)))
        }
    code = Hazard.VALUE_OUT_OF_RANGE.value
    found = [
        dataclasses.replace(
            each, code=code, detail=f"{each.detail}, and the samples have such values", changes_results=True
        )
        for each in harmed
    ]
    for label, node in nodes.items():
        if node.op_type != "Cast" and any(
            peaks.get(each, 0) > EXACT_IN_FLOAT32 for each in present([*node.inputs, *node.outputs])
        ):
            detail = (
                f"{node.op_type}: on the samples its integers pass 2^24, "
                "and MIGraphX's GPU compiler holds them in float32, which rounds them"
            )
            fix = "Keep them below 2^31, so that they fit int32, or compute them outside the model."
            found.append(AuditWarning(code, label, detail, fix, True, node.op_type))
    named = {each.node for each in found}
    special = (each for check in checks for each in check(editable, typed, nodes, samples))
    return [*found, *(each for each in special if each.node not in named)]


def _watched(node: ir.Node) -> list[ir.Value]:
    """The tensors whose values decide whether the node is computed rightly."""
    first = present(node.inputs)[0]
    if node.op_type in ("GlobalAveragePool", "ReduceMean") and (square := first.producer()):
        difference = present(square.inputs)[0].producer()
        return [present(difference.inputs)[1], node.outputs[0]] if difference else [first]
    return present(node.inputs)[1:2] if node.op_type in ("GatherElements", "ScatterND") else [first]


def _is_harmed(node: ir.Node, x: np.ndarray, variance: np.ndarray | None = None) -> bool:
    is_half = present(node.inputs)[0].dtype == ir.DataType.FLOAT16
    if node.op_type in VARIANCES:
        if variance is None:  # a normalisation: over its groups, or from its axis on
            groups = node.attributes.get_int("num_groups", 0)
            rows = x.reshape(
                len(x) * groups or int(np.prod(x.shape[: node.attributes.get_int("axis", -1)])), -1
            )
            x, variance = rows.mean(1), rows.var(1)
        return x.size != variance.size or bool((x.ravel() ** 2 > _LARGEST_MEAN**2 * variance.ravel()).any())
    if node.op_type == "Softplus":
        # A Tanh, as in Mish, turns the infinity into the right 1.
        is_saturated = {each.op_type for each in node.outputs[0].consumers()} == {"Tanh"}
        overflows = not is_saturated and (x > _LARGEST_EXPONENT[is_half]).any()
        return bool(overflows or (x.size and (x < _SMALLEST_SOFTPLUS[is_half]).all()))
    tests: dict[str, Callable[[], np.ndarray]] = {
        "Selu": lambda: x > _LARGEST_SELU[present(node.inputs)[0].dtype != ir.DataType.FLOAT],
        "ReduceLogSumExp": lambda: np.isfinite(x) & (np.abs(x) > _LARGEST_EXPONENT[is_half]),
        "LogSoftmax": lambda: np.ptp(x[np.isfinite(x)]) > _LARGEST_EXPONENT[is_half],
        **dict.fromkeys(("Resize", "Trilu"), lambda: ~np.isfinite(x)),
        **dict.fromkeys(("Cast", "CastLike"), lambda: ~np.isin(x, (0, 1))),
        **dict.fromkeys(("GatherElements", "ScatterND"), lambda: x < 0),
    }
    return node.op_type in tests and bool(tests[node.op_type]().any())
