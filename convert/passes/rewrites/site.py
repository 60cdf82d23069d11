"""One node as a rule sees it, and the nodes that the rule builds in its place."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from convert.graph.editable import Names, constant_of, present, schema_of, subgraphs_of
from convert.graph.walk import STANDARD_DOMAINS
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.known import fixed_shape, known_value

# In the name of a node that computes coordinates, so that FP16 spares it even in a later run.
COORDINATES_MARK = "/coordinates/"
_COUNTING = (ir.DataType.BOOL, ir.DataType.INT32, ir.DataType.INT64)
_MOST_FOLDED = 16


class Site:
    """Nothing changes in the graph until `commit`."""

    def __init__(self, node: ir.Node, opset: int, names: Names, folder: Path) -> None:
        self.node = node
        self.opset = opset
        self.names = names
        self.folder = folder
        self.nodes: list[ir.Node] = []
        self.constants: list[ir.Value] = []
        self._prefix = f"{node.name}/"
        self._copied_weights: dict[ir.Value, Expr] = {}

    @property
    def schema(self) -> onnx.defs.OpSchema:
        return _schema(self.node.op_type, self.opset)

    def __getitem__(self, index: int) -> Expr:
        value = self.node.inputs[index]
        assert value is not None
        return Expr(self, value)

    def has_input(self, index: int) -> bool:
        """Exporters also leave an input out by giving an empty tensor."""
        values = present(self.node.inputs[index : index + 1])
        return bool(values) and values[0].shape != ir.Shape([0])

    def attribute(self, name: str, default: Any = None) -> Any:
        if name in self.node.attributes:
            return self.node.attributes[name].value
        formal = self.schema.attributes.get(name) if self.node.domain in STANDARD_DOMAINS else None
        if formal is None or not formal.default_value.name:
            return default
        return ir.serde.deserialize_attribute(formal.default_value).value

    def known(self, tensor: Expr) -> np.ndarray | None:
        return known_value(tensor.value, self.opset, self.folder)

    def required(self, tensor: Expr, what: str) -> np.ndarray:
        if (array := self.known(tensor)) is None:
            raise NotRewritableError(f"its {what} depends on the data")
        return array

    @contextmanager
    def coordinates(self) -> Iterator[None]:
        """The nodes that are built inside must stay in FP32."""
        outer, self._prefix = self._prefix, f"{self.node.name}{COORDINATES_MARK}"
        yield
        self._prefix = outer

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Expr:
        tensor = ir.Tensor(np.array(values, dtype, order="C"))
        tensor.name = self.names.fresh(f"{self.node.name}/constant")
        return self._added(tensor)

    def _added(self, tensor: ir.TensorProtocol) -> Expr:
        value = ir.Value(
            name=tensor.name,
            type=ir.TensorType(tensor.dtype),
            shape=ir.Shape(tensor.shape.numpy()),
            const_value=tensor,
        )
        self.constants.append(value)
        return Expr(self, value)

    def integers(self, values: Sequence[int]) -> Expr:
        return self.constant(values, np.int64)

    def op(self, op_type: str, *inputs: Expr | None, **attributes: Any) -> Expr:
        return self.outputs_of(op_type, inputs, attributes, 1)[0]

    def again(self, inputs: Sequence[Expr | None], **changes: Any) -> list[Expr]:
        """The node's own operator on other inputs. A change to None removes that attribute."""
        attributes = {
            name: each for name, each in {**self.node.attributes, **changes}.items() if each is not None
        }
        return self.outputs_of(self.node.op_type, inputs, attributes, len(self.node.outputs))

    def outputs_of(
        self, op_type: str, inputs: Sequence[Expr | None], attributes: Any, count: int
    ) -> list[Expr]:
        name = self.names.fresh(self._prefix + op_type)
        outputs = [ir.Value(name=self.names.fresh(f"{name}_output")) for _ in range(count)]
        node = ir.node(
            op_type, [each.value if each else None for each in inputs], attributes, outputs=outputs, name=name
        )
        self.nodes.append(node)
        self._infer(node)
        return [Expr(self, value) for value in outputs]

    def copy(
        self, graph: ir.Graph, inputs: Mapping[ir.Value, ir.Value], *, guarded: bool = False
    ) -> list[Expr]:
        """Build a graph's nodes anew, on these values in place of its inputs.

        `guarded` is for a branch that now runs when it is not taken: its indices are clamped.
        """
        for value in graph.initializers.values():
            if value not in self._copied_weights:
                self._copied_weights[value] = self._stored(value.const_value)
        built = {port: Expr(self, value) for port, value in inputs.items()} | self._copied_weights
        for node in graph:
            if subgraphs_of(node):
                raise NotRewritableError("its body holds control flow")
            if node.domain not in STANDARD_DOMAINS:
                raise NotRewritableError("its body holds an operator outside the standard")
            if (tensor := constant_of(node.outputs[0])) is not None:
                built[node.outputs[0]] = self._copied_weights.setdefault(
                    node.outputs[0], self._stored(tensor)
                )
                continue
            sources = [built.get(value, Expr(self, value)) if value else None for value in node.inputs]
            if guarded and node.op_type in ("Gather", "GatherElements"):
                sources[1] = self._within(sources[0], sources[1], node.attributes.get_int("axis", 0))
            results = self.outputs_of(node.op_type, sources, node.attributes, len(node.outputs))
            built |= zip(node.outputs, map(self._folded, results), strict=True)
        return [built.get(value, Expr(self, value)) for value in graph.outputs]

    def _stored(self, tensor: ir.TensorProtocol | None) -> Expr:
        """A large weight stays in its file."""
        assert tensor is not None
        if not isinstance(tensor, ir.ExternalTensor):
            return self.constant(array := tensor.numpy(), array.dtype)
        name = self.names.fresh(f"{self.node.name}/constant")
        place = tensor.location, tensor.offset, tensor.length
        return self._added(ir.ExternalTensor(*place, tensor.dtype, shape=tensor.shape, name=name))

    def _within(self, data: Any, indices: Any, axis: int) -> Expr:
        size = data.shape[axis]
        return indices if self.known(indices) is not None else indices.clamp_index(-size, size - 1)

    def _folded(self, result: Expr) -> Expr:
        """Counters and sizes become constants, since later shapes and conditions follow from them."""
        shape = fixed_shape(result.value)
        is_count = result.value.dtype in _COUNTING and shape is not None and math.prod(shape) <= _MOST_FOLDED
        array = self.known(result) if is_count and isinstance(result.value.type, ir.TensorType) else None
        return result if array is None else self.constant(array, result.dtype)

    def adopt(self, subgraph: ir.Graph) -> list[Expr]:
        """Move a subgraph's nodes here as they are. It is left empty, so `commit` must follow."""
        results, nodes = [Expr(self, value) for value in subgraph.outputs], list(subgraph)
        subgraph.outputs.clear()
        subgraph.remove(nodes)
        self.constants += [subgraph.initializers.pop(name) for name in list(subgraph.initializers)]
        assert self.node.graph is not None
        self.node.graph.insert_before(self.node, nodes)
        return results

    def commit(self, results: Sequence[Expr | None]) -> None:
        """Each result takes the name and the readers of the output that it replaces."""
        graph = self.node.graph
        assert isinstance(graph, ir.Graph)
        pairs = [(old, new) for old, new in zip(self.node.outputs, results, strict=False) if new]
        unclaimed = {value for node in self.nodes for value in node.outputs}
        for old, new in pairs:
            value = new.value if new.value in unclaimed else new.apply("Identity").value
            unclaimed.discard(value)
            if old.is_graph_output() and (value.shape is None or not value.shape.is_static()):
                value.shape = old.shape
            value.type = value.type or old.type
            name, old.name = old.name, self.names.fresh("replaced")
            value.name = name
            ir.convenience.replace_all_uses_with(old, value, replace_graph_outputs=True)
        for constant in self.constants:
            graph.register_initializer(constant)
        graph.insert_before(self.node, self.nodes)
        _detach(inner for subgraph in subgraphs_of(self.node) for inner in subgraph.all_nodes())
        graph.remove(self.node, safe=True)

    def discard(self) -> None:
        _detach(self.nodes)

    def _infer(self, node: ir.Node) -> None:
        inputs = present(node.inputs)
        if any(value.type is None for value in inputs):
            raise NotRewritableError("the type of one of its tensors is unknown")
        if node.op_type == self.node.op_type == "GroupNormalization":  # onnx refuses its form of opset 18
            node.outputs[0].type, node.outputs[0].shape = inputs[0].type, inputs[0].shape
            return
        try:
            types = onnx.shape_inference.infer_node_outputs(
                _schema(node.op_type, self.opset),
                ir.serde.serialize_node(node),
                {value.name or "": ir.serde.serialize_value(value).type for value in inputs},
                {
                    value.name or "": ir.serde.serialize_tensor(tensor)
                    for value in inputs
                    if (tensor := constant_of(value)) is not None and tensor.size <= _MOST_FOLDED
                },
                opset_imports=[onnx.helper.make_opsetid("", self.opset)],
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise NotRewritableError(
                f"{node.op_type} cannot take its tensors at opset {self.opset}"
            ) from error
        for value in node.outputs:
            if value.name in types:
                value.type = ir.serde.deserialize_type_proto_for_type(types[value.name])
                value.shape = ir.serde.deserialize_type_proto_for_shape(types[value.name])


def _detach(nodes: Iterable[ir.Node]) -> None:
    for node in nodes:
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)


def _schema(op_type: str, opset: int) -> onnx.defs.OpSchema:
    if (schema := schema_of(op_type, opset)) is None:
        raise NotRewritableError(f"opset {opset} lacks {op_type}; --opset 17 has it")
    return schema
