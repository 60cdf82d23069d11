"""Turn protobuf graphs and function bodies into the flow graph, refusing what the runtime refuses."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, repeat

import onnx

from convert.graph.flow import Graph, Node, Value
from convert.graph.walk import STANDARD_DOMAINS
from convert.placement.load.operators import find_operator
from convert.placement.load.values import declare, invalid, store, store_constant, store_sparse
from convert.placement.session import Session, UnloadableError
from convert.targets.reasons import Finding, Reason
from convert.targets.tables import qualified

Bindings = ChainMap[str, Value | None]

_FIRST_IR_WITH_OVERRIDABLE_INITIALIZERS = 4
_A_CONSTANT = Finding(Reason.CONSTANT_FOLDED, "becomes an initializer")


@dataclass
class Scope:
    """What a list of nodes can refer to."""

    session: Session
    graph: Graph
    names: Bindings
    origins: Iterator[tuple[int, ...]]
    ir_version: int = _FIRST_IR_WITH_OVERRIDABLE_INITIALIZERS
    # Inside a function: the attributes of the node that calls it.
    arguments: Mapping[str, onnx.AttributeProto] | None = None
    results: Mapping[str, Value] = field(default_factory=dict)


def build_model(session: Session, model: onnx.ModelProto) -> None:
    origins = ((position,) for position in count())
    _fill_graph(Scope(session, session.graph, ChainMap(), origins, model.ir_version), model.graph)


def replace_with_body(session: Session, call: Node, function: onnx.FunctionProto) -> list[Node]:
    """Inline a function. Its nodes stand for the same node of the file as the call did."""
    graph, inputs = call.graph, call.inputs
    names: Bindings = ChainMap(
        dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
    )
    results = {name: value for name, value in zip(function.output, call.outputs, strict=False) if value}
    arguments = {attribute.name: attribute for attribute in function.attribute_proto} | call.attributes
    if call.operator and call.operator.schema:
        defaults = {name: each.default_value for name, each in call.operator.schema.attributes.items()}
        arguments = {name: default for name, default in defaults.items() if default.type} | arguments
    graph.remove(call)
    scope = Scope(session, graph, names, repeat(call.origins), arguments=arguments, results=results)
    return _add_nodes(scope, function.node)


def _fill_graph(scope: Scope, proto: onnx.GraphProto) -> None:
    graph, own = scope.graph, scope.names.maps[0]
    for tensor in proto.initializer:
        store(scope.session, _define(scope, tensor.name, again=True), tensor)
    for sparse in proto.sparse_initializer:
        store_sparse(_define(scope, sparse.values.name, again=True), sparse)
    for info in proto.input:
        if (stored := own.get(info.name)) and stored.stored:
            stored.constant = scope.ir_version < _FIRST_IR_WITH_OVERRIDABLE_INITIALIZERS
            continue
        value = _define(scope, info.name)
        value.is_input = True
        declare(value, info.type)
        graph.inputs.append(value)
        if value.type is None and graph.parent is None:
            raise UnloadableError(invalid(f"the input {info.name!r} has no type"))
    _add_nodes(scope, proto.node)
    for info in (*proto.value_info, *proto.output):
        if (declared := own.get(info.name)) and declared.producer:
            declare(declared, info.type)
    for info in proto.output:
        if not (output := own.get(info.name)):
            raise UnloadableError(invalid(f"no node of its graph gives the output {info.name!r}"))
        output.is_output = True
        graph.outputs.append(output)


def _add_nodes(scope: Scope, protos: Sequence[onnx.NodeProto]) -> list[Node]:
    # Outputs come first, since the runtime accepts nodes in any order.
    outputs = [[_define(scope, name) if name else None for name in proto.output] for proto in protos]
    nodes = []
    for proto, defined in zip(protos, outputs, strict=True):
        op, domain = str(proto.op_type), "" if proto.domain in STANDARD_DOMAINS else str(proto.domain)
        origins, attributes = next(scope.origins), _attributes(scope, proto)
        if op == "Constant" and not domain and attributes and defined and defined[0]:
            store_constant(scope.session, defined[0], next(iter(attributes.values())))
            if scope.arguments is None:
                scope.session.folded[origins[0]] = _A_CONSTANT
            continue
        if not any(defined):
            raise UnloadableError(invalid(f"a {qualified(domain, op)} node has no output"))
        node = Node(op, domain, find_operator(scope.session, domain, op), defined, origins)
        node.name, node.overload = str(proto.name), proto.overload
        scope.graph.add(node, [_look_up(scope, name) for name in proto.input])
        for name, attribute in attributes.items():
            if attribute.type == onnx.AttributeProto.GRAPH:
                _add_subgraph(scope, node, name, attribute.g)
            elif attribute.type == onnx.AttributeProto.GRAPHS:
                for position, graph in enumerate(attribute.graphs):
                    _add_subgraph(scope, node, f"{name}[{position}]", graph)
            else:
                node.attributes[name] = attribute
        nodes.append(node)
    if scope.arguments is None:
        _check_names_differ(nodes)
    return nodes


def _add_subgraph(scope: Scope, node: Node, name: str, proto: onnx.GraphProto) -> None:
    graph = node.subgraphs[name] = Graph(parent=node)
    names = scope.names.new_child()
    _fill_graph(Scope(scope.session, graph, names, scope.origins, scope.ir_version, scope.arguments), proto)


def _attributes(scope: Scope, proto: onnx.NodeProto) -> dict[str, onnx.AttributeProto]:
    attributes = {}
    for attribute in proto.attribute:
        if not attribute.ref_attr_name:
            attributes[attribute.name] = attribute
        elif scope.arguments and attribute.ref_attr_name in scope.arguments:
            passed = attributes[attribute.name] = onnx.AttributeProto()
            passed.CopyFrom(scope.arguments[attribute.ref_attr_name])
            passed.name = attribute.name
    return attributes


def _define(scope: Scope, name: str, *, again: bool = False) -> Value:
    own = scope.names.maps[0]
    if name in own and not again:
        raise UnloadableError(invalid(f"the value {name!r} is defined twice"))
    value = own[name] = scope.results.get(name) or Value(str(name), scope.graph)
    return value


def _look_up(scope: Scope, name: str) -> Value | None:
    try:
        return scope.names[name] if name else None
    except KeyError:
        raise UnloadableError(invalid(f"a node reads {name!r}, which nothing gives")) from None


def _check_names_differ(nodes: Sequence[Node]) -> None:
    seen = set()
    for node in nodes:
        if node.name and node.name in seen:
            fix = "Give each node a name of its own, or none."
            raise UnloadableError(
                invalid(f"two nodes are named {node.name!r}, which the runtime refuses", fix)
            )
        seen.add(node.name)
