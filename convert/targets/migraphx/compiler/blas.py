"""Layouts that MIGraphX describes wrongly to its BLAS library, which takes one batch stride for a tensor."""

import math

from convert.graph.flow import Node, Value
from convert.targets.migraphx.compiler.findings import COPY_INPUT, miscompiled
from convert.targets.migraphx.fusion import (
    ARITHMETIC,
    CUTS,
    FUSED,
    MOST_STEPS,
    RESHAPING,
    before_expand,
    past_reshapes,
    upstream,
)
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

# For each product, the position of its second operand.
PRODUCTS = {"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}
_READ_ANY_LAYOUT = frozenset({*FUSED, "Gather"})
_WRONG_STRIDE = "steps through the batches by the stride of the last batch axis, which has size 1"


def thin_batch(node: Node, view: ParserView) -> Finding | None:
    """In a view or a broadcast, the stride of that axis says nothing about the axes before it."""
    batch = _batch_of(node)
    if not _is_thin(batch) or view.knows(node.output):
        return None
    is_cut = any(reader.op in CUTS for _, reader, _ in past_reshapes(node.output))
    if not is_cut and all(_is_plain(node.operand(at), batch, view) for at in (0, PRODUCTS[node.op])):
        return None
    return miscompiled(_WRONG_STRIDE, "Take that axis out of both operands.", is_seen=False)


def restored_batch(node: Node, view: ParserView) -> Finding | None:
    """It moves a reshape behind the product, which so gets the batch axes of the tensor before that."""
    for operand, flag in zip(node.reads(), ("transA", "transB"), strict=False):
        before = [] if view.knows(operand) else list(upstream(operand))
        is_turned = node.attribute(flag) or any(it.op == "Transpose" for it in before)
        for source in (it.operand(0) for it in before if it.op in ("Flatten", "Reshape")):
            dims = source.dims or ()
            is_kept = set(dims[-2:]) & set((operand.dims or ())[-2:])
            # Behind a Transpose, any of its axes can end up as the last batch axis.
            may_be_thin = is_turned and len(dims) - dims.count(1) > 2 and 1 in dims[1:]
            if (may_be_thin or (is_kept and _is_thin(dims[:-2]))) and not _is_plain(source, dims[:-2], view):
                return miscompiled(_WRONG_STRIDE, COPY_INPUT, is_seen=False)
    return None


def thinned_batch(node: Node, view: ParserView) -> Finding | None:
    """It moves a Slice in front of the product, where that can leave the last batch axis one element."""
    whole = node.operand(0).shape or ()
    if view.knows(node.operand(0)) or all(
        (it.shape or ()).count(1) <= whole.count(1) for it in node.outputs if it
    ):
        return None
    batches = (_batch_of(each) for each in upstream(node.operand(0), CUTS) if each.op in PRODUCTS)
    if any(math.prod(each[:-1]) > 1 for each in batches):
        return miscompiled(f"moves it in front of a product, and {_WRONG_STRIDE}", COPY_INPUT, is_seen=False)
    return None


def transposed_batch(node: Node, view: ParserView) -> Finding | None:
    """It has rocBLAS write the product transposed, yet hands it all the batches' rows as one matrix."""
    shape = node.operand(0).shape or ()
    rank = len(shape)
    if rank < 3 or set(shape[:-3]) - {1} or 1 in shape[-3:-1] or view.knows(node.output):
        return None
    if list(node.attribute("perm") or ()) != [*range(rank - 3), rank - 2, rank - 3, rank - 1]:
        return None
    is_copied = node.output.is_output or any(it.op not in _READ_ANY_LAYOUT for it in node.output.uses)
    values = [node.operand(0)] if is_copied else []
    for value in values:
        if not (step := value.producer) or not step.sole_consumer() or len(values) > MOST_STEPS:
            continue
        if step.op in ("Gemm", "MatMul") and set((before_expand(step.operand(1)).shape or ())[:-2]) <= {1}:
            detail = (
                "merges it into the product before it, and has rocBLAS write the rows to the wrong places"
            )
            return miscompiled(detail, COPY_INPUT, is_seen=False)
        values += (
            step.reads() if step.op in (*ARITHMETIC, "Identity", "Reshape", "Squeeze", "Unsqueeze") else ()
        )
    return None


def _batch_of(product: Node) -> tuple[int, ...]:
    """A vector operand leaves the result without one of its two matrix axes."""
    vectors = sum(product.operand(at).rank == 1 for at in (0, PRODUCTS[product.op]))
    return (product.output.dims or ())[: vectors - 2]


def _is_thin(batch: tuple[int, ...]) -> bool:
    return batch[-1:] == (1,) and math.prod(batch) > 1


def _is_plain(operand: Value, batch: tuple[int, ...], view: ParserView) -> bool:
    """One matrix for all batches, or a tensor that is stored whole and in order."""
    if (operand.rank or 0) <= 2:  # unless a reshape is merged with its broadcast
        return view.knows(operand) or not any(each.op in (*RESHAPING, "Expand") for each in upstream(operand))
    if (operand.dims or ())[:-2] != batch:
        return False
    layout = view.layouts[operand]
    is_view = any(each.op in (*CUTS, "Expand", "Transpose") for each in upstream(operand))
    return view.knows(operand) or bool(layout and layout.is_standard and not is_view)
