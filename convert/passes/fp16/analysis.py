"""What the rules may ask about a model: its float nodes, their constants and their measured ranges."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir

from convert.graph.editable import (
    constant_of,
    is_tensor_of,
    present,
    read_array,
    schema_of,
    subgraphs_of,
    to_editable,
)
from convert.graph.store import StoredModel
from convert.graph.walk import STANDARD_DOMAINS
from convert.precision import FP16, Precision

# Where FP16 saves time and memory. No rule reaches across one of these.
HEAVY = frozenset(
    {"Attention", "Conv", "ConvTranspose", "DeformConv", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"}
)
_LARGE_TABLE = 1 << 20


class Analysis:
    def __init__(self, model: StoredModel, peaks: Mapping[str, float], half: Precision = FP16) -> None:
        """`model` must be typed, and `peaks` measured on it."""
        self.folder, self.half = model.folder, half
        self.dtype = ir.DataType[half.element_type]
        limits = ml_dtypes.finfo(self.dtype.numpy())
        self.largest, self.smallest_normal = float(limits.max), float(limits.smallest_normal)
        self.exact_integers = 2 ** (limits.nmant + 1)
        self.model = to_editable(model)
        self.opset = next(
            (self.model.opset_imports[d] for d in STANDARD_DOMAINS if d in self.model.opset_imports), 0
        )
        self.nodes = [node for node in self.model.graph.all_nodes() if is_float_node(node)]
        for node in self.model.graph.all_nodes():
            for graph in subgraphs_of(node):
                graph.meta["owner"] = node
        self._peaks = peaks
        self._ranges: dict[ir.Value, tuple[float, float]] = {}

    def constant(self, value: ir.Value | None) -> np.ndarray | None:
        """The values of a float32 constant."""
        tensor = constant_of(value) if value is not None and is_float(value) else None
        return None if tensor is None else read_array(tensor, self.folder)

    def constant_range(self, value: ir.Value) -> tuple[float, float] | None:
        if value not in self._ranges and (array := self.constant(value)) is not None:
            self._ranges[value] = (
                float(np.fmin.reduce(array, None, initial=0)),
                float(np.fmax.reduce(array, None, initial=0)),
            )
        return self._ranges.get(value)

    def peak(self, value: ir.Value) -> float | None:
        """The largest magnitude; None for a tensor that no sample reached."""
        if bounds := self.constant_range(value):
            return max(-bounds[0], bounds[1])
        return self._peaks.get(value.name or "")

    def schema(self, node: ir.Node) -> onnx.defs.OpSchema | None:
        return schema_of(node.op_type, self.opset) if node.domain in STANDARD_DOMAINS else None


def allows(half: ir.DataType, schema: onnx.defs.OpSchema, index: int, *, output: bool = False) -> bool:
    formals = schema.outputs if output else schema.inputs
    return f"tensor({half.name.lower()})" in formals[min(index, len(formals) - 1)].types


def is_float(value: ir.Value) -> bool:
    return is_tensor_of(value, ir.DataType.FLOAT)


def floats(values: Iterable[ir.Value | None]) -> list[ir.Value]:
    return [value for value in present(values) if is_float(value)]


def takes_any_type(node: ir.Node, index: int) -> bool:
    """An input that the node reads as well in either precision, so it needs no Cast."""
    return index == 0 and node.op_type in ("Cast", "Shape", "Size") and node.domain in STANDARD_DOMAINS


def is_float_node(node: ir.Node) -> bool:
    """Whether the node has a precision to choose. A Constant takes that of its readers."""
    if node.op_type == "Constant" and "sparse_value" not in node.attributes:
        return False
    ports = [value for index, value in enumerate(node.inputs) if not takes_any_type(node, index)]
    return any(
        value.type is None or value.dtype == ir.DataType.FLOAT for value in present([*ports, *node.outputs])
    )


def weight_bytes(*nodes: ir.Node) -> int:
    """A weight that several of them read counts once."""
    tensors = map(constant_of, {value for node in nodes for value in floats(node.inputs)})
    return sum(4 * math.prod(tensor.shape.numpy()) for tensor in tensors if tensor is not None)


def is_heavy(node: ir.Node) -> bool:
    return node.op_type in HEAVY or weight_bytes(node) >= _LARGE_TABLE


def producers(value: ir.Value) -> list[ir.Node]:
    """The nodes that compute a value, looking through the borders of If, Loop and Scan."""
    node = value.producer()
    if node is None and value.is_graph_input() and isinstance(value.graph, ir.Graph):
        node = value.graph.meta.get("owner")
    if node is None:
        return []
    inner = (output.producer() for graph in subgraphs_of(node) for output in graph.outputs)
    return [node, *(producer for producer in inner if producer is not None)]


def upstream(values: Iterable[ir.Value], through: Callable[[ir.Node], bool]) -> Iterator[ir.Node]:
    """The nodes behind float values, as far back as `through` holds."""
    pending, seen = list(values), set()
    while pending:
        value = pending.pop()
        for node in producers(value) if value.dtype == ir.DataType.FLOAT else ():
            if node not in seen and through(node):
                seen.add(node)
                pending += present(node.inputs)
                yield node


def light_feeders(values: Iterable[ir.Value]) -> Iterator[ir.Node]:
    """The nodes behind float values, back to the heavy ones, which would cost too much in FP32."""
    return upstream(values, lambda node: not is_heavy(node))


def downstream(value: ir.Value, through: Callable[[ir.Node], bool]) -> Iterator[ir.Node]:
    """The readers of a value and, for each one for which `through` holds, its readers too."""
    pending, seen = [value], set()
    while pending:
        for node in pending.pop().consumers():
            if node not in seen:
                seen.add(node)
                pending += floats(node.outputs) if through(node) else []
                yield node
