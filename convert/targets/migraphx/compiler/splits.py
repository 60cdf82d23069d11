"""Reshapes of a view, whose strides MIGraphX's GPU compiler works out from the wrong sizes before 2.16.

It looks for the parts of a split axis at that axis's old position, where other sizes may happen to fit. A
build without assertions goes on with the wrong strides.
"""

import itertools
import operator
from collections.abc import Sequence

from convert.graph.element_types import spans_of
from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY_INPUT, fails
from convert.targets.migraphx.fusion import RESHAPING
from convert.targets.migraphx.layout import Layout
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding


def misread_split(node: Node, view: ParserView) -> Finding | None:
    source = node.operand(0)
    if view.version >= (2, 16) or not source.dims or not node.output.dims or view.knows(source):
        return None
    # From 2.11 on, a row of reshapes and Transposes does its splitting first, in another order of axes.
    start = _before_views(source) if view.version >= (2, 11) else source
    layout, after = view.layouts[start], _reshaped_to(node, source.dims)
    if layout and layout.is_standard:
        return None
    packed = Layout.packed(source.dims)
    is_wrong = _gets_wrong_strides((start is source and layout) or packed, after)
    # A kernel may give an axis of size 1 any stride, such as one that lets it merge with its neighbour.
    may_be_wrong = 1 in source.dims and _gets_wrong_strides(packed, after)
    is_in_a_row = start is not source or any(each.op in RESHAPING for each in node.output.uses)
    if not (is_wrong or may_be_wrong or (is_in_a_row and _split_axes(source.dims, after) > 1)):
        return None
    is_cut = source.producer is not None and source.producer.op in ("Slice", "Split")
    is_seen = is_wrong and is_cut and layout is not None and 1 not in after[1:]
    return fails("splitting the axes of a transposed or sliced tensor", COPY_INPUT, is_seen=is_seen)


def _before_views(value: Value) -> Value:
    while value.producer and value.producer.op in RESHAPING:
        value = value.producer.operand(0)
    return value


def _reshaped_to(node: Node, before: Sequence[int]) -> Sequence[int]:
    if node.op != "SpaceToDepth":
        return node.output.dims or ()
    block = node.attribute("blocksize")
    return (*before[:2], *(part for size in before[2:] for part in (size // block, block)))


def _split_axes(before: Sequence[int], after: Sequence[int]) -> int:
    return sum(any(start < cut < end for cut, _ in spans_of(after)) for start, end in spans_of(before))


def _gets_wrong_strides(layout: Layout, after: Sequence[int]) -> bool:
    found, right = (_strides(layout, after, misreads=each) for each in (True, False))
    return bool(found) and (
        not right or any(size > 1 and a != b for size, a, b in zip(after, found, right, strict=True))
    )


def _strides(layout: Layout, after: Sequence[int], *, misreads: bool) -> list[int]:
    """Of the same memory under the new sizes. Empty where the compiler makes a copy instead."""
    before, old = layout.sizes, 0
    strides: list[int] = []
    while old < len(before) and (new := len(strides)) < len(after):
        if after[new] < before[old]:
            products = _up_to(after[old if misreads else new :], before[old])
            strides += [layout.strides[old] * before[old] // each for each in products]
            taken = int(bool(products))
        else:
            taken = 1 if after[new] == before[old] else len(_up_to(before[old:], after[new]))
            merged = range(old, old + taken - 1)
            if any(layout.strides[at] != layout.strides[at + 1] * before[at + 1] for at in merged):
                return []
            strides.append(layout.strides[old + taken - 1])
        if not taken:
            return []
        old += taken
    is_whole = len(strides) <= len(after) and set(after[len(strides) :]) <= {1}
    return strides + strides[-1:] * (len(after) - len(strides)) if is_whole else []


def _up_to(sizes: Sequence[int], whole: int) -> list[int]:
    """The running products of the first two or more sizes, if they come to `whole`."""
    products = list(itertools.accumulate(sizes, operator.mul))
    return products[: products.index(whole) + 1] if whole in products and sizes[0] != whole else []
