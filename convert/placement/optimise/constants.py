"""Constant folding. Only small results are computed at once: a large one mostly needs just its shape."""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import onnx

from convert.graph.flow import Graph, Node, Value
from convert.graph.order import runtime_order
from convert.placement.load.inference import attribute_key, infer_node, node_proto
from convert.placement.load.values import store_array
from convert.placement.optimise.duplicates import is_deterministic
from convert.placement.optimise.edits import remove_unused
from convert.placement.session import Session
from convert.targets.kernels import cpu_kernel
from convert.targets.migraphx.fusion import picks_one_number, upstream
from convert.targets.migraphx.hazards import hazard
from convert.targets.migraphx.parser import refusal
from convert.targets.migraphx.provenance import is_float
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import WASTE, Finding, Reason

_FOLDED = Finding(Reason.CONSTANT_FOLDED, "is computed once, as the model loads")
_FOLDED_FAULT = Finding(
    Reason.CONSTANT_FOLDED,
    f"{_FOLDED.detail}, but MIGraphX's own tools would refuse or misread it",
    "Before you give the file to those tools, replace the node with its result.",
)
_BRANCH_DECIDED = Finding(Reason.CONSTANT_FOLDED, "is decided by a constant condition")
_OMITTED_OUTPUT = Finding(
    Reason.RUNTIME_FAULT,
    "reads only constants and omits an output, which ONNX Runtime before 1.26 fails to fold",
    "Replace the node with its result, or give each of its outputs a name.",
)
_FOLDS_OMITTED_OUTPUTS_FROM = (1, 26)
_MOST_ELEMENTS_COMPUTED = 4096
_MOST_ELEMENTS_ON_DEMAND = 2**22
_FOLDS_IF_FROM = (1, 17)
# Their output's size is not inferred, but is bounded by their input's.
_SELECTING = ("NonZero", "Compress", "Unique", "Slice", "Squeeze", "Reshape")


def fold_constants(session: Session, graph: Graph) -> bool:
    changed = False
    for node in runtime_order(graph):
        if node not in graph.nodes:
            continue
        for subgraph in node.subgraphs.values():
            changed |= fold_constants(session, subgraph)
        infer_node(session, node)
        if node not in session.fatal:
            changed |= _fold_if(session, node) if node.is_op("If") else _fold(session, node)
    return changed


def _fold(session: Session, node: Node) -> bool:
    results: list[np.ndarray] | None
    if node.is_op("Shape"):
        dims = node.operand(0).dims
        # The onnx inside most releases of the runtime infers no shape behind such a GatherND.
        if dims is None or any(map(picks_one_number, upstream(node.operand(0)))):
            return False
        results = [np.array(dims[node.attribute("start", 0) : node.attribute("end")], np.int64)]
    elif not _is_foldable(session, node):
        return False
    elif None in node.outputs and session.target.runtime < _FOLDS_OMITTED_OUTPUTS_FROM:
        session.fatal[node] = _OMITTED_OUTPUT
        return False
    else:
        results = _evaluate(session, node)
    is_known = results and all(each.dtype.kind in "biuf" for each in results)
    before, later = node.predecessors(), None if is_known else _on_demand(session, node)
    session.drop(node, _why_folded(session, node))
    for position, value in enumerate(node.outputs):
        if value:
            _make_constant(value, results[position] if results and position < len(results) else None)
            value.read = partial(later, position) if later and value.data is None else None
    for source in before:
        remove_unused(session, source)
    return True


def _on_demand(session: Session, node: Node) -> Callable[[int], np.ndarray | None] | None:
    """Computes a larger result, by its position, if a rule asks for its values."""
    if any(each.size is None or each.size > _MOST_ELEMENTS_ON_DEMAND for each in node.outputs if each):
        return None
    proto, inputs = node_proto(node), list(node.inputs)

    @cache
    def result(position: int) -> np.ndarray | None:
        try:
            feeds = {f"in{at}": value.contents() for at, value in enumerate(inputs) if value}
        except RecursionError:  # a row of hundreds of such nodes
            return None
        arrays = None if any(each is None for each in feeds.values()) else _run(session, proto, feeds)
        is_numeric = arrays and position < len(arrays) and arrays[position].dtype.kind in "biufV"
        return arrays[position] if arrays and is_numeric else None

    return result


