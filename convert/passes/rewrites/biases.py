"""Keeps a bias where it is. MIGraphX would move it past the next product, as a constant of full size."""

from convert.graph.editable import constant_of
from convert.passes.rewrites.expression import Expr
from convert.passes.rewrites.site import Site


def shielded_bias(site: Site) -> list[Expr]:
    """A product → the same, of its input negated twice. That is exact, and joins the bias's own kernel."""
    inputs = [Expr(site, value) if value else None for value in site.node.inputs]
    side = int(constant_of(site[0].value) is not None)
    inputs[side] = _negated(site, _negated(site, site[side]))
    return site.again(inputs)


def _negated(site: Site, x: Expr) -> Expr:
    """Products of one input must go on sharing it, for MIGraphX to fuse them."""
    earlier = (
        node for node in x.value.consumers() if node.op_type == "Neg" and node.graph is site.node.graph
    )
    return Expr(site, node.outputs[0]) if (node := next(earlier, None)) else x.apply("Neg")
