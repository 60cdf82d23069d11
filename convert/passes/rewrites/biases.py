"""Keeps a bias where it is. MIGraphX would move it past the next product, as a constant of full size."""

from convert.passes.rewrites.expression import Expr
from convert.passes.rewrites.site import Site


def shielded_bias(site: Site) -> list[Expr]:
    """A node → the same, with its result negated twice. That is exact, and joins the bias's own kernel."""
    result, *others = site.again([Expr(site, value) if value else None for value in site.node.inputs])
    site.nodes[0].name = site.node.name  # --keep-fp32 may name it
    return [result.apply("Neg").apply("Neg"), *others]
