"""Load a model as the target's runtime does, up to the point where it starts to optimise."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from convert.errors import BadInputError, MissingRequirementError, did_you_mean
from convert.graph.flow import Graph, Node, Value
from convert.graph.input_spec import InputSpec, format_shape
from convert.graph.order import breadth_first
from convert.graph.walk import STANDARD_DOMAINS
from convert.placement.load.build import build_model
from convert.placement.load.functions import expand_local_functions
from convert.placement.load.inference import infer_graph
from convert.placement.load.values import invalid
from convert.placement.session import Session, UnloadableError
from convert.targets.advice import LOWER_OPSET
from convert.targets.reasons import Finding, Reason
from convert.targets.registry import Target
from convert.targets.tables import qualified

_ELEMENT_NAMES = {"float32": "float", "float64": "double"}


def load(model: onnx.ModelProto, path: Path, target: Target, inputs: Sequence[InputSpec]) -> Session:
    """Raises UnloadableError for a model that the runtime refuses as a whole."""
    imports = [
        *(entry for function in model.functions for entry in function.opset_import),
        *model.opset_import,
    ]
    opsets = {
        "" if entry.domain in STANDARD_DOMAINS else str(entry.domain): entry.version for entry in imports
    }
    _check_versions(model.ir_version, opsets, target)
    session = Session(target, path, opsets)
    build_model(session, model)
    for spec in inputs:
        _pin(_find_input(session.graph, spec), spec)
    if model.functions:
        expand_local_functions(session, model)
    for graph in session.graph.inner_first():
        if len(breadth_first(list(graph.nodes), Node.predecessors)) < len(graph.nodes):
            raise UnloadableError(invalid("its nodes form a cycle"))
        flag_unknown_operators(session, graph.nodes)
    infer_graph(session, session.graph)
    for node, why in session.fatal.items():
        if why.code == Reason.INVALID_GRAPH:
            name = node.name or node.output.name
            raise UnloadableError(replace(why, detail=f"its {node.op} node {name!r} {why.detail}"))
    return session


def flag_unknown_operators(session: Session, nodes: Iterable[Node]) -> None:
    session.fatal |= {node: _unknown_operator(node, session) for node in nodes if node.operator is None}


def _check_versions(ir_version: int, opsets: dict[str, int], target: Target) -> None:
    lower = f"{LOWER_OPSET} --target {target.name}"
    opset = opsets.get("", 0)
    if opset > target.max_opset:
        detail = f"its opset is {opset}, and this runtime loads up to {target.max_opset}"
        raise UnloadableError(Finding(Reason.OPSET_TOO_NEW, detail, lower))
    if ir_version > target.max_ir:
        detail = f"its IR version is {ir_version}, and this runtime loads up to {target.max_ir}"
        fix = f"Save it at a lower one with: convert optimize --target {target.name}"
        raise UnloadableError(Finding(Reason.IR_TOO_NEW, detail, fix))
    newest_ml = max(row[3] for row in onnx.helper.VERSION_TABLE if row[2] <= target.max_opset)
    for domain, newest in (("ai.onnx.ml", newest_ml), ("com.microsoft", 1)):
        if opsets.get(domain, 0) > newest:
            detail = f"its {domain} opset is {opsets[domain]}, and this runtime loads up to {newest}"
            raise UnloadableError(Finding(Reason.OPSET_TOO_NEW, detail, "Use a lower --opset."))
    if any(not 0 <= version < 2**31 for version in opsets.values()):
        raise UnloadableError(invalid("an opset's version is not a valid number"))
    if opset > onnx.defs.onnx_opset_version():
        raise MissingRequirementError(
            f"The model has opset {opset}, which onnx {onnx.__version__} does not know.",
            "Upgrade it with: pip install --upgrade onnx",
        )


def _unknown_operator(node: Node, session: Session) -> Finding:
    if node.domain:
        detail = f"this runtime has no operator {qualified(node.domain, node.op)}"
        fix = "Write it with standard operators. The audit cannot judge a custom-operator library."
    elif onnx.defs.has(node.op):
        detail = f"does not exist, or is withdrawn, at opset {session.opsets.get('', 0)}"
        fix = "Add --opset 17 to convert export or convert optimize."
    else:
        detail = "is not an ONNX operator"
        fix = "The exporter left it unconverted: replace it in the source model."
    return Finding(Reason.OP_UNKNOWN, detail, fix)


def _find_input(graph: Graph, spec: InputSpec) -> Value:
    by_name = {value.name: value for value in graph.inputs}
    if spec.name not in by_name:
        fix = did_you_mean(spec.name, by_name) or f"Its inputs are: {', '.join(by_name) or 'none'}."
        raise BadInputError(f"The model has no input {spec.name!r}.", fix)
    return by_name[spec.name]


def _pin(value: Value, spec: InputSpec) -> None:
    if spec.dtype and _ELEMENT_NAMES.get(spec.dtype, spec.dtype) != value.type:
        raise BadInputError(
            f"The input {spec.name!r} is {value.type}, not {spec.dtype}.", "Leave the type out."
        )
    if value.shape is not None and (
        len(value.shape) != len(spec.shape)
        or any(isinstance(old, int) and old != new for old, new in zip(value.shape, spec.shape, strict=True))
    ):
        declared, given = format_shape(value.shape), format_shape(spec.shape)
        raise BadInputError(
            f"The input {spec.name!r} is {declared}, so it cannot be {given}.",
            "--input can only fix the sizes that the model leaves open.",
        )
    value.shape = spec.shape
