"""Which products of a quantized file MIGraphX computes in integers, and which pairs it deletes."""

from collections.abc import Sequence

import onnx

from convert.graph.quantization import INTEGER_PRODUCTS, Wiring, has_quantization
from convert.placement.explain import label
from convert.results.placement import AuditWarning, NodePlacement, Quantization
from convert.targets.migraphx import qdq
from convert.targets.reasons import Hazard

_AGAIN = "Quantize the FP32 model with: convert optimize --precision int8 --samples PATH"
_MENDED = f"convert optimize rewrites it. Otherwise: {_AGAIN}"
_DELETED = "MIGraphX deletes this pair, so the GPU does not round where the CPU does"


def quantization_of(
    graph: onnx.GraphProto, placed: Sequence[NodePlacement], *, rewritten: bool = False
) -> tuple[Quantization | None, list[AuditWarning]]:
    """Of the nodes on MIGraphX. A model that is `rewritten` is not offered that again."""
    if not has_quantization(graph):
        return None, []
    wiring = Wiring(graph)
    on_gpu = {id(node) for node, it in zip(wiring.nodes, placed, strict=True) if it.placement == "migraphx"}
    products = qdq.quantized_products(wiring)
    used = {id(each) for node, _ in products for each in wiring.dequantizers(node)}
    products += [
        (node, qdq.why_operator_is_float(node, wiring))
        for node in wiring.nodes
        if node.op_type in INTEGER_PRODUCTS
    ]
    products = [(node, why) for node, why in products if id(node) in on_gpu]
    fused = {id(each) for node, why in products if not why for each in wiring.dequantizers(node)}
    unfused = on_gpu - fused
    deleted = [node for _, node in qdq.pairs_in(wiring) if id(node) in unfused]
    warnings = [
        _warning(
            node,
            f"it runs in float, because {why}",
            _MENDED if why in qdq.MENDABLE and not rewritten else _AGAIN,
        )
        for node, why in products
        if why
    ]
    warnings += [_warning(node, _DELETED, _AGAIN) for node in deleted if id(node) not in used]
    integer, in_float = (
        tuple(label(node) for node, why in products if bool(why) == is_float) for is_float in (False, True)
    )
    return Quantization(integer, in_float, tuple(map(label, deleted))), warnings


def _warning(node: onnx.NodeProto, detail: str, fix: str) -> AuditWarning:
    code = Hazard.QUANTIZATION_DROPPED.value
    return AuditWarning(code, label(node), f"{node.op_type}: {detail}", fix, False, node.op_type)
