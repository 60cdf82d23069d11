"""Replaces the chosen nodes, each by the first rule that has an exact form for it."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from convert.graph.editable import Names, from_editable, present, reads_of, subgraphs_of, to_editable
from convert.graph.store import StoredModel
from convert.graph.walk import opset_of
from convert.passes.postconditions import without_inferred_shapes
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.known import fill_in_shapes, fixed_shape
from convert.passes.rewrites.rules import Rule, rules_for
from convert.passes.rewrites.site import Site
from convert.runtime.type_inference import with_types

# No new tensor may be larger than both of these.
MOST_GROWTH = 16
_FREE_BYTES = 64 << 20


@dataclass(frozen=True)
class Rewrite:
    node: str
    op: str
    rule: str
    reason: str
    new_nodes: tuple[str, ...]
    # Tensors of unknown size count as nothing.
    bytes_written_before: int
    bytes_written_after: int
    largest_tensor_bytes: int


@dataclass
class Round:
    model: StoredModel
    rewrites: list[Rewrite] = field(default_factory=list)
    # By the node's name: its operator, and why no rule applies.
    left: dict[str, tuple[str, str]] = field(default_factory=dict)


def rewrite_nodes(model: StoredModel, reasons: Mapping[str, str], mended: Container[str] = ()) -> Round:
    """`reasons` holds the reason code of each node to replace, by the names that `to_editable` gives."""
    editable = to_editable(with_types(model))
    names, opset, result = Names(editable), opset_of(model.proto), Round(model)
    chosen = [node for node in editable.graph.all_nodes() if node.name in reasons]
    if any(fixed_shape(value) is None for node in chosen for value in reads_of(node)):
        fill_in_shapes(editable, model.folder)
    replaced: set[ir.Node] = set()
    for node in (node for node in chosen if node not in replaced):
        reason = reasons[name := node.name or ""]
        shapes = [fixed_shape(value) for value in node.outputs]
        for rule_name, rule in rules_for(node, reason, mended):
            site = Site(node, opset, names, model.folder)
            try:
                results = _built(site, rule)
            except NotRewritableError as error:
                site.discard()
                result.left.setdefault(name, (node.op_type, str(error)))
                continue
            result.left.pop(name, None)
            written = _bytes_of(node.outputs)
            replaced.update(inner for graph in subgraphs_of(node) for inner in graph.all_nodes())
            site.commit(results)
            new = _bytes_of(
                value for each in site.nodes if each.op_type != "Reshape" for value in each.outputs
            )
            new_nodes = tuple(each.name or "" for each in site.nodes if each.name != name)
            result.rewrites.append(
                Rewrite(
                    name,
                    node.op_type,
                    rule_name,
                    reason,
                    new_nodes,
                    sum(written),
                    sum(new),
                    max(new, default=0),
                )
            )
            break
        else:
            continue
        # Before opset 22, ONNX infers a ceil_mode window too many, so all shapes behind it were wrong.
        if any(_differ(old, new) for old, new in zip(shapes, results, strict=False)):
            break
    if result.rewrites:
        RemoveUnusedNodesPass()(editable)
        _name_omitted_outputs(editable, names)
        result.model = without_inferred_shapes(from_editable(editable, model.folder), model)
    return result


def _name_omitted_outputs(model: ir.Model, names: Names) -> None:
    """MIGraphX's parser would take one for the omitted input of a later node."""
    nodes = list(model.graph.all_nodes())
    if any(None in node.inputs for node in nodes):
        for value in (each for node in nodes for each in node.outputs if not each.name):
            value.name = names.fresh("unused")


def _built(site: Site, rule: Rule) -> Sequence[Expr | None]:
    results = rule(site)
    own = max(_bytes_of([*site.node.inputs, *site.node.outputs]), default=0)
    largest = max(_bytes_of(value for node in site.nodes for value in node.outputs), default=0)
    if largest > max(_FREE_BYTES, MOST_GROWTH * own):
        raise NotRewritableError(f"its other form needs a tensor of {largest >> 20:,} MB")
    return results


def _differ(old: tuple[int, ...] | None, new: Expr | None) -> bool:
    shape = fixed_shape(new.value) if new else None
    return None not in (old, shape) and old != shape


def _bytes_of(values: Iterable[ir.Value | None]) -> list[int]:
    return [
        math.prod(shape) * value.dtype.bitwidth // 8
        for value in present(values)
        if (shape := fixed_shape(value)) is not None and value.dtype and value.dtype != ir.DataType.STRING
    ]