def _why_folded(session: Session, node: Node) -> Finding:
    """The provider never meets the node, but MIGraphX's own tools read the file as it is."""
    # Shape arithmetic is most of what is folded, and too much to ask the parser about.
    if not session.target.migraphx or node.op == "Shape" or not any(map(is_float, node.reads())):
        return _FOLDED
    view = ParserView.of_one(node, session.target.migraphx)
    found = refusal(session.target, node, view) or hazard(node, view)
    return _FOLDED_FAULT if found and found.code not in WASTE else _FOLDED


def _is_foldable(session: Session, node: Node) -> bool:
    if not all(value.constant for value in node.inputs if value) or node.subgraphs:
        return False
    # DequantizeLinear is kept for providers that compute in 8 bits.
    if node.op == "DequantizeLinear" or not is_deterministic(node):
        return False
    return not any(value.container for value in node.outputs if value) and bool(
        cpu_kernel(session.target, node)
    )


def _make_constant(value: Value, array: np.ndarray | None) -> None:
    if array is not None and array.dtype.kind in "biuf":
        kind = value.type
        store_array(value, array)
        value.type = kind or value.type
    value.stored = value.constant = True
    for use in value.uses:
        use.stale = True


def _evaluate(session: Session, node: Node) -> list[np.ndarray] | None:
    if node.is_op("Size") and (size := node.operand(0).size) is not None and size < 2**63:
        return [np.array(size, np.int64)]
    sizes = [value.size for value in node.outputs if value]
    if any(node.op not in _SELECTING if size is None else size > _MOST_ELEMENTS_COMPUTED for size in sizes):
        return None
    arrays = {f"in{position}": value.data for position, value in enumerate(node.inputs) if value}
    known = {name: array for name, array in arrays.items() if array is not None}
    if len(known) < len(arrays):
        return None
    contents = tuple((name, array.dtype, array.shape, array.tobytes()) for name, array in known.items())
    key = (node.operator, attribute_key(node), len(node.outputs), contents)
    if key not in session.evaluated:
        session.evaluated[key] = _run(session, node_proto(node), known)
    return session.evaluated[key]


def _run(session: Session, node: onnx.NodeProto, feeds: dict[str, Any]) -> list[np.ndarray] | None:
    from onnx.reference import ReferenceEvaluator  # slow to import, and most models never get here

    try:
        with warnings.catch_warnings(action="ignore"):
            outputs = ReferenceEvaluator(node, opsets=session.opsets).run(None, feeds)
        return [np.asarray(output) for output in outputs]
    except Exception:  # it lacks operators and types that the runtime has; the value stays unknown
        return None


def _fold_if(session: Session, node: Node) -> bool:
    """The branch that a constant condition takes moves into the outer graph."""
    condition = node.operand(0).numbers() if node.operand(0).constant else None
    if not condition or (session.target.cpu_kernels or session.target.runtime) < _FOLDS_IF_FROM:
        return False
    branch = node.subgraphs.pop("then_branch" if condition[0] else "else_branch", None)
    if branch is None:
        return False
    graph, moved = node.graph, runtime_order(branch)
    session.drop(node, _BRANCH_DECIDED)
    for inner in moved:
        for value in (*inner.reads(), *filter(None, inner.outputs)):
            if value.graph is branch:
                value.graph = graph
        graph.add(inner, inner.inputs)
    for result, output in zip(branch.outputs, node.outputs, strict=False):
        result.graph, result.is_output = graph, bool(output and output.is_output)
        if output:
            output.replace_with(result)
            graph.outputs[:] = [result if value is output else value for value in graph.outputs]
    return True
