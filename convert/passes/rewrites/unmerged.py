"""The same arithmetic, with a step in between that keeps MIGraphX's GPU compiler from a wrong shortcut."""

import ml_dtypes
import numpy as np

from convert.graph.editable import present, readers_past
from convert.passes.rewrites.compilable import copy_of
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site
from convert.targets.migraphx.compiler.blas import PRODUCTS
from convert.targets.migraphx.compiler.broadcast_axes import is_spread_wrongly
from convert.targets.migraphx.compiler.narrow_floats import (
    ENDS_WITH_A_CONSTANT,
    HOIST_CASTS,
    factors_of,
    has_large_mean,
    how_lost,
)
from convert.targets.migraphx.fusion import RESHAPING
from convert.targets.migraphx.hazards_numbers import MEANS


def negated_inputs(site: Site) -> list[Expr]:
    """A node → the same on inputs that are negated twice. That is exact, and joins the node's own kernel."""
    size = Expr(site, site.node.outputs[0]).size
    results = site.again(
        [_apart(it) if it.size == size and site.known(it) is None else it for it in _inputs(site)]
    )
    site.nodes[-1].name = site.node.name  # --keep-fp32 may name it
    return results


def negated_result(site: Site) -> list[Expr]:
    """A sum of floats → the same, negated twice, so that its constant stays where it is"""
    if site[0].dtype.kind in "iu":
        raise NotRewritableError("it holds integers")
    (result,) = site.again(_inputs(site))
    site.nodes[-1].name = site.node.name  # --keep-fp32 may name it
    return [_apart(result)]


def lone_cast(site: Site) -> list[Expr]:
    """Cast → the same between two copies that a Gather makes, which keep its types from its neighbours"""
    step = present(site.node.inputs)[0].producer()
    while step and step.op_type in RESHAPING:
        step = present(step.inputs)[0].producer()
    readers = readers_past(site.node.outputs[0], (*RESHAPING, "Expand"))
    if step and step.op_type in ENDS_WITH_A_CONSTANT and any(it.op_type in HOIST_CASTS for it in readers):
        raise NotRewritableError("two Negs are cheaper, and may be enough")
    (result,) = site.again([copy_of(site[0]).reshape(*site[0].shape)])
    return [copy_of(result).reshape(*result.shape)]


def thick_batch(site: Site) -> list[Expr]:
    """A product → the same of copies, without its batch axes of size 1"""
    inputs = [Expr(site, value) if value else None for value in site.node.inputs]
    shape, sides = Expr(site, site.node.outputs[0]).shape, (0, PRODUCTS[site.node.op_type])
    batch = np.broadcast_shapes(*(site[at].shape[:-2] for at in sides))
    if batch[-1:] != (1,) or any(it and it.rank > 1 for at, it in enumerate(inputs) if at not in sides):
        raise NotRewritableError("it has no such axis, or zero points that need it")
    for at in sides:
        x = site[at]
        pairs = zip(x.shape[:-2][::-1], batch[::-1], strict=False)
        kept = [size for size, whole in pairs if whole != 1][::-1]
        inputs[at] = (x if site.known(x) is not None else copy_of(x)).reshape(*kept, *x.shape[-2:])
    return [copy_of(site.again(inputs)[0]).reshape(*shape)]


def repeated_weights(site: Site) -> list[Expr]:
    """MatMul → the same, with weights for every batch in place of those that vary along only some axes"""
    inputs = _inputs(site)
    batch = np.broadcast_shapes(*(each.shape[:-2] for each in inputs))
    for at, x in enumerate(inputs):
        if is_spread_wrongly(x.shape, batch) and (weights := site.known(x)) is not None:
            inputs[at] = site.constant(np.broadcast_to(weights, (*batch, *x.shape[-2:])).copy(), x.dtype)
            return site.again(inputs)
    raise NotRewritableError("it has no such weights")


def true_division(site: Site) -> list[Expr]:
    """x / c → x / max(c, min(c, x)), which is the same, but has no constant divisor to invert"""
    x, divisor = site[0], site[1]
    if x.dtype.kind in "iu" or site.known(divisor) is None:
        raise NotRewritableError("its divisor is no constant float")
    return site.again([x, divisor.apply("Max", divisor.apply("Min", x))])


def copied_parts(site: Site) -> list[Expr]:
    """Concat → the same, of copies that a Gather makes"""
    return site.again(
        [copy_of(it).reshape(*it.shape) if it.size and site.known(it) is None else it for it in _inputs(site)]
    )


def wide_factor(site: Site) -> list[Expr]:
    """A 16-bit node whose constant factor would do harm → the same in float32, with float32 constants"""
    inputs, op = _inputs(site), site.node.op_type
    known = [site.known(each) for each in inputs]
    epsilon = site.node.attributes.get_float("epsilon", 1e-5)
    is_harmed = inputs[0].dtype in (np.float16, ml_dtypes.bfloat16) and (
        any(how_lost(op, each) for each in factors_of(op, known.__getitem__, epsilon))
        or (op == "BatchNormalization" and has_large_mean(known.__getitem__, epsilon))
    )
    if not is_harmed:
        raise NotRewritableError("it has no such factor")
    wide = [
        each.cast(np.float32) if array is None else site.constant(array, np.float32)
        for each, array in zip(inputs, known, strict=True)
    ]
    result, *others = site.again(wide)
    return [result.cast(inputs[0].dtype), *others]


def centred_variance(site: Site) -> list[Expr]:
    """A normalisation → the same, of its input less the mean; a mean of squares → one that stays as it is"""
    x, *rest = _inputs(site)
    op = site.node.op_type
    if x.dtype.kind in "iu" or any(each.uses() or each.is_graph_output() for each in site.node.outputs[1:]):
        raise NotRewritableError("it has no other form")
    if op in MEANS:
        return site.again([_apart(x), *rest])
    rows = x.reshape(x.shape[0], site.attribute("num_groups"), -1) if op == "GroupNormalization" else x
    first = site.attribute("axis") % x.rank if op == "LayerNormalization" else 2
    centred = rows - rows.reduce("ReduceMean", *range(first, rows.rank), keepdims=1)
    return site.again([centred.reshape(*x.shape), *rest])


def _inputs(site: Site) -> list[Expr]:
    return [Expr(site, value) for value in present(site.node.inputs)]


def _apart(x: Expr) -> Expr:
    """Not every provider negates integers, or BF16."""
    return x.apply("Neg").apply("Neg") if x.dtype.kind == "f" else copy_of(x).reshape(*x.shape)
