"""Gathers by constant indices that MIGraphX's GPU compiler takes for something simpler, and removes.

Its parser makes a Gather of the flattened tensor out of GatherElements and Resize.
"""

import numpy as np

from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import may_fail, miscompiled
from convert.targets.migraphx.fusion import RESHAPING, upstream
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding, gravest

_FIX = "Gather from the flattened tensor by a flat list of positions, and reshape the result."


def mistaken_gather(node: Node, view: ParserView) -> Finding | None:
    data, indices = node.operand(0), node.operand(1)
    if view.version >= (2, 16) or view.knows(data) or not view.knows(indices):
        return None
    if not (data.dims and data.size and indices.dims and indices.size):
        return None
    places = _places(node, data.dims)
    earlier = (each for each in upstream(data) if each.output.size == data.size)
    findings = [_as_a_choice(each, node, places) for each in earlier if each.op == "Concat"]
    if (node.op == "GatherElements" or data.rank == 1) and len(indices.dims) > 1:
        findings += [_as_a_resize(each, node, places) for each in _sources(data)]
    return gravest(findings)


def mistaken_resize(node: Node, view: ParserView) -> Finding | None:
    """Its table can repeat in blocks too. A linear one stacks the neighbours along the first axis."""
    data, after = node.operand(0), node.output.dims
    if view.version >= (2, 16) or view.knows(data) or not (data.size and data.dims and after):
        return None
    is_linear = node.attribute("mode") == "linear"
    scales = node.attribute("scales") or node.operand(2 if node.version > 10 else 1).numbers() or ()
    shrinks = any(new < old for old, new in zip(data.dims, after, strict=False))
    is_odd = shrinks or (after[0] != data.dims[0] if is_linear else any(scale % 1 for scale in scales))
    table = (after[0] << len(after) * is_linear, *after[1:])
    if after == data.dims or not is_odd or not any(_is_a_multiple(table, it) for it in _sources(data)):
        return None
    return miscompiled("takes it for a plain repeat of its input", "Resize by whole factors.", is_seen=False)


def _sources(data: Value) -> list[Value]:
    """It merges a row of reshapes, and moves them past elementwise steps."""
    earlier = (each for each in upstream(data) if each.output.size == data.size)
    return [data, *(each.operand(0) for each in earlier if each.op in RESHAPING)]


def _is_a_multiple(shape: tuple[int, ...], source: Value) -> bool:
    before = source.dims or ()
    return len(before) == len(shape) and not any(new % old for old, new in zip(before, shape, strict=True))


def _places(node: Node, shape: tuple[int, ...]) -> np.ndarray | None:
    """The indices that the compiler sees, unless they are too many for the audit to hold."""
    indices = node.operand(1).contents()
    if indices is None or node.op == "Gather":
        return indices
    if indices.ndim != len(shape):
        return None
    places = list(np.indices(indices.shape))
    places[node.attribute("axis", 0)] = indices
    return np.asarray(np.ravel_multi_index(places, shape, mode="wrap"))


def _as_a_resize(source: Value, node: Node, places: np.ndarray | None) -> Finding | None:
    """It checks that the indices repeat in blocks, but not that the blocks stand in their order."""
    before, after = source.dims or (), node.operand(1).dims or ()
    if not _is_a_multiple(after, source):
        return None
    detail = "takes it for a nearest Resize, and ignores its indices"
    if places is not None:
        blocks = [np.arange(new) // (new // old) for old, new in zip(before, after, strict=True)]
        firsts = [block * (len(block) // old) for block, old in zip(blocks, before, strict=True)]
        if (places != places[np.ix_(*firsts)]).any():
            return None
        if (places == np.ravel_multi_index(np.ix_(*blocks), before)).all():
            return may_fail("a Gather that only repeats elements, and so becomes a broadcast", _FIX)
    is_certain = source is _before_reshapes(node) and (places is not None or before == after)
    return miscompiled(detail, _FIX, is_seen=is_certain)


def _as_a_choice(concat: Node, node: Node, places: np.ndarray | None) -> Finding | None:
    """It reads the indices as a condition, as if they chose between the two parts."""
    shapes, data = [each.dims for each in concat.reads()], node.operand(0)
    if shapes != [node.operand(1).dims] * 2 or concat.attribute("axis") not in (0, -len(shapes[0] or ())):
        return None
    is_reshaped = data.shape != concat.output.shape or (node.op == "GatherElements" and data.rank != 1)
    if not is_reshaped or (places is not None and places.any() != places.all()):
        return None
    detail = "takes it for a choice between the two parts of the Concat before it"
    is_certain = places is not None and _before_reshapes(node) is concat.output
    return miscompiled(detail, _FIX, is_seen=is_certain)


def _before_reshapes(gather: Node) -> Value:
    """As far back as it merges them, which needs axes that are splits and merges of each other."""
    value = gather.operand(0)
    while value.producer and value.producer.op in ("Flatten", "Reshape"):
        source = value.producer.operand(0)
        old, new = (np.cumprod(each.dims or (), dtype=int) for each in (source, value))
        if any(a % b and b % a for a in old for b in new):
            break
        value = source
    return value
