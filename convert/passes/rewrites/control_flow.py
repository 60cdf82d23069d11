"""If and Loop, which MIGraphX's provider cannot compile, as plain nodes."""

import numpy as np
import onnx_ir as ir

from convert.graph.editable import present
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site
from convert.targets.rewritable import MOST_UNROLLED_NODES, UNSAFE_WHEN_NOT_TAKEN


def taken_branch(site: Site) -> list[Expr]:
    """If with a constant condition → the nodes of that branch"""
    condition = site.required(site[0], "condition").item()
    return site.adopt(site.attribute("then_branch" if condition else "else_branch"))


def both_branches(site: Site) -> list[Expr]:
    """If on data → both branches, and a Where for each output"""
    then, otherwise = site.attribute("then_branch"), site.attribute("else_branch")
    if site.known(site[0]) is not None:
        raise NotRewritableError("its condition is constant")
    for node in (*then, *otherwise):
        position = UNSAFE_WHEN_NOT_TAKEN.get(node.op_type)
        read = Expr(site, present(node.inputs)[position]) if position else None
        if read and read.dtype.kind in "iu" and site.known(read) is None:
            raise NotRewritableError(f"its {node.op_type} could fail when its branch is not the one taken")
    flag = site[0].reshape()
    pairs = list(zip(site.copy(then, {}, guarded=True), site.copy(otherwise, {}, guarded=True), strict=True))
    if any(one.shape != other.shape for one, other in pairs):
        raise NotRewritableError("its branches give different shapes")
    return [_chosen(flag, one, other) for one, other in pairs]


def _chosen(flag: Expr, one: Expr, other: Expr) -> Expr:
    if one.dtype.kind == "f" or one.dtype.itemsize > 2:
        return one.where(flag, other)
    return (
        one.cast(np.int32).where(flag, other.cast(np.int32)).cast(one.dtype)
    )  # few builds have a narrower Where


def unrolled_loop(site: Site) -> list[Expr]:
    """Loop of a constant length → its body, once for each iteration"""
    body: ir.Graph = site.attribute("body")
    most = site.required(site[0], "trip count").item() if site.has_input(0) else 2**63
    going = site[1] if site.has_input(1) else site.constant(True, bool)
    carried = [site[at] for at in range(2, len(site.node.inputs))]
    rows: list[list[Expr]] = []
    while len(rows) < most and (not site.has_input(1) or site.required(going, "condition").item()):
        if max(len(site.nodes), len(rows)) > MOST_UNROLLED_NODES:
            raise NotRewritableError(f"unrolled, it has more than {MOST_UNROLLED_NODES:,} nodes")
        shape = Expr(site, body.inputs[0]).value.shape
        count = site.constant(np.full([1] * len(shape or ()), len(rows)), np.int64)
        given = (each.value for each in (count, going, *carried))
        going, *results = site.copy(body, dict(zip(body.inputs, given, strict=True)))
        carried, rows = results[: len(carried)], [*rows, results[len(carried) :]]
    if not rows and len(site.node.outputs) > len(carried):
        raise NotRewritableError("one of its tensors is empty")
    stacks = ([each.reshape(1, *each.shape) for each in column] for column in zip(*rows, strict=True))
    return [*carried, *(site.op("Concat", *stack, axis=0) for stack in stacks)]
