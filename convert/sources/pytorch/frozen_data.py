"""Finds where a trace takes a value out of its inputs into Python, and so records it for every input.

The tracer warns of sizes just as it does of values. So the traced graph is asked what each one follows from.
"""

import ast
import functools
import linecache
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

_READS = frozenset(
    {
        *("__array__", "__bool__", "__complex__", "__contains__", "__float__", "__index__", "__int__"),
        *("allclose", "equal", "is_nonzero", "item", "numpy", "tensor", "tolist"),
    }
)
_BUILD_FROM_LISTS = ("as_tensor", "asarray", "new_tensor")
_DATA = torch.Tensor.data  # it leaves the trace
_COUNTS = frozenset({"__len__", "__iter__"})
_GIVE_SIZES = frozenset({"aten::size", "aten::numel", "aten::dim", "aten::_shape_as_tensor"})
_TAKE_ONLY_A_SHAPE = frozenset(
    f"aten::{name}"
    for name in "empty_like full_like new_empty new_full new_ones new_zeros ones_like zeros_like".split()  # noqa: SIM905
)
_TAKE_ONLY_THE_FIRST = frozenset({"aten::expand_as", "aten::reshape_as", "aten::type_as", "aten::view_as"})
_SIZED_BY_VALUES = ("nonzero", "masked_select", "unique", "nms", "argwhere")
_ONLY_TELL = ("_assert", "print", "warn", "warning", "warning_once", "info", "debug", "error")
_TORCH = f"{Path(torch.__file__).parent}/"
# torchvision's detectors read their number of boxes, and take another path for it when they are traced.
_WRITTEN_FOR_TRACING = ("/torchvision/models/detection/", "/torchvision/ops/")
_VALUES, _SHAPE = 1, 2  # what of a tensor follows from the inputs' values


class FrozenData(torch.overrides.TorchFunctionMode):
    """Enter it inside a trace. It adds to `places`."""

    def __init__(self, inputs: Sequence[torch.Tensor], places: list[str]) -> None:
        super().__init__()
        self._places = places
        self._results = WeakIdKeyDictionary()
        self._follows = {_traced(each).unique(): _VALUES for each in inputs}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _BUILD_FROM_LISTS:
            read = [it for each in args if isinstance(each, list | tuple) for it in each]
        else:
            read = args if name in (*_READS, *_COUNTS) or getattr(func, "__self__", None) is _DATA else []
        if self._follows_any(read) & (_SHAPE if name in _COUNTS else _VALUES):
            self._note_caller()
        result = func(*args, **(kwargs or {}))
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if writes and args and torch.is_tensor(args[0]) and self._follows_any(args[1:]):
            self._note_write(args[0])
        if torch.is_tensor(result):
            self._results[result] = None
        return result

    def _note_write(self, target: torch.Tensor) -> None:
        """The trace does not show that a write to a view changes the whole, and its other views."""
        whole = target if target._base is None else target._base
        views = [each for each in self._results if each is whole or each._base is whole]
        # A Linear layer's result is a view of a tensor that the trace has not seen, and must not be asked of.
        for each in (
            [] if isinstance(whole, torch.nn.Parameter) else [*views, *[whole] * (not whole.requires_grad)]
        ):
            self._follows[_traced(each).unique()] = self._follows_any([each]) | _VALUES

    def _follows_any(self, arguments: Sequence[Any]) -> int:
        found = 0
        for each in arguments:
            if isinstance(each, list | tuple):
                found |= self._follows_any(each)
            elif torch.is_tensor(each) and not isinstance(each, torch.nn.Parameter):
                found |= self._follows_of(_traced(each))
        return found

    def _follows_of(self, start: Any) -> int:
        pending = [start]
        while pending:
            node = (value := pending[-1]).node()
            if value.unique() in self._follows:
                pending.pop()
            elif unknown := [each for each in node.inputs() if each.unique() not in self._follows]:
                pending += unknown
            else:
                self._follows[value.unique()] = _passed_on(
                    node, [self._follows[it.unique()] for it in node.inputs()]
                )
        return self._follows[start.unique()]

    def _note_caller(self) -> None:
        own = (each for each in reversed(traceback.extract_stack()) if each.filename != __file__)
        frame = next(each for each in own if not each.filename.startswith(_TORCH))
        place = (
            f"{Path(frame.filename).name}, line {frame.lineno}{f' ({frame.line[:80]})' if frame.line else ''}"
        )
        if any(part in frame.filename for part in _WRITTEN_FOR_TRACING):
            return
        if place not in self._places and frame.lineno not in _checking_lines(
            "".join(linecache.getlines(frame.filename))
        ):
            self._places.append(place)


def _traced(tensor: torch.Tensor) -> Any:
    return torch._C._get_value_trace(tensor)  # type: ignore[attr-defined]


def _passed_on(node: Any, operands: list[int]) -> int:
    kind, found = node.kind(), functools.reduce(int.__or__, operands, 0)
    if kind in _GIVE_SIZES:
        return _VALUES * bool(found & _SHAPE)
    if kind in _TAKE_ONLY_A_SHAPE and not operands[0] & _SHAPE:
        return functools.reduce(int.__or__, operands[1:], 0)
    if kind in _TAKE_ONLY_THE_FIRST:
        return operands[0] | found & _SHAPE
    masks = list(node.inputsAt(1).node().inputs()) if kind == "aten::index" else []
    selects = any(each.isCompleteTensor() and each.type().scalarType() == "Bool" for each in masks)
    selects |= any(word in kind for word in _SIZED_BY_VALUES) or (
        kind == "aten::where" and len(operands) == 1
    )
    return found | _SHAPE * bool(selects and found)


@functools.lru_cache(maxsize=16)
def _checking_lines(source: str) -> frozenset[int]:
    """Those of assertions, of messages, and of an `if` that only raises or warns. They change no result."""

    def only_tells(statement: ast.stmt) -> bool:
        call = statement.value if isinstance(statement, ast.Expr) else None
        name = ast.unparse(call.func).rpartition(".")[2] if isinstance(call, ast.Call) else ""
        if isinstance(statement, ast.If):
            return all(map(only_tells, (*statement.body, *statement.orelse)))
        return isinstance(statement, ast.Assert | ast.Raise) or name in _ONLY_TELL

    statements = (
        each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.stmt) and only_tells(each)
    )
    return frozenset(line for each in statements for line in range(each.lineno, (each.end_lineno or 0) + 1))
