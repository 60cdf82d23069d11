"""Tensors with operators, so that a rule reads like the formula that it builds.

Only Greater and Less compare floats here. MIGraphX writes GreaterOrEqual as Not(Less), which holds
for NaN, and on the host its Equal is false for two infinities.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from convert.graph.element_types import moves_only_ones


class NotRewritableError(Exception):
    """A rule has no exact form for this node. The message is a clause that says why."""


class Builder(Protocol):
    opset: int

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Expr: ...
    def integers(self, values: Sequence[int]) -> Expr: ...
    def known(self, tensor: Expr) -> np.ndarray | None: ...
    def op(self, op_type: str, *inputs: Expr | None, **attributes: Any) -> Expr: ...


@dataclass(frozen=True)
class Expr:
    site: Builder
    value: ir.Value

    # NumPy must hand `array * expr` to the reflected operators.
    __array_ufunc__ = None

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.value.dtype is None:
            raise NotRewritableError("the type of one of its tensors is unknown")
        return self.value.dtype.numpy()

    @property
    def shape(self) -> tuple[int, ...]:
        if self.value.shape is None or not self.value.shape.is_static():
            raise NotRewritableError("the shape of one of its tensors is not fixed")
        return self.value.shape.numpy()

    @property
    def rank(self) -> int:
        if self.value.shape is None:
            raise NotRewritableError("the shape of one of its tensors is not fixed")
        return len(self.value.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def apply(self, op_type: str, *others: Operand, **attributes: Any) -> Expr:
        """Numbers and arrays among the other inputs become constants of this tensor's type."""
        return self.site.op(op_type, self, *map(self.like, others), **attributes)

    def like(self, operand: Operand) -> Expr:
        return operand if isinstance(operand, Expr) else self.site.constant(operand, self.dtype)

    def __add__(self, other: Operand) -> Expr:
        return self if _is(other, 0) else self.apply("Add", other)

    def __sub__(self, other: Operand) -> Expr:
        return self if _is(other, 0) else self.apply("Sub", other)

    def __rsub__(self, other: Operand) -> Expr:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Expr:
        return self if _is(other, 1) else self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Expr:
        return self if _is(other, 1) else self.apply("Div", other)

    def __gt__(self, other: Operand) -> Expr:
        return self.apply("Greater", other)

    def __lt__(self, other: Operand) -> Expr:
        return self.apply("Less", other)

    def __and__(self, other: Expr) -> Expr:
        return self.apply("And", other)

    def __or__(self, other: Expr) -> Expr:
        return self.apply("Or", other)

    def __invert__(self) -> Expr:
        return self.apply("Not")

    def where(self, condition: Expr | np.ndarray, otherwise: Operand) -> Expr:
        mask = condition if isinstance(condition, Expr) else self.site.constant(condition, bool)
        return self.site.op("Where", mask, self, self.like(otherwise))

    def clamp(self, low: Operand, high: Operand) -> Expr:
        """NaN becomes `low`, so the result is always safe as an index."""
        raised = self.where(self > low, low)
        return raised.where(raised < high, high)

    def clamp_index(self, low: int, high: int) -> Expr:
        """For integers. The order lets the audit see that the result is at least `low`."""
        if self.site.opset < 12:  # Max and Min take only floats
            return self.clamp(low, high)
        return self.apply("Min", high).apply("Max", low)

    def cast(self, dtype: DTypeLike) -> Expr:
        wanted = np.dtype(dtype)
        return self if wanted == self.dtype else self.apply("Cast", to=int(ir.DataType.from_numpy(wanted)))

    def widened(self) -> Expr:
        """In FP32, unless it is float64 already."""
        return self if self.dtype == np.float64 else self.cast(np.float32)

    def reshape(self, *shape: int) -> Expr:
        if 0 in shape or not self.size:
            raise NotRewritableError("one of its tensors is empty")
        sizes = tuple(self.size // -math.prod(shape) if size == -1 else size for size in shape)
        if sizes == self.shape:
            return self
        # MIGraphX takes an empty list of sizes for one that is not known yet.
        return self.apply("Reshape", self.site.integers(sizes)) if sizes else self.squeeze(*range(self.rank))

    def squeeze(self, *axes: int) -> Expr:
        if self.site.opset < 13:
            return self.apply("Squeeze", axes=list(axes))
        return self.apply("Squeeze", self.site.integers(axes))

    def transpose(self, *order: int) -> Expr:
        if moves_only_ones(self.shape, order):
            return self.reshape(*(self.shape[axis] for axis in order))
        return self.apply("Transpose", perm=list(order))

    def slice(self, axis: int, start: int, end: int) -> Expr:
        if (start, end) == (0, self.shape[axis]):
            return self
        if self.site.opset < 10:
            return self.apply("Slice", starts=[start], ends=[end], axes=[axis])
        return self.apply("Slice", *(self.site.integers([number]) for number in (start, end, axis)))

    def take(self, axis: int, indices: Expr | np.ndarray) -> Expr:
        if isinstance(indices, Expr):
            return self.apply("Gather", indices, axis=axis)
        if indices.ndim == 1 and indices.size and (np.diff(indices) == 1).all():
            return self.slice(axis, int(indices[0]), int(indices[-1]) + 1)
        return self.apply("Gather", self.site.constant(indices, np.int32), axis=axis)

    def pad(self, before: Sequence[int], after: Sequence[int], fill: Expr | None = None) -> Expr:
        if self.site.opset < 11:
            return self.apply("Pad", pads=[*before, *after])
        return self.apply("Pad", self.site.integers([*before, *after]), *([fill] if fill else []))

    def reduce(self, op_type: str, *axes: int, keepdims: int = 0) -> Expr:
        if self.site.opset < (13 if op_type == "ReduceSum" else 18):
            return self.apply(op_type, axes=list(axes), keepdims=keepdims)
        return self.apply(op_type, self.site.integers(axes), keepdims=keepdims)


Operand = Expr | ArrayLike


def along(axis: int, rank: int, array: np.ndarray) -> np.ndarray:
    """Shaped to broadcast against a tensor of that rank, with its first axis at `axis`."""
    return array.reshape(array.shape + (1,) * (rank - axis - array.ndim))


def _is(operand: Operand, number: int) -> bool:
    return isinstance(operand, int | float) and operand == number
