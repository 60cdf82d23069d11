"""Types and shapes, one node at a time, as the runtime infers them: from constants, never from symbols."""

from typing import Any

import onnx

from convert.errors import brief
from convert.graph.element_types import ELEMENT_NUMBERS, Shape, shape_of, type_name
from convert.graph.flow import Graph, Node, Value
from convert.graph.order import runtime_order
from convert.placement.load.guesses import guess_shape, guess_type
from convert.placement.load.values import invalid, merge_shapes
from convert.placement.session import Session
from convert.targets.reasons import Finding

# A value's type, its shape, and its whole TypeProto if it is not a tensor.
Inferred = tuple[str | None, Shape | None, onnx.TypeProto | None]

_UNKNOWN: Inferred = (None, None, None)
_SHAPED_BY_FLOATS = ("OneHot", "Range", "Resize", "Upsample")
_EXTERNAL_SHAPE = invalid(
    "takes its shape from external data, which the runtime refuses",
    "Save the model again with small tensors inside the file: size_threshold=1024.",
)
_REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError)


def infer_graph(session: Session, graph: Graph) -> None:
    for node in runtime_order(graph):
        infer_node(session, node)


def infer_node(session: Session, node: Node) -> None:
    """Bring a node's outputs up to date. A node that the runtime would refuse is recorded as fatal."""
    if not (node.stale or node.subgraphs):
        return
    node.stale = False
    if node.subgraphs:
        results = _infer_control_flow(session, node)
    elif node.operator and node.operator.schema and not node.operator.schema.deprecated:
        results = _infer_from_schema(session, node, node.operator.schema)
    else:
        results = []
    for position, value in enumerate(node.outputs):
        if value is None:
            continue
        result = results[position] if position < len(results) else _UNKNOWN
        if result[0] and value.type and result[0] != value.type and not node.subgraphs:
            detail = f"gives {result[0]} where the file declares {value.type}"
            session.fatal.setdefault(
                node, invalid(detail, "The tool that wrote it has a fault: try another exporter.")
            )
        _update(
            value, result if result[0] else (guess_type(node, position), guess_shape(node, position), None)
        )


def type_proto(value: Value) -> onnx.TypeProto:
    if value.container:
        return value.container
    return onnx.helper.make_tensor_type_proto(ELEMENT_NUMBERS.get(value.type or "", 0), value.shape)


def node_proto(node: Node) -> onnx.NodeProto:
    """The node alone, with its values named by position."""
    return onnx.NodeProto(
        op_type=node.op,
        domain=node.domain,
        input=[f"in{position}" if value else "" for position, value in enumerate(node.inputs)],
        output=[f"out{position}" if value else "" for position, value in enumerate(node.outputs)],
        attribute=node.attributes.values(),
    )


def attribute_key(node: Node) -> tuple[bytes, ...]:
    if not node.attributes:
        return ()
    return tuple(sorted(attribute.SerializeToString() for attribute in node.attributes.values()))


def _update(value: Value, result: Inferred) -> None:
    kind, shape, container = result
    kind, shape = value.type or kind, merge_shapes(value.shape, shape)
    container = container or value.container
    if (kind, shape, container) != (value.type, value.shape, value.container):
        value.type, value.shape, value.container = kind, shape, container
        for use in value.uses:
            use.stale = True


def _infer_from_schema(session: Session, node: Node, schema: onnx.defs.OpSchema) -> list[Inferred]:
    inputs = tuple(value and _input_key(node, value) for value in node.inputs)
    key = (node.operator, attribute_key(node), inputs, tuple(map(bool, node.outputs)))
    if key not in session.inferred:
        session.inferred[key] = _ask_onnx(session, node, schema)
    answer = session.inferred[key]
    if isinstance(answer, Finding):
        session.fatal.setdefault(node, answer)
        return []
    return answer


def _input_key(node: Node, value: Value) -> tuple[Any, ...]:
    container = value.container.SerializeToString() if value.container else None
    data = value.data.tobytes() if value.data is not None and _may_decide_a_shape(node, value) else None
    return value.type, value.shape, container, data, value.external


