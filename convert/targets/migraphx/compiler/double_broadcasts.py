"""A tensor that reaches one elementwise kernel of MIGraphX through two broadcasts.

The GPU compiler moves a broadcast in front of the step that feeds it, and later merges the two that have
become equal. The kernel then has one input twice, and fusing it with one of several readers fails.
Before 2.15, so does fusing it with another kernel that reads the same tensor.
"""

from collections.abc import Container

from convert.graph.flow import Node, Value
from convert.targets.migraphx.fusion import ELEMENTWISE, FUSED, MOST_STEPS, before_expand, past_reshapes
from convert.targets.migraphx.view import ParserView


def is_broadcast_twice(node: Node, view: ParserView) -> bool:
    shape = node.output.shape
    own = [each for each in node.reads() if each.shape != shape and not view.knows(each)]
    if view.version < (2, 14) or shape is None or not own:
        return False
    kernel = _fused_into(_kernel_result(node))
    if not _meets_another(kernel, view):
        return False
    # Only the later step is reported: equal copies for both would be merged again.
    earlier = {each.producer for each in _fused_into(node.output)[1:] if _is_fused(each, kernel[0])}
    if _is_widened(kernel[0]) and any(earlier.intersection(each.uses) for each in own):
        return True
    others = [each for each in kernel if each.shape != shape and not view.knows(each)]
    return any(
        not view.knows(source)
        for one in own
        for other in others
        if other is not one
        for source in set(_sources(one, kernel)).intersection(_sources(other, kernel))
    )


def is_expanded_twice(expand: Node, view: ParserView) -> bool:
    """Two steps of one kernel read the expanded tensor, or what it was made from."""
    if view.version < (2, 14):
        return False
    spread, origins = _still_broadcast(expand), set(_sources(expand.operand(0)))
    for reader in (each for value in spread for each in value.uses if each.op in ELEMENTWISE):
        kernel = _fused_into(_kernel_result(reader))
        steps = [each.producer for each in kernel if each.producer and _is_fused(each, kernel[0])]
        inputs = [each for step in steps for each in set(step.reads()) if not _is_fused(each, kernel[0])]
        thin = [small for each in inputs if (small := before_expand(each)).shape != kernel[0].shape]
        related = {each for each in thin if not all(map(view.knows, origins.intersection(_sources(each))))}
        reads = sum(each in spread or before_expand(each) in related for each in inputs)
        if reads > 1 and _meets_another(kernel, view):
            return True
    return False


def _still_broadcast(expand: Node) -> list[Value]:
    """Its result, and what is computed from that without a tensor of the full size."""
    values = [expand.output]
    for value in values:
        for step in value.uses:
            is_thin = all(each in values or before_expand(each).shape != value.shape for each in step.reads())
            if step.op in ELEMENTWISE and is_thin and step.output not in values and len(values) < MOST_STEPS:
                values.append(step.output)
    return values


def _is_widened(result: Value) -> bool:
    """That broadcast is moved in front of the kernel, and so gives each of its operands another."""
    return any(
        reader.op in ELEMENTWISE and reader.output.size != value.size
        for value, reader, _ in past_reshapes(result)
    )


def _meets_another(kernel: list[Value], view: ParserView) -> bool:
    result = kernel[0]
    has_readers = not _is_private(result) and any(it.op in FUSED for _, it, _ in past_reshapes(result))
    return has_readers or (view.version < (2, 15) and _has_a_sibling(kernel, view))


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
        if value.producer and _is_fused(value, result) and len(values) < MOST_STEPS:
            values += [each for each in value.producer.reads() if each not in values]
    return values


def _is_fused(value: Value, result: Value) -> bool:
    is_elementwise = value.producer is not None and value.producer.op in ELEMENTWISE
    return is_elementwise and (value is result or (_is_private(value) and value.shape == result.shape))


def _sources(operand: Value, kernel: Container[Value] = ()) -> list[Value]:
    """The tensors that its broadcast can be moved to. The steps of one kernel count as one reader."""
    is_shared_within = not operand.is_output and all(each.output in kernel for each in operand.uses)
    return _fused_into(operand) if _is_private(operand) or is_shared_within else [operand]


def _is_private(value: Value) -> bool:
    return len(value.uses) == 1 and not value.is_output
