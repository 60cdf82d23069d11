"""What every pass returns, and what must hold after each."""

from dataclasses import dataclass, field
from enum import Flag, auto

from convert.graph.input_spec import Port
from convert.graph.signature import inputs_of, outputs_of
from convert.graph.store import StoredModel
from convert.graph.walk import STANDARD_DOMAINS, all_graphs, all_nodes, opset_of
from convert.graph.write import why_invalid


class Change(Flag):
    """What a pass may change besides the nodes and the weights."""

    NOTHING = 0
    OPSET = auto()
    FLOAT_PORTS = auto()


@dataclass(frozen=True)
class PassResult:
    model: StoredModel
    changes: list[str] = field(default_factory=list)
    # Things the user should know, such as a step that was skipped.
    notes: list[str] = field(default_factory=list)


def violated_postcondition(
    before: StoredModel, after: StoredModel, *, may_change: Change = Change.NOTHING
) -> str | None:
    """What a pass broke, if anything."""
    for kind, ports_of in (("inputs", inputs_of), ("outputs", outputs_of)):
        old, new = ports_of(before.proto), ports_of(after.proto)
        if len(old) != len(new) or not all(
            _same_port(a, b, Change.FLOAT_PORTS in may_change) for a, b in zip(old, new, strict=True)
        ):
            return f"it changed the {kind} from {', '.join(map(str, old))} to {', '.join(map(str, new))}"
    if added := _domains(after) - _domains(before):
        return f"it added operators from the domain {', '.join(sorted(added))}"
    if Change.OPSET not in may_change and opset_of(before.proto) != opset_of(after.proto):
        return f"it changed the opset from {opset_of(before.proto)} to {opset_of(after.proto)}"
    # Runtimes load some files that the checker refuses; a pass is not to blame for those.
    if (problem := why_invalid(after)) and not why_invalid(before):
        return f"its result is not valid ONNX: {problem}"
    return None


def without_inferred_shapes(model: StoredModel, original: StoredModel) -> StoredModel:
    """Drop the shape annotations that a pass added for its own use: every runtime infers them again."""
    stated = {value.name for graph in all_graphs(original.proto.graph) for value in graph.value_info}
    lean = model.copy()
    for graph in all_graphs(lean.proto.graph):
        kept = [value for value in graph.value_info if value.name in stated]
        del graph.value_info[:]
        graph.value_info.extend(kept)
    return lean


def _same_port(old: Port, new: Port, floats_may_change: bool) -> bool:
    same_type = old.dtype in (new.dtype, "unknown") or (
        floats_may_change and (old.dtype, new.dtype) == ("float32", "float16")
    )
    return old.name == new.name and same_type and (not old.is_static or old.shape == new.shape)


def _domains(model: StoredModel) -> set[str]:
    in_functions = (node.domain for function in model.proto.functions for node in function.node)
    return {*(node.domain for node in all_nodes(model.proto.graph)), *in_functions} - set(STANDARD_DOMAINS)
