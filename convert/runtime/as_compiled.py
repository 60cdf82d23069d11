"""A quantized model as MIGraphX's GPU compiler leaves it, for the CPU to compute node for node."""

from collections import Counter

import onnx
from onnx_ir.passes.common import RemoveUnusedNodesPass

from convert.graph.editable import from_editable, to_editable
from convert.graph.quantization import VIEWS, Wiring, has_quantization
from convert.graph.store import StoredModel
from convert.targets.migraphx.qdq import integer_products, pairs_in, second_reader


def as_compiled(model: StoredModel) -> StoredModel:
    """Only the integer products, and the skip connections beside them, still read quantized values."""
    if not has_quantization(model.proto.graph):
        return model
    model = pruned(model)
    wiring = Wiring(model.proto.graph)
    integer = integer_products(wiring)
    fed = [each for node in integer for each in wiring.dequantizers(node) if each]
    kept = {name for node in integer for name in _way_from_dequantizers(node, wiring)}
    for source, node in pairs_in(wiring):  # in the graph's order, so the source's input is changed already
        for reader in (each for each in wiring.readers[node.output[0]] if each.name not in kept):
            _reroute(reader, node.output[0], source.input[0])
        if node.output[0] in wiring.outputs and not any(node is each for each in fed):
            node.CopyFrom(onnx.helper.make_node("Identity", source.input[:1], node.output, node.name))
    uses = Counter(each.input[0] for each in fed)
    wiring = Wiring((model := pruned(model)).proto.graph)
    places = {node.name: at for at, node in enumerate(wiring.nodes)}
    for node in (each for each in fed if uses[each.input[0]] == 1):
        first = wiring.made_by(node.input[0], "QuantizeLinear")
        if first and (skip := second_reader(first, wiring)) and places[skip.name] > places[first.name]:
            _reroute(skip, first.input[0], node.output[0])
    return pruned(model)


def pruned(model: StoredModel) -> StoredModel:
    """A sorted copy with unique names, and without what no output needs."""
    RemoveUnusedNodesPass()(editable := to_editable(model))
    return from_editable(editable, model.folder)


def _way_from_dequantizers(product: onnx.NodeProto, wiring: Wiring) -> list[str]:
    names = [product.name]
    for name in product.input[:2]:
        while (node := wiring.producers[name]).op_type in VIEWS:
            names.append(node.name)
            name = node.input[0]
    return names


def _reroute(reader: onnx.NodeProto, old: str, new: str) -> None:
    reader.input[:] = [new if name == old else name for name in reader.input]