def _may_decide_a_shape(node: Node, value: Value) -> bool:
    return value.constant and (value.type in ("int64", "int32") or node.op in _SHAPED_BY_FLOATS)


def _ask_onnx(session: Session, node: Node, schema: onnx.defs.OpSchema) -> list[Inferred] | Finding:
    proto = node_proto(node)
    named = [(name, value) for name, value in zip(proto.input, node.inputs, strict=True) if value]
    types = {name: type_proto(value) for name, value in named}
    if node.is_op("STFT") and (signal := node.operand(0)).rank == 2:
        # The runtime takes a real signal without its last axis, which newer releases of onnx refuse.
        types["in0"] = onnx.helper.make_tensor_type_proto(
            types["in0"].tensor_type.elem_type, (*(signal.shape or ()), 1)
        )
    data = {
        name: onnx.numpy_helper.from_array(value.data, name)
        for name, value in named
        if value.data is not None and _may_decide_a_shape(node, value)
    }
    data |= {name: _unread(value) for name, value in named if value.external and value.constant}
    opsets = [onnx.helper.make_opsetid(*entry) for entry in session.opsets.items()]
    try:
        if any(value.type is None for _, value in named):  # after an unknown operator, reported already
            context = onnx.checker.C.CheckerContext()
            context.ir_version, context.opset_imports = onnx.IR_VERSION, session.opsets
            onnx.checker.check_node(proto, context)
            return []
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=opsets)
    except _REFUSALS as error:
        if "external tensors" in str(error):
            return _EXTERNAL_SHAPE
        return invalid(f"fails the runtime's check: {brief(error, limit=160).rstrip('.')}")
    return [_describe(found[name]) if name in found else _UNKNOWN for name in proto.output]


def _unread(value: Value) -> onnx.TensorProto:
    """The runtime infers shapes before it reads any external data."""
    element = ELEMENT_NUMBERS[value.type or "float"]
    return onnx.TensorProto(data_type=element, dims=value.dims, data_location=onnx.TensorProto.EXTERNAL)


def _describe(proto: onnx.TypeProto) -> Inferred:
    is_tensor = proto.WhichOneof("value") in ("tensor_type", None)
    return type_name(proto), shape_of(proto), None if is_tensor else proto


def _infer_control_flow(session: Session, node: Node) -> list[Inferred]:
    body = node.subgraphs.get("body")
    if body and node.is_op("Loop"):
        passed = [("int64", None, None), ("bool", None, None), *map(_without_shape, node.inputs[2:])]
        for value, result in zip(body.inputs, passed, strict=False):
            _update(value, result)
    elif body and node.is_op("Scan"):
        for value, source in zip(reversed(body.inputs), reversed(node.inputs), strict=False):
            _update(value, _without_shape(source))
    for graph in node.subgraphs.values():
        infer_graph(session, graph)
    if node.is_op("If") and len(node.subgraphs) == 2:
        one, other = (graph.outputs for graph in node.subgraphs.values())
        return [
            (a.type, _common_shape(a.shape, b.shape), a.container) for a, b in zip(one, other, strict=False)
        ]
    if body and node.is_op("Loop"):
        carried, stacked = (
            body.outputs[1 : len(node.inputs) - 1],
            body.outputs[max(1, len(node.inputs) - 1) :],
        )
        shapes = [None if value.shape is None else (None, *value.shape) for value in stacked]
        return [
            *map(_without_shape, carried),
            *((v.type, s, None) for v, s in zip(stacked, shapes, strict=True)),
        ]
    if body and node.is_op("SequenceMap"):
        elements = (type_proto(value) for value in body.outputs)
        return [_describe(onnx.helper.make_sequence_type_proto(element)) for element in elements]
    return [_without_shape(value) for value in body.outputs] if body else []


def _without_shape(value: Value | None) -> Inferred:
    return (value.type, None, value.container) if value else _UNKNOWN


def _common_shape(one: Shape | None, other: Shape | None) -> Shape | None:
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))
