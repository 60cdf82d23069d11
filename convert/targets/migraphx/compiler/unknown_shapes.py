"""Results without an inferred shape, behind which no other pattern can be found."""

from convert.graph.flow import Node
from convert.targets.migraphx.compiler.findings import may_fail
from convert.targets.migraphx.fusion import picks_one_number
from convert.targets.migraphx.view import ParserView
from convert.targets.reasons import Finding

SHAPELESS = ("GatherND", "GreaterOrEqual", "LessOrEqual", "Loop")


def picked_number(node: Node, view: ParserView) -> Finding | None:
    """Before opset 12, ONNX infers no shape for it, which would hide every pattern behind it."""
    if not picks_one_number(node) or not node.output.uses:
        return None
    return may_fail("a single number that it holds as a vector", "Pick a list of one number, and squeeze it.")


def shapeless_comparison(node: Node, view: ParserView) -> Finding | None:
    """Before opset 16, the runtime infers no shape for it."""
    if node.output.shape is not None or not node.output.uses or any(it.dims is None for it in node.reads()):
        return None
    return may_fail("what follows it, where no shape is known to check it", "Use opset 16 or later.")


def shapeless_loop(node: Node, view: ParserView) -> Finding | None:
    """No shape is inferred for what it carries, which would hide every pattern behind it."""
    if not view.knows(node.input(0)) or not any(
        each and each.uses and each.dims is None for each in node.outputs
    ):
        return None
    return may_fail("what follows a Loop, where no shape is known to check it", "Unroll it.")
