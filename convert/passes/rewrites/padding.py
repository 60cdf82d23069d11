"""Pad, in the modes and with the inputs that MIGraphX lacks or gets wrong."""

import numpy as np
import onnx_ir as ir

from convert.passes.rewrites.compilable import copied_inputs
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site
from convert.targets.migraphx.fusion import ABSORB_PADDING, MAY_BE_DROPPED, MOST_STEPS


def pad(site: Site) -> list[Expr]:
    """Pad in edge, wrap or reflect mode → Gathers; in constant mode → a plain Pad, or Concat"""
    x, mode = site[0], site.attribute("mode")
    amounts = site.attribute("pads") or site.required(site[1], "amount of padding")
    axes = site.required(site[3], "list of axes") if site.has_input(3) else np.arange(x.rank)
    before, after = np.zeros((2, x.rank), int)
    before[axes], after[axes] = np.reshape(amounts, (2, -1))
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        # A negative amount crops, and does so first.
        kept = np.arange(max(-first, 0), x.shape[axis] - max(-last, 0))
        if not kept.size and mode == "constant":  # only padding is left
            return [_fill(site).apply("Expand", site.integers(Expr(site, site.node.outputs[0]).shape))]
        if not kept.size:
            raise NotRewritableError("one of its tensors is empty")
        x = x.take(axis, kept if mode == "constant" else np.pad(kept, (max(first, 0), max(last, 0)), mode))
    return [_filled(site, x, np.maximum(before, 0), np.maximum(after, 0)) if mode == "constant" else x]


def pad_of_a_copy(site: Site) -> list[Expr]:
    """Pad → the same of a copy. In any mode but the constant one, it becomes Gathers, which are copies."""
    return copied_inputs(site) if site.attribute("mode") == "constant" else pad(site)


def _fill(site: Site) -> Expr:
    return site[2] if site.has_input(2) else site[0].like(site.attribute("value", 0))


def _filled(site: Site, x: Expr, before: np.ndarray, after: np.ndarray) -> Expr:
    fill = _fill(site)
    known = site.known(fill)
    if not (before.any() or after.any()):
        return x
    if known is not None and np.isfinite(known).all() and not _reaches_a_window(site, before, after):
        return x.pad(before.tolist(), after.tolist(), x.like(known.item()) if known.any() else None)
    for axis in np.flatnonzero(before + after).tolist():
        shapes = [(*x.shape[:axis], int(side[axis]), *x.shape[axis + 1 :]) for side in (before, after)]
        # Equal ends are one tensor, as the runtime would make them, so that a later rule sees the repeat.
        ends = {
            each: fill.apply("Expand", site.integers(each)) for each in dict.fromkeys(shapes) if each[axis]
        }
        first, last = map(ends.get, shapes)
        x = site.op("Concat", *filter(None, (first, x, last)), axis=axis)
    return x


def _reaches_a_window(site: Site, before: np.ndarray, after: np.ndarray) -> bool:
    """Such a node would take over the padding, and do it in its own way."""
    pending = list(site.node.outputs[0].consumers())
    for reader in pending:
        if reader.op_type in MAY_BE_DROPPED and len(pending) < MOST_STEPS:
            pending += reader.outputs[0].consumers()
    return any(
        reader.op_type in ABSORB_PADDING or _is_overwhelmed(reader, np.r_[before[2:], after[2:]])
        for reader in pending
    )


def _is_overwhelmed(pool: ir.Node, pads: np.ndarray) -> bool:
    """An AveragePool takes the padding over rightly, unless that makes it as wide as its window."""
    kernel = [*pool.attributes.get_ints("kernel_shape", ())] * 2
    is_pool = pool.op_type == "AveragePool" and len(kernel) == len(pads)
    return is_pool and bool((pads + pool.attributes.get_ints("pads", [0]) >= kernel).any())
