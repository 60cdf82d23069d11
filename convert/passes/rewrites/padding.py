"""Pad, in the modes and with the inputs that MIGraphX lacks."""

import numpy as np

from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site


def pad(site: Site) -> list[Expr]:
    """Pad in edge, wrap or reflect mode → a Gather along each axis; with `axes` → a Pad without"""
    x, mode = site[0], site.attribute("mode")
    rank = len(x.shape)
    amounts = site.attribute("pads") or site.required(site[1], "amount of padding")
    axes = site.required(site[3], "list of axes") if site.has_input(3) else np.arange(rank)
    before, after = np.zeros((2, rank), int)
    before[axes], after[axes] = np.reshape(amounts, (2, -1))
    if mode == "constant":
        if not site.has_input(3):
            raise NotRewritableError("constant padding has no other form")
        return [x.pad(before.tolist(), after.tolist(), site[2] if site.has_input(2) else None)]
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        # A negative amount crops, and does so first.
        kept = np.arange(max(-first, 0), x.shape[axis] - max(-last, 0))
        if not kept.size:
            raise NotRewritableError("one of its tensors is empty")
        x = x.take(axis, np.pad(kept, (max(first, 0), max(last, 0)), mode))
    return [x]
