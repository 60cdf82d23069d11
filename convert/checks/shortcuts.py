"""Whether the samples reach values at which a shortcut of MIGraphX's GPU compiler gives other results."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from convert.checks.special_values import out_of_range
from convert.data.samples import Sample
from convert.graph.editable import constant_of, present, read_array, readers_past
from convert.graph.precision import precision_of
from convert.graph.quantization import Wiring
from convert.graph.store import StoredModel
from convert.parity.inner_values import values_on_samples
from convert.passes.fp16.structure_rules import variance_ending_in
from convert.precision import FP32
from convert.recipe.types import Recipe
from convert.results.placement import AuditWarning
from convert.targets.migraphx.fusion import ARITHMETIC, LINEAR_LAYERS, RESHAPING, SUMS, with_rank
from convert.targets.migraphx.hazards_numbers import MEANS
from convert.targets.migraphx.qdq import deleted_pairs

_BY_VARIANCE = ("GroupNormalization", "InstanceNormalization", "LayerNormalization")
# Means, in deviations. A variance in FP32 is off by about 1e-7 times the square of this.
_WORTH_A_REWRITE, _TOO_LARGE_FOR_FP32, _TOO_LARGE_FOR_LESS = 10, 25, 250
_MOST_CUT_OFF = 0.05  # of a tensor's largest value
# Offsets, in units of what they leave: from which one a rewrite is worth it, and from which one it fails.
_OFFSETS_IN_FP32, _OFFSETS_IN_16_BITS = (100, 400), (4, 16)
_MOVE_OFFSETS = (*ARITHMETIC, *LINEAR_LAYERS, "BatchNormalization", "HardSigmoid", "Selu")


def largest_mean(model: StoredModel, recipe: Recipe, *, is_final: bool) -> int | None:
    """None where it is not worth a run: the model has no variance, or was just converted."""
    operators = {node.op_type for node in model.proto.graph.node}
    if operators.isdisjoint(_BY_VARIANCE) and ("Sub" not in operators or operators.isdisjoint(MEANS)):
        return None
    is_coarse = precision_of(model.proto) is not FP32, recipe.precision != FP32.name
    if is_final:
        return _TOO_LARGE_FOR_LESS if any(is_coarse) else _TOO_LARGE_FOR_FP32
    return None if all(is_coarse) else _WORTH_A_REWRITE


def large_means(
    editable: ir.Model,
    model: StoredModel,
    nodes: Mapping[str, ir.Node],
    samples: Sequence[Sample],
    limit: int,
) -> Iterator[AuditWarning]:
    """It takes a variance as the mean of the squares less the square of the mean."""
    watched = {label: values for label, node in nodes.items() if (values := _moments_from(node))}
    wanted = list(dict.fromkeys(value for values in watched.values() for value in values))
    for arrays in values_on_samples(editable, model, wanted, samples):
        for label, values in list(watched.items()):
            if _cancels(nodes[label], limit, *map(arrays.__getitem__, values)):
                del watched[label]
                detail = (
                    "on the samples its mean is large beside its deviation or its squares overflow, "
                    "and MIGraphX's GPU compiler takes the variance in one pass, which then cancels"
                )
                yield out_of_range(label, nodes[label], detail, "Subtract the mean from its input first.")


def early_sums(graph: onnx.GraphProto) -> Iterator[str]:
    """The sums with a constant before the first layer. Only their offsets can be large enough."""
    constants = {tensor.name for tensor in graph.initializer}
    learned: set[str] = set()
    for node in graph.node:
        if node.op_type == "Constant":
            constants.update(node.output)
        elif node.op_type in LINEAR_LAYERS or learned.intersection(node.input):
            learned.update(filter(None, node.output))
        elif node.op_type in SUMS and constants.intersection(node.input):
            yield from node.output


def large_offsets(
    editable: ir.Model,
    model: StoredModel,
    nodes: Mapping[str, ir.Node],
    samples: Sequence[Sample],
    *,
    is_final: bool,
    will_narrow: bool,
) -> Iterator[AuditWarning]:
    """It adds an offset after the next linear step."""
    early = set(early_sums(model.proto.graph))
    watched = {
        label: (node.outputs[0], offset)
        for label, node in nodes.items()
        if node.outputs[0].name in early and (offset := _moved_offset(node, model.folder)) is not None
    }
    peaks: dict[str, np.ndarray] = {}
    for arrays in values_on_samples(editable, model, [value for value, _ in watched.values()], samples):
        for label, (value, offset) in watched.items():
            left = np.abs(arrays[value].astype(float))
            shared = tuple(axis for axis, size in enumerate(with_rank(offset.shape, left.ndim)) if size == 1)
            peaks[label] = np.fmax(peaks.get(label, 0), left.max(shared, keepdims=True, initial=0))
    for label, peak in peaks.items():
        value, offset = watched[label]
        is_narrow = offset.itemsize == 2 or (will_narrow and not is_final)
        limit = (_OFFSETS_IN_16_BITS if is_narrow else _OFFSETS_IN_FP32)[is_final]
        if ((peak > 0) & (np.abs(offset.astype(float)) > limit * peak)).any():
            detail = (
                "on the samples it leaves little of its input, "
                "and MIGraphX's GPU compiler moves its constant behind the next step, where the two cancel"
            )
            yield out_of_range(label, nodes[label], detail, "Negate its result twice.")


def wrapped_integers(
    editable: ir.Model, model: StoredModel, nodes: Mapping[str, ir.Node], samples: Sequence[Sample]
) -> Iterator[AuditWarning]:
    """It makes one conversion of two in a row, even if the first one wraps round."""
    watched = {label: node for label, node in nodes.items() if _narrows_for_a_cast(node)}
    wanted = [value for node in watched.values() for value in (present(node.inputs)[0], node.outputs[0])]
    for arrays in values_on_samples(editable, model, list(dict.fromkeys(wanted)), samples):
        for label, node in list(watched.items()):
            if (arrays[present(node.inputs)[0]] != arrays[node.outputs[0]]).any():
                del watched[label]
                detail = "on the samples its integers wrap round, and MIGraphX's GPU compiler removes it"
                yield out_of_range(label, node, detail, "Clip its input to the narrower type's range.")


def saturated_pairs(
    editable: ir.Model, model: StoredModel, nodes: Mapping[str, ir.Node], samples: Sequence[Sample]
) -> Iterator[AuditWarning]:
    """It deletes a quantizing pair, and with it any Clip that was folded into the pair's range."""
    pairs = deleted_pairs(Wiring(model.proto.graph))
    restored: dict[str | None, str] = {first.output[0]: second.output[0] for first, second in pairs}
    by_name = ir.convenience.create_value_mapping(editable.graph)
    watched = {
        label: [*present(node.inputs)[:2], by_name[restored[result.name]]]
        for label, node in nodes.items()
        if (result := node.outputs[0]).name in restored and result.dtype and result.dtype.is_integer()
    }
    wanted = list(dict.fromkeys(value for values in watched.values() for value in values))
    for arrays in values_on_samples(editable, model, wanted, samples):
        for label, values in list(watched.items()):
            x, step, y = (arrays[each].astype(np.float32) for each in values)
            if x.size and (np.abs(x - y) > max(np.abs(step).max(), _MOST_CUT_OFF * np.abs(y).max())).any():
                del watched[label]
                detail = "on the samples it saturates, and MIGraphX's GPU compiler removes it"
                yield out_of_range(label, nodes[label], detail, "Put a Max and a Min before it.")


