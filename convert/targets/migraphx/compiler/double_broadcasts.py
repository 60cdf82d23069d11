"""A tensor that reaches one elementwise kernel of MIGraphX through two broadcasts.

The GPU compiler moves a broadcast in front of the step that feeds it, and later merges the two that have
become equal. The kernel then has one input twice, and fusing it with one of several readers fails.
Before 2.15, so does fusing it with another kernel that reads the same tensor.
"""

from convert.graph.flow import Node, Value
from convert.targets.migraphx.fusion import ELEMENTWISE, FUSED, MOST_STEPS, past_reshapes
from convert.targets.migraphx.view import ParserView


def is_broadcast_twice(node: Node, view: ParserView) -> bool:
    shape = node.output.shape
    own = [each for each in node.reads() if each.shape != shape and not view.knows(each)]
    if view.version < (2, 14) or shape is None or not own:
        return False
    result = _kernel_result(node)
    kernel = _fused_into(result)
    has_readers = not _is_private(result) and any(it.op in FUSED for _, it, _ in past_reshapes(result))
    if not has_readers and not (view.version < (2, 15) and _has_a_sibling(kernel, view)):
        return False
    others = [each for each in kernel if each.shape != shape and not view.knows(each)]
    return any(
        not view.knows(source)
        for one in own
        for other in others
        if other is not one
        for source in set(_sources(one)).intersection(_sources(other))
    )


def _has_a_sibling(kernel: list[Value], view: ParserView) -> bool:
    """Equal constants are merged, so any constant but a single number may be shared."""
    return any(view.knows(each) and each.size != 1 for each in kernel) or any(
        reader.op in ELEMENTWISE and reader.output.shape == kernel[0].shape and reader.output not in kernel
        for each in kernel[1:]
        if not view.knows(each)
        for reader in each.uses
    )


def _kernel_result(node: Node) -> Value:
    value = node.output
    for _ in range(MOST_STEPS):
        if not _is_private(value) or (reader := next(iter(value.uses))).op not in ELEMENTWISE:
            break
        value = reader.output
    return value


def _fused_into(result: Value) -> list[Value]:
    """What the steps of its shape read, as far back as each has no other reader."""
    values = [result]
    for value in values:
        step = value.producer
        is_fused = value is result or (_is_private(value) and value.shape == result.shape)
        if step and step.op in ELEMENTWISE and is_fused and len(values) < MOST_STEPS:
            values += [each for each in step.reads() if each not in values]
    return values


def _sources(operand: Value) -> list[Value]:
    """The tensors that its broadcast can be moved to."""
    return _fused_into(operand) if _is_private(operand) else [operand]


def _is_private(value: Value) -> bool:
    return len(value.uses) == 1 and not value.is_output
