"""The order of the basic optimisations, which repeat until nothing changes."""

from collections.abc import Callable, Mapping, Sequence

from convert.graph.flow import Node
from convert.graph.order import runtime_order
from convert.placement.load.inference import infer_graph
from convert.placement.optimise import no_ops, pairs, patterns, reshapes, transposes
from convert.placement.optimise.constants import fold_constants
from convert.placement.optimise.duplicates import remove_duplicates, share_constants
from convert.placement.optimise.quantization import give_each_reader_a_dequantize
from convert.placement.session import Session

Rules = Mapping[str, Sequence[Callable[[Session, Node], bool]]]

_MOST_ROUNDS = 10
_REWRITES: Rules = {
    "Identity": [no_ops.identity],
    "Slice": [no_ops.whole_slice],
    "Dropout": [no_ops.dropout],
    "Expand": [no_ops.idle_expand],
    "Cast": [no_ops.idle_cast],
    "Add": [no_ops.neutral_arithmetic],
    "Sub": [no_ops.neutral_arithmetic],
    "Mul": [no_ops.neutral_arithmetic],
    "Div": [no_ops.neutral_arithmetic, pairs.reciprocal_times],
    "Relu": [pairs.relu_before_clip],
    "Gemm": [pairs.gemm_then_sum, pairs.transposes_around_gemm],
    "Where": [pairs.not_before_where],
    "Conv": [pairs.conv_absorbs],
    "Pad": [pairs.pad_before_window],
}
# Each is a pass of its own, since the order in which nodes are created decides the partitions.
_FUSIONS: Sequence[Rules] = (
    {"MatMul": [pairs.matmul_then_add]},
    {"Reshape": [reshapes.reshape]},
    {"Div": [patterns.gelu]},
    {"ReduceMean": [patterns.layer_norm]},
    {"DequantizeLinear": [give_each_reader_a_dequantize]},
)


def optimise(session: Session) -> None:
    _apply(session, {"DequantizeLinear": [give_each_reader_a_dequantize]})
    for round_number in range(_MOST_ROUNDS):
        changed = _apply(session, _REWRITES)
        if round_number == 0:
            share_constants(session.graph)
        for graph in session.graph.inner_first():
            changed |= remove_duplicates(session, graph)
        changed |= fold_constants(session, session.graph)
        for rules in _FUSIONS:
            changed |= _apply(session, rules)
        if round_number == 0:
            changed |= _apply(session, {"Transpose": [transposes.cancelling], "Shape": [transposes.measured]})
        if not changed:
            break
        infer_graph(session, session.graph)


def _apply(session: Session, rules: Rules) -> bool:
    changed = False
    for graph in session.graph.inner_first():
        for node in runtime_order(graph):
            for rule in rules.get(node.op, ()):
                if not node.domain and node in graph.nodes and node not in session.fatal:
                    changed |= rule(session, node)
    return changed
