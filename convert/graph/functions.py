"""A model's own functions, counted before they are expanded."""

from functools import cache

import onnx

from convert.graph.limits import MAX_NESTING, MAX_NODES, LimitError
from convert.graph.walk import STANDARD_DOMAINS, all_nodes

FunctionKey = tuple[str, str, str]


class RecursiveFunctionError(Exception):
    """Its argument is the function's name."""


def function_key(domain: str, name: str, overload: str) -> FunctionKey:
    return "" if domain in STANDARD_DOMAINS else domain, name, overload


def functions_of(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {function_key(each.domain, each.name, each.overload): each for each in model.functions}


def check_expansion(model: onnx.ModelProto) -> None:
    """Count before expanding: a few functions that each call the next twice make millions of nodes."""
    functions = functions_of(model)
    active: list[FunctionKey] = []

    def size_of(graph: onnx.GraphProto | onnx.FunctionProto) -> int:
        keys = (function_key(node.domain, node.op_type, node.overload) for node in all_nodes(graph))
        return sum(expanded(key) if key in functions else 1 for key in keys)

    @cache
    def expanded(key: FunctionKey) -> int:
        if key in active:
            raise RecursiveFunctionError(key[1])
        if len(active) >= MAX_NESTING:
            raise LimitError.nesting()
        active.append(key)
        size = 1 + size_of(functions[key])
        active.pop()
        return size

    if size_of(model.graph) > MAX_NODES:
        raise LimitError.nodes()
