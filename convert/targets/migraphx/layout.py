"""The strides that MIGraphX's parser gives each tensor.

To MIGraphX, a Transpose, a Slice or an Expand is only another view of the same memory, and most operators
keep their input's order of axes. A scalar is a tensor of one element whose stride is 0.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from convert.graph.flow import Node, Value

_OPEN_SIZE = 7  # any size above 1 gives the same answers


@dataclass(frozen=True)
class Layout:
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def packed(cls, sizes: tuple[int, ...], order: Sequence[int] = ()) -> "Layout":
        """`order` lists the axes from the slowest to the fastest."""
        order = order if len(order) == len(sizes) else range(len(sizes))
        strides = {axis: math.prod(sizes[each] for each in order[at + 1 :]) for at, axis in enumerate(order)}
        return cls(sizes, tuple(strides[axis] for axis in range(len(sizes))))

    @property
    def order(self) -> tuple[int, ...]:
        return tuple(sorted(range(len(self.sizes)), key=lambda at: (-self.strides[at], -self.sizes[at])))

    @property
    def is_standard(self) -> bool:
        return self._matches(Layout.packed(self.sizes))

    @property
    def is_packed(self) -> bool:
        return self._matches(Layout.packed(self.sizes, self.order))

    @property
    def is_broadcast(self) -> bool:
        return 0 in self.strides

    @property
    def is_scalar(self) -> bool:
        return not any(self.strides)

    def broadcast_to(self, sizes: tuple[int, ...]) -> "Layout":
        extra = len(sizes) - len(self.sizes)
        if extra < 0:  # a loop's body can widen a tensor past the rank that was inferred
            return Layout.packed(sizes)
        pairs = zip(self.sizes, self.strides, sizes[extra:], strict=False)
        kept = tuple(stride if old == new else 0 for old, stride, new in pairs)
        return Layout(sizes, ((0,) * extra + kept)[: len(sizes)])

    def _matches(self, other: "Layout") -> bool:
        return all(
            size == 1 or a == b for size, a, b in zip(self.sizes, self.strides, other.strides, strict=True)
        )


class Layouts:
    """Of one partition, worked out when it is first asked. None stands for any layout at all."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._waiting = nodes
        self._known: dict[Value, Layout | None] = {}
        # The runtime moves a Transpose on towards another one, past nodes that would have undone its layout.
        self.transposes_move = sum(node.op == "Transpose" for node in nodes) > 1

    def __getitem__(self, value: Value) -> Layout | None:
        waiting, self._waiting = self._waiting, ()
        for node in waiting:
            self._known |= {each: self._of_output(node, each) for each in node.outputs if each}
        return self._known[value] if value in self._known else _fresh(value)

    def _of_output(self, node: Node, value: Value) -> Layout | None:
        rule = _RULES.get(node.op, _like_the_first)
        if value.shape == () and node.op in _NEVER_SCALAR:
            return Layout.packed((1,))
        if rule is _standard:
            return _fresh(value)
        inputs = [self[each] for each in node.inputs if each]
        if (sizes := _sizes(value)) is None or None in inputs or not inputs:
            unchanged = rule not in _VIEWS and all(each and each.is_standard for each in inputs)
            return _fresh(value) if unchanged else None
        return rule(self, node, sizes, [each for each in inputs if each])


LayoutRule = Callable[[Layouts, Node, tuple[int, ...], list[Layout]], Layout | None]


def _sizes(value: Value) -> tuple[int, ...] | None:
    if value.shape is None:
        return None
    return tuple(size if isinstance(size, int) else _OPEN_SIZE for size in value.shape) or (1,)


def _fresh(value: Value) -> Layout:
    return Layout((1,), (0,)) if value.shape == () else Layout.packed(_sizes(value) or (_OPEN_SIZE,))


def _standard(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout:
    return Layout.packed(sizes)


def _like_the_first(
    layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]
) -> Layout | None:
    first = inputs[0]
    if first.is_scalar and first.sizes == sizes:
        return first
    result = Layout.packed(sizes, () if first.is_broadcast and len(inputs) == 1 else first.order)
    # Some such operators keep a broadcast input's order, and some do not.
    return None if first.is_broadcast and not result.is_standard else result


