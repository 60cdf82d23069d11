"""What a graph's structure says about how its outputs may be compared."""

from dataclasses import dataclass, field

import onnx_ir as ir

from convert.graph.editable import (
    constant_of,
    present,
    reads_of,
    subgraphs_of,
    to_editable,
    with_inferred_types,
)
from convert.graph.precision import output_precisions
from convert.graph.store import StoredModel
from convert.graph.walk import RANDOM_OPERATORS
from convert.parity.choices import choices_in
from convert.tasks.task import ANY_LENGTH

# For each operator, the inputs whose values decide the size of its result.
_SETS_SIZES = {
    **dict.fromkeys(("ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"), slice(None)),
    **dict.fromkeys(("Compress", "Expand", "OneHot", "Pad", "Reshape", "Split", "Tile", "TopK"), slice(1, 2)),
    **dict.fromkeys(("Resize", "Slice", "SplitToSequence", "Upsample"), slice(1, None)),
}


@dataclass(frozen=True)
class Traits:
    random_nodes: tuple[str, ...] = ()
    # Values that no input's values reach, such as anchors: equal for all samples by design.
    constant: frozenset[str] = frozenset()
    # For each value behind a TopK or an NMS, where a tie reorders rows: the possible numbers of rows.
    ranked: dict[str, frozenset[int]] = field(default_factory=dict)
    chooses: bool = False  # see convert.parity.choices
    # The outputs whose size follows from the inputs' values, and not from their shapes alone.
    sized_by_data: frozenset[str] = frozenset()
    precisions: dict[str, str] = field(default_factory=dict)  # what each output is computed in


def traits_of(model: StoredModel) -> Traits:
    graph = to_editable(model.with_proto(with_inferred_types(model.proto))).graph
    varying = {value for value in graph.inputs if not value.is_initializer()}
    ranked: dict[str, frozenset[int]] = {}
    sized: set[ir.Value] = set()
    for node in graph:
        reads = reads_of(node)
        if (sized if node.op_type in ("Shape", "Size") else varying).intersection(reads):
            varying.update(node.outputs)
        deciding = reads if subgraphs_of(node) else node.inputs[_SETS_SIZES.get(node.op_type, slice(0))]
        if sized.intersection(reads) or varying.intersection(deciding):
            sized.update(each for each in node.outputs if each.shape is None or not each.shape.is_static())
        if lengths := _row_counts(node).union(*(ranked.get(value.name or "", ()) for value in reads)):
            ranked |= {value.name or "": lengths for value in present(node.outputs)}
    computed = [value for node in graph for value in node.outputs]
    return Traits(
        tuple(f"{node.name} ({node.op_type})" for node in graph.all_nodes() if _is_random(node)),
        frozenset(value.name or "" for value in (*graph.outputs, *computed) if value not in varying),
        ranked,
        bool(choices_in(graph)),
        frozenset(value.name or "" for value in graph.outputs if value in sized),
        {name: each.name for name, each in output_precisions(model.proto).items()},
    )


def _row_counts(node: ir.Node) -> frozenset[int]:
    if node.op_type == "TopK":
        k = constant_of(node.inputs[1]) if len(node.inputs) > 1 and node.inputs[1] else None
        return frozenset(
            {int(k.numpy().item()) if k is not None else node.attributes.get_int("k", ANY_LENGTH)}
        )
    if node.op_type == "NonMaxSuppression":
        return frozenset({ANY_LENGTH})
    return frozenset().union(*(_row_counts(inner) for graph in subgraphs_of(node) for inner in graph))


def _is_random(node: ir.Node) -> bool:
    if node.op_type == "Dropout" and len(node.inputs) > 2 and node.inputs[2] is not None:
        training = constant_of(node.inputs[2])
        return training is None or bool(training.numpy())
    return node.op_type in RANDOM_OPERATORS
