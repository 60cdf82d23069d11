"""What MIGraphX gets wrong in operators that move, select or create elements."""

from collections.abc import Callable

import numpy as np

from convert.graph.flow import Node
from convert.targets.advice import EVALUATION_MODE
from convert.targets.migraphx.fusion import ABSORB_PADDING, MAY_BE_DROPPED, MOST_STEPS
from convert.targets.migraphx.hazards_resize import resize
from convert.targets.migraphx.provenance import (
    has_infinite_constant,
    is_float,
    is_never_negative,
)
from convert.targets.migraphx.view import ParserView, differs, ignored
from convert.targets.reasons import Finding, Hazard

_INT64_MAX = 2**63 - 1
_AS_CONCAT = "Concatenate the padding instead."


def _nms(node: Node, view: ParserView) -> Finding:
    detail = "MIGraphX pads its output with zero rows, which read as detections of box 0"
    return Finding(
        Hazard.NMS_PADDED_OUTPUT, detail, "Take it out of the source model, and suppress boxes afterwards."
    )


def _non_zero(node: Node, view: ParserView) -> Finding | None:
    if view.knows(node.input(0)):
        return None
    detail = "MIGraphX pads its output with zeros, which read as the first element's index"
    return Finding(Hazard.NONZERO_PADDED_OUTPUT, detail, "Select with Where and a mask instead.")


def _pad(node: Node, view: ParserView) -> Finding | None:
    pads = node.attribute("pads") or node.operand(1).numbers() or ()
    if min(pads, default=0) < 0:
        return differs("MIGraphX cannot crop by negative pads", "Crop with a Slice.")
    if node.attribute("mode") != "constant" or not any(pads):
        return None
    (fill, *_) = node.operand(2).numbers() or [node.attribute("value", 0)]
    if not np.isfinite(fill):
        return differs("MIGraphX cannot pad with a value that is not finite", _AS_CONCAT)
    rank = len(pads) // 2
    is_spatial = not (node.input(3) or any(pads[:2]) or any(pads[rank : rank + 2]))
    for reader in windows_that_absorb_padding(node):
        if reader.op == "Conv":
            is_alike = fill == 0 and not has_own_padding(reader)
        else:
            is_alike = fill == 0 and is_never_negative(node.operand(0)) and not reader.attribute("ceil_mode")
        if not (is_spatial and is_alike and reader.op != "GlobalMaxPool"):
            return differs(
                f"MIGraphX merges it into the {reader.op} behind it, which pads otherwise", _AS_CONCAT
            )
    return None


def windows_that_absorb_padding(node: Node) -> list[Node]:
    """Also those behind nodes that change nothing, since the compiler drops these first."""
    padded, windows = node.output, []
    for value in (values := [padded]):
        for reader in (each for each, at in value.uses.items() if 0 in at):
            if reader.op in ABSORB_PADDING:
                windows += [reader] * ((value.shape, value.type) == (padded.shape, padded.type))
            elif _may_be_dropped(reader) and len(values) < MOST_STEPS:
                values.append(reader.output)
    return windows


def _may_be_dropped(node: Node) -> bool:
    if node.op == "Transpose":  # only with one that undoes it
        return any(each and each.op == "Transpose" for each in (node.operand(0).producer, *node.output.uses))
    is_alone = node.op not in ("Max", "Mean", "Min", "Sum") or len(node.inputs) == 1
    return node.op in MAY_BE_DROPPED and is_alone and node.output.size == node.operand(0).size


def has_own_padding(window: Node) -> bool:
    return any(window.attribute("pads", ())) or "SAME" in window.attribute("auto_pad", "")


def _slice(node: Node, view: ParserView) -> Finding | None:
    """To go backwards, it adds 1 to both ends and exchanges them."""
    starts, ends, axes, steps = (node.operand(position).numbers() for position in range(1, 5))
    shape = node.operand(0).shape or ()
    for start, end, axis, step in zip(starts or (), ends or (), axes or range(64), steps or (), strict=False):
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        if step < 0 and (_INT64_MAX in (start, end) or (isinstance(size, int) and start < -size)):
            detail = "MIGraphX returns nothing when it slices backwards from this far outside the tensor"
            return differs(detail, "Give a start and an end within the axis; -1 is its last element.")
    is_joined = all(reader.op == "Concat" for reader in node.output.uses)  # reported there
    return _NEGATIVE_LENGTH if _ends_before_it_starts(node) and not is_joined else None


