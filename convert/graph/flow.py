"""A light data-flow graph that can be edited as ONNX Runtime edits its own. It holds no weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from convert.graph.element_types import Shape, element_count


@dataclass(frozen=True, eq=False)
class Operator:
    """The version of an operator that a model's opset selects."""

    version: int
    # The type constraint of each formal input and output; the last one covers any further ones.
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    fixed_types: Mapping[str, str] = field(default_factory=dict)  # constraints that allow one type
    defaults: Mapping[str, Any] = field(default_factory=dict)
    schema: onnx.defs.OpSchema | None = None  # None for the runtime's own operators


@dataclass(eq=False, slots=True, repr=False)
class Value:
    name: str
    graph: Graph
    type: str | None = None
    shape: Shape | None = None
    container: onnx.TypeProto | None = None  # the whole type of a sequence, map or optional
    producer: Node | None = None
    uses: dict[Node, list[int]] = field(default_factory=dict)  # each reader, in subgraphs too, and where
    stored: bool = False  # an initializer
    constant: bool = False  # an initializer that no caller can override
    external: bool = False  # an initializer whose data is in another file
    data: np.ndarray | None = None  # known for small initializers only
    read: Callable[[], np.ndarray | None] | None = None  # fetches a larger one from its file
    is_input: bool = False
    is_output: bool = False

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def dims(self) -> tuple[int, ...] | None:
        """The shape, if every size is known."""
        if self.shape is None or not all(isinstance(size, int) for size in self.shape):
            return None
        return self.shape  # type: ignore[return-value]

    @property
    def size(self) -> int | None:
        return None if self.dims is None else element_count(self.shape)

    def numbers(self) -> list[Any] | None:
        return None if self.data is None else self.data.ravel().tolist()

    def contents(self) -> np.ndarray | None:
        """Its data, even if that takes a look into the file."""
        return self.read() if self.data is None and self.read else self.data

    def replace_with(self, other: Value) -> None:
        uses, self.uses = self.uses, {}
        for node, positions in uses.items():
            for position in positions:
                node.inputs[position] = other
            other.uses.setdefault(node, []).extend(positions)
            node.stale = True
            node.graph.changed()


@dataclass(eq=False, slots=True, repr=False)
class Node:
    op: str
    domain: str  # "" for the standard one
    operator: Operator | None  # None when the runtime does not know it
    outputs: list[Value | None]  # None stands for an omitted optional one, here and in `inputs`
    origins: tuple[int, ...]  # the file's nodes that this one stands for, by position
    attributes: dict[str, onnx.AttributeProto] = field(default_factory=dict)  # without subgraphs
    subgraphs: dict[str, Graph] = field(default_factory=dict)
    inputs: list[Value | None] = field(default_factory=list)
    name: str = ""
    overload: str = ""
    graph: Graph = field(init=False)
    index: int = 0  # the order of creation, which breaks ties in the runtime's topological order
    stale: bool = True  # its inputs have changed since its outputs were inferred

    @property
    def version(self) -> int:
        return self.operator.version if self.operator else 0

    @property
    def output(self) -> Value:
        return next(filter(None, self.outputs))

    def is_op(self, *ops: str) -> bool:
        return self.op in ops and not self.domain

    def input(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def operand(self, position: int) -> Value:
        """A required input. A blank value stands in where a broken model omits it."""
        return self.input(position) or Value("", self.graph)

    def attribute(self, name: str, default: Any = None) -> Any:
        """As written, else the schema's default, which the runtime fills in."""
        if name in self.attributes:
            return attribute_value(self.attributes[name])
        return self.operator.defaults.get(name, default) if self.operator else default

    def set_inputs(self, inputs: Sequence[Value | None]) -> None:
        for value in filter(None, self.inputs):
            value.uses.pop(self, None)
        self.inputs = list(inputs)
        for position, read in enumerate(inputs):
            if read:
                read.uses.setdefault(self, []).append(position)
        self.stale = True
        self.graph.changed()

    def set_outputs(self, outputs: Sequence[Value | None]) -> None:
        self.outputs = list(outputs)
        for value in filter(None, outputs):
            value.producer = self
        self.graph.changed()

    def captured(self) -> list[Value]:
        """The values from outside that its subgraphs read."""
        graphs = self.subgraphs.values()
        read = (value for graph in graphs for node in graph.nodes for value in node.reads())
        return list(dict.fromkeys(value for value in read if value.graph not in graphs))

    def reads(self) -> list[Value]:
        explicit = [value for value in self.inputs if value]
        return explicit + self.captured() if self.subgraphs else explicit

    def predecessors(self) -> list[Node]:
        return [value.producer for value in self.reads() if value.producer and value.graph is self.graph]

    def consumers(self) -> list[Node]:
        """The nodes of its own graph that read its outputs, themselves or in a subgraph."""
        uses = (use for value in self.outputs if value for use in value.uses)
        return list(dict.fromkeys(use.ancestor_in(self.graph) for use in uses))

    def sole_consumer(self) -> Node | None:
        """The node at the end of its only edge, unless it also gives a graph output."""
        used = [value for value in self.outputs if value and (value.uses or value.is_output)]
        if len(used) != 1 or used[0].is_output or len(used[0].uses) != 1:
            return None
        ((consumer, positions),) = used[0].uses.items()
        return consumer if consumer.graph is self.graph and len(positions) == 1 else None

    def gives_graph_output(self) -> bool:
        return any(value.is_output for value in self.outputs if value)

    def ancestor_in(self, graph: Graph) -> Node:
        node = self
        while node.graph is not graph and node.graph.parent:
            node = node.graph.parent
        return node


@dataclass(eq=False, slots=True, repr=False)
class Graph:
    parent: Node | None = None
    nodes: dict[Node, None] = field(default_factory=dict)  # an ordered set, by `Node.index`
    inputs: list[Value] = field(default_factory=list)  # without the initializers
    outputs: list[Value] = field(default_factory=list)
    created: int = 0
    sorted_nodes: list[Node] | None = None  # `convert.graph.order` keeps its answer here

    def changed(self) -> None:
        self.sorted_nodes = None
        if self.parent:
            self.parent.graph.changed()

    def add(self, node: Node, inputs: Sequence[Value | None]) -> Node:
        node.graph, node.index = self, self.created
        self.created += 1
        self.nodes[node] = None
        node.set_inputs(inputs)
        node.set_outputs(node.outputs)
        return node

    def remove(self, node: Node) -> None:
        for graph in node.subgraphs.values():
            for inner in list(graph.nodes):
                graph.remove(inner)
        node.set_inputs([])
        for value in node.outputs:
            if value and value.producer is node:
                value.producer = None
        del self.nodes[node]

    def inner_first(self) -> Iterator[Graph]:
        """Every nested graph, then this one."""
        for node in [node for node in self.nodes if node.subgraphs]:
            for graph in node.subgraphs.values():
                yield from graph.inner_first()
        yield self

    def all_nodes(self) -> list[Node]:
        return [node for graph in self.inner_first() for node in graph.nodes]


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
