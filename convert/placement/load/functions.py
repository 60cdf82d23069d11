"""Expand functions: the model's own, and the standard's bodies for operators that have no kernel."""

import onnx

from convert.graph.flow import Node, Value
from convert.graph.functions import RecursiveFunctionError, check_expansion, functions_of
from convert.placement.load.build import replace_with_body
from convert.placement.load.inference import node_proto, type_proto
from convert.placement.load.operators import find_operator
from convert.placement.load.values import invalid
from convert.placement.session import NodeHazard, Session, UnloadableError
from convert.targets.reasons import Finding, Hazard, Reason
from convert.targets.tables import listed_operators

_PARTITIONED_FIRST = Finding(
    Reason.CONTROL_FLOW_REJECTED,
    "MIGraphX claims the nodes inside it, after which the runtime cannot expand it",
    "Use tensors in place of lists in the source model.",
)
_NAME_CLASH = (
    "a function of the model that shares its name with an operator of MIGraphX, "
    "which ignores domains and may run its own instead"
)


def expand_local_functions(session: Session, model: onnx.ModelProto) -> None:
    try:
        check_expansion(model)
    except RecursiveFunctionError as error:
        raise UnloadableError(invalid(f"the function {error.args[0]!r} calls itself")) from None
    functions = functions_of(model)
    pending = session.graph.all_nodes()
    while pending:
        found = []
        for call in pending:
            function = functions.get((call.domain, call.op, call.overload))
            if function is None or call.operator:
                continue
            if call.op in listed_operators(session.target):
                fix = "Inline the function, or rename it."
                session.hazards.append(
                    NodeHazard(call, call.origins, Finding(Hazard.COMPUTED_DIFFERENTLY, _NAME_CLASH, fix))
                )
            for node in replace_with_body(session, call, function):
                found += [node, *(inner for graph in node.subgraphs.values() for inner in graph.all_nodes())]
        pending = found


def standard_body(session: Session, node: Node) -> onnx.FunctionProto | None:
    """The body that ONNX defines for this node at the model's opset, if it has one."""
    schema = node.operator.schema if node.operator else None
    if schema is None or node.subgraphs:
        return None
    opset = session.opsets.get(node.domain, 1)
    body = b""
    if versions := [v for v in schema.context_dependent_function_opset_versions if v <= opset]:  # type: ignore[attr-defined]
        types = [
            (type_proto(value) if value else onnx.TypeProto()).SerializeToString() for value in node.inputs
        ]
        build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        try:
            body = build(max(versions), node_proto(node).SerializeToString(), types)
        except (RuntimeError, ValueError, onnx.defs.SchemaError):
            return None
    elif versions := [v for v in schema.function_opset_versions if v <= opset]:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(max(versions))  # type: ignore[attr-defined]
        if _has_outdated_nodes(onnx.FunctionProto.FromString(body), max(versions), opset):
            return None
    function = onnx.FunctionProto.FromString(body)
    return function if function.node else None


def _has_outdated_nodes(function: onnx.FunctionProto, written_for: int, opset: int) -> bool:
    """The runtime does not use a body whose operators have had a new version since."""
    ops = {node.op_type for node in function.node if not node.domain}
    return any(onnx.defs.get_schema(op, opset).since_version > written_for for op in ops)


def map_as_loop(session: Session, node: Node) -> None:
    """SequenceMap's function is a Loop whose body is its subgraph, and inserts each result in a sequence."""
    body, insert = node.subgraphs["body"], find_operator(session, "", "SequenceInsert")
    for inner in body.all_nodes():
        if inner in session.partitions:
            session.fatal[node] = _PARTITIONED_FIRST
        else:
            session.providers.pop(inner, None)  # the runtime builds it anew
    for result in body.outputs:
        before, after = (Value("", body, f"seq({result.type})", is_input=first) for first in (True, False))
        body.add(Node("SequenceInsert", "", insert, [after], node.origins), [before, result]).stale = False
    node.op, node.operator = "Loop", find_operator(session, "", "Loop")
    node.subgraphs = {"mapped": body}  # its inputs are not those of a Loop's body
    node.set_inputs([None, None, *node.inputs])