def _ends_before_it_starts(node: Node | None) -> bool:
    if node is None or node.op != "Slice" or node.output.size != 0:
        return False
    starts, ends = (
        node.attribute(name) or node.operand(at).numbers() for at, name in enumerate(("starts", "ends"), 1)
    )
    axes, shape = node.attribute("axes") or node.operand(3).numbers() or range(64), node.operand(0).dims or ()
    steps = node.operand(4).numbers() or [1] * len(shape)
    for start, end, axis, step in zip(starts or (), ends or (), axes, steps, strict=False):
        first, last, _ = slice(start, end, step).indices(shape[axis]) if shape else (0, 0, 0)
        if (last - first) * step < 0:
            return True
    return False


def _concat(node: Node, view: ParserView) -> Finding | None:
    return _NEGATIVE_LENGTH if any(_ends_before_it_starts(each.producer) for each in node.reads()) else None


def _gather(node: Node, view: ParserView) -> Finding | None:
    indices = node.operand(1)
    if indices.rank is None or indices.stored or not (layout := view.layouts[indices]):
        return None
    if indices.rank == 0 and not layout.is_scalar:
        return differs("MIGraphX takes its computed scalar index for a list, and adds an axis", _WITH_LISTS)
    return None


_NEGATIVE_LENGTH = differs(
    "MIGraphX gives a negative length to a slice that ends before it starts",
    "Remove the empty tensor from the model.",
)
_WITH_LISTS = "Compute with tensors of one element in place of scalars."


def _unsqueeze(node: Node, view: ParserView) -> Finding | None:
    """It returns a scalar unchanged, whatever the axes."""
    source = node.operand(0)
    if source.size != 1 or (source.rank or 0) > 1 or node.output.rank is None:
        return None
    layout = view.layouts[source]
    rank = 1 if layout and layout.is_scalar else 1 + node.output.rank - (source.rank or 0)
    return (
        None if rank == node.output.rank else differs("MIGraphX gives its result another rank", _WITH_LISTS)
    )


def _negative_indices(node: Node, view: ParserView) -> Finding | None:
    indices, fix = node.operand(1), "Add the axis's size to negative indices."
    # Along the first axis it wraps round to the right row, unless that has size 1, and so any stride.
    is_first = node.op == "GatherElements" and not node.attribute("axis")
    if is_first and (node.operand(0).shape or ())[:1] != (1,):
        return None
    if (known := indices.contents()) is not None and (known < 0).any():
        return differs("MIGraphX reads a negative index as a place outside its row", fix)
    if is_never_negative(indices):
        return None
    return Finding(Hazard.DEPENDS_ON_VALUES, "MIGraphX gets it wrong if an index is negative", fix)


def _trilu(node: Node, view: ParserView) -> Finding | None:
    detail, fix = "MIGraphX multiplies by a mask, so an infinity becomes NaN", "Select with Where and a mask."
    if not is_float(node.operand(0)):
        return None
    is_certain = has_infinite_constant(node.operand(0))
    return Finding(Hazard.COMPUTED_DIFFERENTLY if is_certain else Hazard.DEPENDS_ON_VALUES, detail, fix)


def _dropout(node: Node, view: ParserView) -> Finding | None:
    training = node.input(2)
    if training is None or training.numbers() == [False] or node.operand(1).numbers() == [0]:
        return None
    return ignored("training_mode", EVALUATION_MODE)


def _loop(node: Node, view: ParserView) -> Finding | None:
    trips, stacks_outputs = node.input(0), len(node.outputs) > len(node.inputs) - 2
    if trips and (not stacks_outputs or (view.knows(trips) and not node.input(1))):
        return None
    detail = "MIGraphX fixes its iterations at load, at ten unless it can tell, and pads its outputs"
    return differs(detail, "Unroll it, or run the loop outside the model.")


RULES: dict[str, Callable[[Node, ParserView], Finding | None]] = {
    **dict.fromkeys(["GatherElements", "ScatterND"], _negative_indices),
    **dict.fromkeys(["Resize", "Upsample"], resize),
    "Concat": _concat,
    "Dropout": _dropout,
    "Gather": _gather,
    "Loop": _loop,
    "NonMaxSuppression": _nms,
    "NonZero": _non_zero,
    "Pad": _pad,
    "Slice": _slice,
    "Trilu": _trilu,
    "Unsqueeze": _unsqueeze,
}
