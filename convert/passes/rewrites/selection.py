"""Operators that pick a position along an axis."""

import numpy as np

from convert.passes.rewrites.expression import Expr, NotRewritableError, along
from convert.passes.rewrites.site import Site


def last_extreme(site: Site) -> list[Expr]:
    """ArgMax or ArgMin with select_last_index → length - 1 - the first one of the reversed axis"""
    if not site.attribute("select_last_index"):
        raise NotRewritableError("only select_last_index has another form")
    x = site[0]
    axis = site.attribute("axis") % len(x.shape)
    reverse = x.take(axis, np.arange(x.shape[axis])[::-1])
    first = reverse.apply(site.node.op_type, axis=axis, keepdims=site.attribute("keepdims"))
    return [x.shape[axis] - 1 - first]


def hardmax(site: Site) -> list[Expr]:
    """Hardmax(x) → ArgMax(x) == 0, 1, 2, …"""
    x = site[0]
    axis = site.attribute("axis") % len(x.shape)
    if site.schema.since_version < 13:  # until then, the axis and all after it count as one
        x = x.reshape(*x.shape[:axis], -1)
    positions = along(axis, len(x.shape), np.arange(x.shape[axis]))
    chosen = x.apply("ArgMax", axis=axis, keepdims=1).apply("Equal", positions)
    return [chosen.cast(x.dtype).reshape(*site[0].shape)]
