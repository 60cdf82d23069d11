"""Whether the samples bring an infinity, a zero or a tiny row to a node at which MIGraphX then goes wrong."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from convert.data.samples import Sample
from convert.graph.editable import present
from convert.graph.store import StoredModel
from convert.parity.inner_values import values_on_samples
from convert.parity.zeros import divisor_of, sign_matters, sources_of_zeros
from convert.passes.fp16.range_rules import divides_by_a_norm
from convert.results.placement import AuditWarning
from convert.targets.reasons import Hazard

LOSES_INFINITIES = ("Cast", "DynamicQuantizeLinear", "GRU", "LSTM", "Resize", "RNN")
_SQUARES_HELD_IN_FP16 = (6e-6, float(np.finfo(np.float16).max))  # below that, a sum is off by a hundredth


def has_infinity(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and bool(np.isinf(array).any())


def infinities(
    editable: ir.Model, model: StoredModel, nodes: Mapping[str, ir.Node], samples: Sequence[Sample]
) -> Iterator[AuditWarning]:
    watched = {label: value for label, node in nodes.items() if (value := _must_be_finite(node))}
    measured = values_on_samples(editable, model, list(dict.fromkeys(watched.values())), samples)
    infinite = {value for arrays in measured for value, array in arrays.items() if has_infinity(array)}
    for label in (label for label, value in watched.items() if value in infinite):
        detail = (
            "on the samples it gives infinities, where MIGraphX's reference kernel gives the largest float32"
            if nodes[label].op_type == "Cast"
            else "on the samples its input holds infinities, of which MIGraphX makes NaN"
        )
        yield out_of_range(
            label, nodes[label], detail, "Clip that input to finite values in the source model."
        )


def signed_zeros(
    editable: ir.Model, model: StoredModel, nodes: Mapping[str, ir.Node], samples: Sequence[Sample]
) -> Iterator[AuditWarning]:
    """The runtime drops the sum in x + 0. The GPU compiler also makes 0 of x * 0, and -x of 0 - x."""
    watched = {
        label: (divisor, sources)
        for label, node in nodes.items()
        if (divisor := divisor_of(node, model.folder))
        and (sources := list(sources_of_zeros(divisor, model.folder)))
    }
    wanted = list(dict.fromkeys(it for divisor, sources in watched.values() for it in (divisor, *sources)))
    for sample, arrays in zip(samples, values_on_samples(editable, model, wanted, samples), strict=False):
        for label, (divisor, sources) in list(watched.items()):
            has_zeros = not arrays[divisor].all() and not all(arrays[each].all() for each in sources)
            if has_zeros and sign_matters(model, (node := nodes[label]).outputs[0].name or "", sample):
                del watched[label]
                detail = (
                    "on the samples it divides by zero, and the outputs depend on the sign of that zero, "
                    "which the target does not keep"
                )
                fix = "Keep the divisor away from zero in the source model, as by adding an epsilon."
                yield out_of_range(label, node, detail, fix)


def lost_norms(
    editable: ir.Model, model: StoredModel, nodes: Mapping[str, ir.Node], samples: Sequence[Sample]
) -> Iterator[AuditWarning]:
    """MIGraphX sums the squares for a norm in its input's type, which the emulation does not."""
    watched = {
        label: present(node.inputs)[0] if node.op_type == "LpNormalization" else node.outputs[0]
        for label, node in nodes.items()
        if divides_by_a_norm(node) and node.outputs[0].dtype == ir.DataType.FLOAT16
    }
    least, most = _SQUARES_HELD_IN_FP16
    for arrays in values_on_samples(editable, model, list(dict.fromkeys(watched.values())), samples):
        for label, value in list(watched.items()):
            sums = np.square(arrays[value], dtype=float)
            if nodes[label].op_type == "LpNormalization":
                sums = sums.sum(nodes[label].attributes.get_int("axis", -1))
            if ((sums > 0) & ((sums < least) | (sums > most))).any():
                del watched[label]
                detail = "on the samples FP16 cannot hold the sum of a row's squares"
                yield out_of_range(label, nodes[label], detail, "Keep it in FP32, as --fp16 does by default.")


def _must_be_finite(node: ir.Node) -> ir.Value | None:
    """MIGraphX interpolates by differences. The CPU's recurrent kernels clamp a NaN away, so parity holds."""
    if node.op_type not in LOSES_INFINITIES:
        return None
    source, result = present(node.inputs)[0], node.outputs[0]
    if node.op_type == "Cast":
        return result if (source.dtype, result.dtype) == (ir.DataType.DOUBLE, ir.DataType.FLOAT) else None
    return source if node.op_type != "Resize" or node.attributes.get_string("mode") == "linear" else None


def out_of_range(label: str, node: ir.Node, detail: str, fix: str) -> AuditWarning:
    code, op = Hazard.VALUE_OUT_OF_RANGE.value, node.op_type
    return AuditWarning(code, label, f"{op}: {detail}", fix, True, op)