def _moments_from(node: ir.Node) -> list[ir.Value]:
    if node.op_type in _BY_VARIANCE:
        return present(node.inputs)[:1]
    steps = variance_ending_in(node) if node.op_type in MEANS else []
    return [steps[-1].outputs[0], node.outputs[0]] if steps else []


def _cancels(node: ir.Node, limit: int, x: np.ndarray, variance: np.ndarray | None = None) -> bool:
    epsilon = node.attributes.get_float("epsilon", 1e-5)
    if x.dtype.kind in "iu" or not x.size:
        return False
    if variance is not None and np.isinf(variance).any():
        return True  # in one pass, the infinity becomes a NaN
    with np.errstate(all="ignore"):
        if variance is None:
            axis = node.attributes.get_int("axis", -1) if node.op_type == "LayerNormalization" else 2
            count = len(x) * node.attributes.get_int("num_groups", 0) or int(np.prod(x.shape[:axis]))
            rows = x.reshape(count, -1).astype(np.float32)
            x, variance = rows.mean(1), rows.var(1)
        means, variances = (each.astype(float).ravel() for each in (x, variance))
        return means.size == variances.size and bool((means**2 > limit**2 * (variances + epsilon)).any())


def _narrows_for_a_cast(node: ir.Node) -> bool:
    if node.op_type != "Cast":
        return False
    source, result = present(node.inputs)[0].dtype, node.outputs[0].dtype
    if not (source and result and source.is_integer() and result.is_integer()) or result.bitwidth > 16:
        return False
    readers = readers_past(node.outputs[0], RESHAPING)
    return source != result and any(each.op_type in ("Cast", "DequantizeLinear") for each in readers)


def _moved_offset(node: ir.Node, folder: Path) -> np.ndarray | None:
    result = node.outputs[0]
    if len(node.inputs) != 2 or not (result.dtype and result.dtype.is_floating_point()):
        return None
    if not any(each.op_type in _MOVE_OFFSETS for each in readers_past(result, RESHAPING)):
        return None
    terms = present(node.inputs)[1 if node.op_type == "Sub" else 0 :]
    return next((read_array(it, folder) for it in map(constant_of, terms) if it is not None), None)
