"""Values, sizes and sequences that are settled before the model runs."""

import itertools

import numpy as np
import onnx_ir as ir

from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site


def folded(site: Site) -> list[Expr | None]:
    """A node that reads only constants → its results"""

    def stored(value: ir.Value) -> Expr:
        if (array := site.known(Expr(site, value))) is None:
            raise NotRewritableError("its results cannot be worked out ahead")
        return site.op("Constant", value=ir.Tensor(np.array(array, order="C")))

    return [stored(value) if value.name else None for value in site.node.outputs]


def size(site: Site) -> list[Expr]:
    """Size(x) → a constant"""
    return [site.constant(site[0].size, np.int64)]


def sequence_at(site: Site) -> list[Expr]:
    """SequenceAt → that member itself"""
    members, position = _members(site, site[0]), site.required(site[1], "position").item()
    if not -len(members) <= position < len(members):
        raise NotRewritableError("its position is outside the sequence")
    return [members[position]]


def sequence_length(site: Site) -> list[Expr]:
    """SequenceLength → a constant"""
    return [site.constant(len(_members(site, site[0])), np.int64)]


def concat_from_sequence(site: Site) -> list[Expr]:
    """ConcatFromSequence → Concat"""
    members, axis = _members(site, site[0]), site.attribute("axis")
    if site.attribute("new_axis"):
        members = [
            member.reshape(
                *np.insert(np.array(member.shape, int), axis % (len(member.shape) + 1), 1).tolist()
            )
            for member in members
        ]
    return [site.op("Concat", *members, axis=axis)]


def _members(site: Site, sequence: Expr) -> list[Expr]:
    """The nodes that made the sequence are left without readers, and go afterwards."""
    edits = []
    node = sequence.value.producer()
    while node is not None and node.op_type in ("Identity", "SequenceErase", "SequenceInsert"):
        edits.append(node)
        node = _inputs(site, node)[0].value.producer()
    if node is None or node.op_type not in ("SequenceConstruct", "SequenceEmpty", "SplitToSequence"):
        raise NotRewritableError("its sequence is made at run time")
    members = _split(site, node) if node.op_type == "SplitToSequence" else _inputs(site, node)
    for edit in reversed(edits):
        _, *given = _inputs(site, edit)
        if edit.op_type == "SequenceInsert":
            members.insert(
                site.required(given[1], "position").item() if given[1:] else len(members), given[0]
            )
        elif edit.op_type == "SequenceErase":
            del members[site.required(given[0], "position").item() if given else -1]
    return members


def _split(site: Site, node: ir.Node) -> list[Expr]:
    x, *stated = _inputs(site, node)
    axis = node.attributes.get_int("axis", 0) % len(x.shape)
    lengths = site.required(stated[0], "split") if stated else np.array(1)
    ends = np.cumsum(lengths) if lengths.ndim else [*range(lengths, x.shape[axis], lengths), x.shape[axis]]
    parts = [x.slice(axis, int(start), int(end)) for start, end in itertools.pairwise([0, *ends])]
    keeps_axis = node.attributes.get_int("keepdims", 1)
    if stated or keeps_axis:
        return parts
    return [part.reshape(*x.shape[:axis], *x.shape[axis + 1 :]) for part in parts]


def _inputs(site: Site, node: ir.Node) -> list[Expr]:
    return [Expr(site, value) for value in node.inputs if value is not None]
