"""Quantizes every layer once. Any choice of them then makes a model, at no further cost."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto, helper

from convert.graph.editable import Names, read_array, to_editable, write_array
from convert.graph.store import StoredModel, new_file
from convert.graph.walk import opset_of
from convert.passes.int8.calibration import Range
from convert.passes.int8.layers import Layer
from convert.runtime.as_compiled import as_compiled
from convert.runtime.quantizer import quantized

# Of a matrix's input: the share of its columns' differences in size that is moved into the weights.
_SMOOTHING = 0.5
_LEAST_PEAK = 1e-3  # of the largest; a column that the samples leave empty may not be so for other inputs


@dataclass(frozen=True)
class Choices:
    model: StoredModel  # the float one, with quantized operands for each layer beside it
    operands: Mapping[str, Sequence[str]]

    def with_int8(self, layers: Collection[Layer]) -> StoredModel:
        """The CPU computes for it what the GPU will."""
        model, names = self.model.copy(), {layer.name for layer in layers}
        for node in (each for each in model.proto.graph.node if each.name in names):
            node.input[:2] = self.operands[node.name]
        return as_compiled(model)


def choices_of(model: StoredModel, layers: Sequence[Layer], ranges: Mapping[str, Range]) -> Choices:
    readers: dict[tuple[str, bool], list[Layer]] = defaultdict(list)
    for layer in layers:
        readers[layer.activation, layer.summed_axis is None].append(layer)
    with new_file(model.folder, ".data") as file:
        alone = _LayersAlone(model, file)
        for (activation, _), members in readers.items():
            alone.add(members, ranges[activation])
    done = quantized(alone.model(), alone.feed).proto.graph
    whole, operands = model.copy(), {}
    for node in done.node:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            operands[node.name] = list(node.input)
            continue
        node.input[0] = alone.sources.get(node.input[0], node.input[0])
        if node.op_type == "QuantizeLinear" and opset_of(model.proto) >= 21:  # MIGraphX refuses the default
            node.attribute.append(helper.make_attribute("output_dtype", TensorProto.INT8))
        whole.proto.graph.node.append(node)
    whole.proto.graph.node.extend(alone.smoothing)
    whole.proto.graph.initializer.extend([*done.initializer, *alone.factors])
    return Choices(whole, operands)


class _LayersAlone:
    """A graph of the layers without what lies between them, and a feed that has their chosen ranges."""

    def __init__(self, model: StoredModel, file: BinaryIO) -> None:
        self._source, self._file, self._graph = model, file, onnx.GraphProto(name="layers")
        self._nodes = {node.name: node for node in model.proto.graph.node}
        self._editable = to_editable(model)
        self._names = Names(self._editable)
        self.feed: dict[str, np.ndarray] = {}
        self.sources: dict[str, str] = {}  # for each input, the model's tensor that it stands for
        self.smoothing: list[onnx.NodeProto] = []
        self.factors: list[TensorProto] = []

    def model(self) -> StoredModel:
        own = self._source.proto
        proto = helper.make_model(self._graph, ir_version=own.ir_version, opset_imports=own.opset_import)
        return self._source.with_proto(proto)

    def add(self, layers: Sequence[Layer], seen: Range) -> None:
        """They all read one activation."""
        source, weights = layers[0].activation, [self._weights(layer) for layer in layers]
        if layers[0].summed_axis is None:
            limit = seen.best_limit
        else:
            rows = [each.T if it.summed_axis else each for it, each in zip(layers, weights, strict=True)]
            factors = _smoothing_factors(seen.peaks, np.max([np.abs(each).max(1) for each in rows], 0))
            weights = [
                each * (factors if it.summed_axis else factors[:, None])
                for it, each in zip(layers, weights, strict=True)
            ]
            source, limit = self._divided(source, factors), float((seen.peaks / factors).max())
        port = self._names.fresh(f"{source}_int8")
        self.sources[port], self.feed[port] = source, np.full(seen.shape, limit, np.float32)
        self._graph.input.append(helper.make_tensor_value_info(port, TensorProto.FLOAT, seen.shape))
        for layer, array in zip(layers, weights, strict=True):
            node, own = self._graph.node.add(), self._names.fresh(f"{layer.weights}_int8")
            node.CopyFrom(self._nodes[layer.name])
            node.input[:] = port, own
            self._graph.initializer.append(ir.serde.serialize_tensor(write_array(array, own, self._file)))
            self._graph.output.append(helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None))

    def _weights(self, layer: Layer) -> np.ndarray:
        tensor = self._editable.graph.initializers[layer.weights].const_value
        assert tensor is not None
        return read_array(tensor, self._source.folder)

    def _divided(self, source: str, factors: np.ndarray) -> str:
        constant, result, name = (
            self._names.fresh(f"{source}_{it}") for it in ("factors", "smoothed", "Mul")
        )
        self.factors.append(onnx.numpy_helper.from_array(1 / factors, constant))
        self.smoothing.append(helper.make_node("Mul", [source, constant], [result], name))
        return result


def _smoothing_factors(activations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As in SmoothQuant: a transformer has a few columns so large that one scale would lose the others."""
    left, right = (np.maximum(it, _LEAST_PEAK * it.max() or 1) for it in (activations, weights))
    return (left**_SMOOTHING / right ** (1 - _SMOOTHING)).astype(np.float32)
