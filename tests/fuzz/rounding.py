"""Other forms of a case, which tell a wrong result from one that rounding explains."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from convert.graph.walk import opset_of
from tests.models import run_plainly

# Their CPU kernels round on the scale of the largest result, or of at least this: a gate reaches 1.
_ROUNDED_AS_A_WHOLE = {"GRU": 1, "LSTM": 1, "RNN": 1, "STFT": 0}


def with_wide_sums(model):
    """The reference kernel of ConvTranspose keeps its running sum in FP16. None without such a node."""
    graph, nodes = onnx.shape_inference.infer_shapes(model).graph, []
    halves = {
        each.name for each in graph.value_info if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    }
    for node in graph.node:
        if node.op_type != "ConvTranspose" or node.output[0] not in halves:
            nodes.append(node)
            continue
        result = node.output[0]
        for at, name in enumerate(node.input):
            node.input[at] = f"{result}/{at}"
            nodes.append(helper.make_node("Cast", [name], [node.input[at]], to=onnx.TensorProto.FLOAT))
        node.output[0] = f"{result}/wide"
        nodes += [node, helper.make_node("Cast", node.output, [result], to=onnx.TensorProto.FLOAT16)]
    if len(nodes) == len(graph.node):
        return None
    _replace_nodes(model.graph, nodes)
    return model


def written_out(case):
    """With the standard's formula for each operator whose CPU kernel is too inexact to be a reference."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inferred = onnx.shape_inference.infer_shapes(model).graph
    ports = (*inferred.input, *inferred.value_info, *inferred.output)
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in ports}
    ranks |= {name: array.ndim for name, array in values_of(case).items()}  # none is inferred behind a Loop
    for graph in _graphs(model.graph):
        nodes = []
        for node in graph.node:
            formula = _FORMULAS.get(node.op_type)
            steps = _Steps(node, opset_of(model), ranks.get(node.input[0]) if node.input else None)
            if formula and formula(steps, *node.input):
                steps.nodes[-1].output[0] = node.output[0]
            nodes += steps.nodes or [node]
        _replace_nodes(graph, nodes)
    return model


class _Steps:
    def __init__(self, node, opset, rank):
        self.node, self.opset, self.rank, self.nodes = node, opset, rank, []
        self.attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}

    def __call__(self, op, *inputs, **attributes):
        names = [
            each if isinstance(each, str) else self("Constant", value=numpy_helper.from_array(each))
            for each in inputs
        ]
        name = f"{self.node.output[0]}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        return name

    def mean(self, x, axes):
        return self("ReduceMean", x, axes=axes) if self.opset < 18 else self("ReduceMean", x, np.int64(axes))


def _sigmoid(op, x):
    """The kernel gives 0 from -18 on, which a Log turns into an infinity."""
    return op("Reciprocal", op("Add", op("Exp", op("Neg", x)), np.array(1, np.float32)))


def _instance_norm(op, x, scale, bias):
    """The kernel scales before it subtracts the mean, and so loses digits where the variance is small."""
    if not op.rank:
        return None
    axes, by_channel = list(range(2, op.rank)), np.int64([-1, *[1] * (op.rank - 2)])
    centred = op("Sub", x, op.mean(x, axes))
    epsilon = np.array(op.attributes.get("epsilon", 1e-5), np.float32)
    spread = op("Sqrt", op("Add", op.mean(op("Mul", centred, centred), axes), epsilon))
    scaled = op("Mul", op("Div", centred, spread), op("Reshape", scale, by_channel))
    return op("Add", scaled, op("Reshape", bias, by_channel))


def _mean_variance_norm(op, x):
    """The standard defines it by a difference of two means, which has to get its share of the noise."""
    axes = op.attributes.get("axes", [0, 2, 3])
    mean = op.mean(x, axes)
    spread = op("Sqrt", op("Sub", op.mean(op("Mul", x, x), axes), op("Mul", mean, mean)))
    return op("Div", op("Sub", x, mean), op("Add", spread, np.array(1e-9, np.float32)))


_FORMULAS = {
    "InstanceNormalization": _instance_norm,
    "MeanVarianceNormalization": _mean_variance_norm,
    "Sigmoid": _sigmoid,
}


def with_noise(case, size, seed):
    """The model with each input and each computed float off by up to one rounding."""
    model, random = onnx.ModelProto(), np.random.default_rng(seed)
    model.CopyFrom(case.model)
    values = case.feed | values_of(case)
    shapes = {name: array.shape for name, array in values.items() if array.dtype == np.float32}
    for body in _graphs(onnx.shape_inference.infer_shapes(model).graph):
        floats = (it for it in body.value_info if it.type.tensor_type.elem_type == onnx.TensorProto.FLOAT)
        shapes = {each.name: () for each in floats} | shapes
    renamed = {}

    def disturbed(names, least_scale=None):
        for name in filter(shapes.__contains__, names):
            # The reference kernels cut bits off, so their errors all lean one way.
            noise = size * random.uniform(-1, seed % 2, shapes[name])
            scale = np.abs(values.get(name, 1)).max(initial=least_scale or 0)
            op, noise = ("Mul", 1 + noise) if least_scale is None else ("Add", noise * scale)
            renamed[name] = f"{name}/noisy"
            tensor = numpy_helper.from_array(np.asarray(noise, np.float32))
            yield helper.make_node("Constant", [], [f"{name}/noise"], value=tensor)
            source = name
            if len(shapes[name]) > 2 and all(shapes[name]):  # onnx can infer too few axes for a ConvTranspose
                source = f"{name}/whole"
                sizes = numpy_helper.from_array(np.int64(shapes[name]))
                yield helper.make_node("Constant", [], [f"{name}/shape"], value=sizes)
                yield helper.make_node("Reshape", [name, f"{name}/shape"], [source])
            yield helper.make_node(op, [source, f"{name}/noise"], [renamed[name]])

    def disturb(graph, nodes):
        for node in graph.node:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    disturb(attribute.g, [])
            results = node.output if node.op_type != "Constant" else ()
            nodes += [node, *disturbed(results, _ROUNDED_AS_A_WHOLE.get(node.op_type))]
        _replace_nodes(graph, nodes)

    disturb(model.graph, list(disturbed(case.feed)))
    return model


def _graphs(graph):
    """The innermost first."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)
    yield graph


def _replace_nodes(graph, nodes):
    del graph.node[:]
    graph.node.extend(nodes)


def values_of(case):
    """Every tensor that the top-level graph computes, by name."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    names = [name for node in model.graph.node for name in node.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return dict(zip(names, run_plainly(model, case.feed), strict=True))
