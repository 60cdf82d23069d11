"""Cuts a failing case down: its end, its beginning, nodes in between, and attributes."""

import contextlib

import onnx

from tests.fuzz.builder import UnfitError, port
from tests.fuzz.cases import pruned
from tests.fuzz.rounding import values_of


def shrink(case, still_fails):
    while smaller := next(filter(still_fails, _smaller(case)), None):
        case = smaller
    return case


def _smaller(case):
    values = case.feed | values_of(case)
    if case.fp16:
        yield pruned(case.model, case.feed, False)
    for edit in (_end_at, _begin_after, _skip, _forget_attribute):
        order = range(len(case.model.graph.node))
        for at in reversed(order) if edit is _begin_after else order:
            for model in edit(case.model, at, values):
                with contextlib.suppress(UnfitError):
                    if _size(found := pruned(model, values, case.fp16)) < _size(case):
                        yield found


def _size(case):
    graph = case.model.graph
    return len(graph.node), len(graph.output), sum(len(node.attribute) for node in graph.node)


def _copy(model):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def _end_at(model, at, values):
    for name in filter(None, model.graph.node[at].output):
        copy = _copy(model)
        del copy.graph.output[:]
        copy.graph.output.append(port(name, values[name]))
        yield copy


def _begin_after(model, at, values):
    copy = _copy(model)
    node = copy.graph.node.pop(at)
    if node.op_type != "Constant" and not {each.name for each in model.graph.output} & set(node.output):
        copy.graph.input.extend(port(name, values[name]) for name in node.output if name)
        yield copy


def _skip(model, at, values):
    copy = _copy(model)
    node = copy.graph.node.pop(at)
    if node.input and node.input[0] in values:
        for reader in copy.graph.node:
            reader.input[:] = [node.input[0] if name == node.output[0] else name for name in reader.input]
        yield copy


def _forget_attribute(model, at, values):
    for position in range(len(model.graph.node[at].attribute)):
        copy = _copy(model)
        del copy.graph.node[at].attribute[position]
        yield copy
