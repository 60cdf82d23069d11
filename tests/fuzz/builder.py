"""Grows a graph one node at a time. Each node is run at once, so an operator sees its input's values."""

import contextlib
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.models import run_plainly


class UnfitError(Exception):
    """This operator, or these attributes, do not suit the tensor."""


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    value: np.ndarray

    @property
    def shape(self):
        return self.value.shape

    @property
    def rank(self):
        return self.value.ndim


def port(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def require(condition):
    if not condition:
        raise UnfitError


def first_fit(seed, grow):
    """Draws until `grow` makes a case of a fresh Builder."""
    random = np.random.default_rng(seed)
    while True:
        with contextlib.suppress(UnfitError):
            return grow(Builder(random, 17))


class Builder:
    def __init__(self, random, opset):
        self.random, self.opset = random, opset
        self.nodes, self.constants, self.feed, self.count = [], [], {}, 0

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def several(self, count, low, high):
        return [self.between(low, high) for _ in range(count)]

    def chance(self, share):
        return self.random.random() < share

    def axis(self, x):
        require(x.rank)
        return self.between(-x.rank, x.rank - 1)

    def axes(self, x):
        require(x.rank)
        chosen = self.random.permutation(x.rank)[: self.between(1, x.rank)]
        return [int(axis) - x.rank * self.chance(0.3) for axis in chosen]

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.random.standard_normal(shape) * scale, np.float32)

    def input(self, array):
        self.feed[name := self.name("x")] = np.asarray(array)
        return Tensor(name, self.feed[name])

    def constant(self, values):
        """Python's floats become float32."""
        array = np.asarray(values)
        if array.dtype == np.float64 and not isinstance(values, np.ndarray | np.generic):
            array = array.astype(np.float32)
        self.constants.append(numpy_helper.from_array(array, name := self.name("c")))
        return Tensor(name, array)

    def name(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def op(self, op_type, *inputs, outputs=1, **attributes):
        """Inputs that are no Tensor become constants. None leaves out an input or an attribute."""
        tensors = [each if isinstance(each, Tensor | None) else self.constant(each) for each in inputs]
        names = [self.name("t") for _ in range(outputs)]
        stated = {key: value for key, value in attributes.items() if value is not None}
        node = helper.make_node(op_type, [each.name if each else "" for each in tensors], names, **stated)
        node.name = self.name(op_type)
        fed = {each.name: each.value for each in tensors if each}
        ports = [port(name, value) for name, value in fed.items()]
        alone = helper.make_graph([node], "g", ports, [onnx.ValueInfoProto(name=name) for name in names])
        try:
            values = run_plainly(self.wrapped(alone), fed)
        except Exception as error:
            raise UnfitError from error
        require(all(0 < value.size <= 20_000 and not np.isnan(value).any() for value in values))
        self.nodes.append(node)
        results = [Tensor(*pair) for pair in zip(names, values, strict=True)]
        return results if outputs > 1 else results[0]

    def with_axes(self, op_type, x, axes, first_opset, **attributes):
        """For the operators whose axes became an input."""
        if self.opset < first_opset:
            return self.op(op_type, x, axes=axes, **attributes)
        return self.op(op_type, x, *([] if axes is None else [axes]), **attributes)

    def cast(self, x, dtype):
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def subgraph(self, inputs, build):
        """`build` gets a Tensor for each of the arrays `inputs`, and returns the outputs."""
        outer, self.nodes = self.nodes, []
        try:
            ports = [Tensor(self.name("p"), np.asarray(array)) for array in inputs]
            results = [self.op("Identity", each) for each in build(*ports)]
            sides = ([port(each.name, each.value) for each in side] for side in (ports, results))
            return helper.make_graph(self.nodes, self.name("body"), *sides), results
        finally:
            self.nodes = outer

    def unrun(self, op_type, inputs, like, **attributes):
        """A node with subgraphs, whose output is taken to be much like the array `like`."""
        result = Tensor(self.name("t"), like)
        names = [each.name if each else "" for each in inputs]
        self.nodes.append(helper.make_node(op_type, names, [result.name], self.name(op_type), **attributes))
        return result

    def model(self, outputs):
        ports = [port(name, array) for name, array in self.feed.items()]
        results = [port(each.name, each.value) for each in outputs]
        return self.wrapped(helper.make_graph(self.nodes, "g", ports, results, self.constants))

    def wrapped(self, graph):
        imports = [helper.make_opsetid("", self.opset)]
        if any(node.domain for node in graph.node):
            imports.append(helper.make_opsetid("com.microsoft", 1))
        return helper.make_model(graph, opset_imports=imports, ir_version=8 if self.opset < 19 else 10)