def _in_order(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout:
    """A broadcast axis has the stride 0, and so becomes the fastest one."""
    return Layout.packed(sizes, inputs[0].order)


def _same(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout | None:
    return Layout(sizes, inputs[0].strides) if len(sizes) == len(inputs[0].sizes) else None


def _transpose(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout | None:
    strides = inputs[0].strides
    order = node.attribute("perm") or range(len(sizes))[::-1]
    return (
        Layout(sizes, tuple(strides[at] for at in order)) if sorted(order) == [*range(len(strides))] else None
    )


def _slice(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout | None:
    steps = node.operand(4).numbers() if node.input(4) else [1]
    if not steps or set(steps) - {1, -1}:
        return None
    view = _same(layouts, node, sizes, inputs)
    return Layout.packed(sizes, view.order) if view and -1 in steps else view


def _expand(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout:
    return inputs[0].broadcast_to(sizes)


def _clip(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout | None:
    return (_elementwise if len(inputs) == 2 else _same)(layouts, node, sizes, inputs)


def _elementwise(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout:
    operands = [each.broadcast_to(sizes) for each in inputs[node.op == "Where" :]]
    if len(operands) == 1 or (len(set(operands)) == 1 and operands[0].is_packed):
        return operands[0]
    whole = [each for each in operands if each.is_packed] or operands
    if sizes == (1,):
        return whole[0] if node.op == "Where" else Layout.packed(sizes)
    # The runtime can move a Transpose past a Where by its condition too.
    moved = [each.broadcast_to(sizes) for each in inputs] if layouts.transposes_move else whole
    return _by_majority(layouts, node, sizes, moved)


def _by_majority(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout:
    if len(inputs) == 1 and inputs[0].is_packed and node.op != "Concat":
        return inputs[0]
    votes = Counter(each.order for each in inputs if not each.is_broadcast)
    layouts_by_votes = [
        Layout.packed(sizes, order) for order in sorted(votes, key=lambda it: (-votes[it], it))
    ]
    if layouts.transposes_move:
        layouts_by_votes.sort(key=lambda each: each.is_standard)
    return next(iter(layouts_by_votes), Layout.packed(sizes))


def _reshaped(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout | None:
    """A copy, unless only axes of size 1 change: then the runtime may make it part of a Transpose."""
    first = inputs[0]
    keeps_axes = [size for size in sizes if size != 1] == [size for size in first.sizes if size != 1]
    may_move = len(sizes) == len(first.sizes) if node.op == "Reshape" else layouts.transposes_move
    if keeps_axes and may_move and first.is_packed and not first.is_standard:
        return None
    return _fresh(node.output) if node.op == "Squeeze" else Layout.packed(sizes)


def _reduced(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout | None:
    """Without keepdims, the axes that remain keep their order."""
    first = inputs[0]
    if len(sizes) == len(first.sizes) and node.output.shape != ():
        return Layout.packed(sizes, first.order)
    stays_ordered = first.is_standard or sum(size != 1 for size in sizes) < 2
    return _fresh(node.output) if stays_ordered else None


def _cropped(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout | None:
    """With unequal padding, MIGraphX computes a larger result and slices it."""
    pads = node.attribute("pads", [])
    is_even = pads[: len(pads) // 2] == pads[len(pads) // 2 :] and "SAME" not in node.attribute(
        "auto_pad", ""
    )
    is_copied = node.input(2) or node.attribute("count_include_pad")  # by adding the bias; or padded first
    return Layout.packed(sizes, inputs[0].order) if is_even or is_copied else None


def _unchanged_if_idle(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout:
    if sizes == inputs[0].sizes:
        return inputs[0]
    return Layout.packed(sizes, () if node.op in ("Resize", "Upsample") else inputs[0].order)


def _reversed(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout | None:
    """Slices are reversed and joined, but a single sequence of length 1 stays a view."""
    return Layout.packed(sizes) if inputs[0] == Layout.packed(sizes) else None


def _einsum(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout | None:
    return _fresh(node.output) if sum(size != 1 for size in sizes) < 2 else None


def _recurrent(layouts: Layouts, node: Node, sizes: tuple[int, ...], inputs: list[Layout]) -> Layout | None:
    return None if node.attribute("layout") else Layout.packed(sizes)


def _for(operators: str, rule: LayoutRule) -> dict[str, LayoutRule]:
    return dict.fromkeys(operators.split(), rule)


_NEVER_SCALAR = ("DequantizeLinear", "DynamicQuantizeLinear", "GatherND", "QuantizeLinear")
_VIEWS = (_transpose, _slice, _same, _expand, _cropped, _einsum)
_RULES: dict[str, LayoutRule] = {
    **_for("ConstantOfShape DepthToSpace EyeLike Flatten Gather GatherElements GatherND Gemm", _standard),
    **_for(
        "GroupNormalization MatMul MatMulInteger OneHot QLinearMatMul Range Shape SpaceToDepth", _standard
    ),
    **_for("ArgMax ArgMin GridSample If Loop NonMaxSuppression NonZero RoiAlign Size TopK", _standard),
    **_for("Add And BitwiseAnd Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min", _elementwise),
    **_for("Mod Mul Or Pow PRelu Sub Sum Where Xor", _elementwise),
    **_for("Cast CastLike Dropout Identity LRN Split", _same),
    **_for("Conv DynamicQuantizeLinear GlobalAveragePool GlobalLpPool GlobalMaxPool MaxPool", _in_order),
    **_for("Reshape Squeeze Unsqueeze", _reshaped),
    **_for("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin", _reduced),
    **_for("ReduceProd ReduceSum ReduceSumSquare", _reduced),
    **_for("AveragePool ConvTranspose LpPool", _cropped),
    **_for("Pad Resize Tile Upsample", _unchanged_if_idle),
    **_for("GRU LSTM RNN", _recurrent),
    "Clip": _clip,
    "Concat": _by_majority,
    "Einsum": _einsum,
    "Expand": _expand,
    "ReverseSequence": _reversed,
    "Slice": _slice,
    "Transpose": _transpose,
}
