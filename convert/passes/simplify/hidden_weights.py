"""Large weights that no simplification can change, hidden from onnxsim as inputs.

It would load, copy and save each of them several times, which for a large model is most of its time.
"""

from collections import Counter, defaultdict

import onnx

from convert.graph.store import StoredModel, external_bytes, is_external
from convert.graph.walk import all_graphs, fed_inputs

# The position of the weights in the operators that only read them.
_READERS = {"Conv": 1, "ConvTranspose": 1, "Gather": 0, "Gemm": 1, "MatMul": 1}
# With a constant, these are folded into the weights of a neighbouring layer.
_FOLDED_IN = ("BatchNormalization", "Div", "Mul")
_SEEN_THROUGH = ("Cast", "Dropout", "Identity")
_TELLING_BYTES = 256


def hide(model: StoredModel) -> tuple[StoredModel, list[onnx.TensorProto]]:
    """Also returns the weights to `restore`."""
    settled, lean = _settled(model), model.copy()
    graph = lean.proto.graph
    hidden = [tensor for tensor in model.proto.graph.initializer if tensor.name in settled]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in settled:
            del graph.initializer[index]
    graph.input.extend(
        onnx.helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in hidden
    )
    return lean, hidden


def restore(model: StoredModel, hidden: list[onnx.TensorProto]) -> None:
    graph, names = model.proto.graph, {tensor.name for tensor in hidden}
    for index in reversed(range(len(graph.input))):
        if graph.input[index].name in names:
            del graph.input[index]
    read = {name for inner in all_graphs(graph) for node in inner.node for name in node.input}
    graph.initializer.extend(tensor for tensor in hidden if tensor.name in read)


def _settled(model: StoredModel) -> set[str]:
    graph = model.proto.graph
    if sum(1 for _ in all_graphs(graph)) > 1:
        return set()  # a subgraph reads what it likes
    varying = {value.name for value in fed_inputs(graph)}
    readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
    producers = {name: node for node in graph.node for name in node.output}
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
        if node.op_type not in ("Shape", "Size") and not varying.isdisjoint(node.input):
            varying.update(node.output)

    def may_be_folded_in(node: onnx.NodeProto) -> bool:
        return node.op_type in _SEEN_THROUGH or (
            node.op_type in _FOLDED_IN and not varying.issuperset(node.input)
        )

    def may_become_gemm(node: onnx.NodeProto) -> bool:
        """Which rounds once in FP16, not twice. onnxsim needs the weights to be constant for it."""
        return node.op_type == "MatMul" and any(each.op_type == "Add" for each in readers[node.output[0]])

    def only_reads(node: onnx.NodeProto, name: str) -> bool:
        is_weight = node.op_type in _READERS and list(node.input).index(name) == _READERS[node.op_type]
        neighbours = [*readers[node.output[0]], *filter(None, [producers.get(node.input[0])])]
        may_change = may_become_gemm(node) or any(map(may_be_folded_in, neighbours))
        return is_weight and node.output[0] in varying and not may_change

    # Equal weights are stored once, for which onnxsim has to see them.
    marks = {
        tensor.name: (tuple(tensor.dims), external_bytes(tensor, model.folder)[:_TELLING_BYTES].tobytes())
        for tensor in graph.initializer
        if is_external(tensor)
    }
    counts, ports = Counter(marks.values()), {value.name for value in (*graph.input, *graph.output)}
    return {
        name
        for name, mark in marks.items()
        if counts[mark] == 1 and name not in ports and all(only_reads(node, name) for node in readers[name])
    }
