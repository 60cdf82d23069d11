"""Find the definition that the target's runtime has for a node."""

from functools import cache

import onnx

from convert.graph.element_types import schema_type_name
from convert.graph.flow import Operator, attribute_value
from convert.placement.session import Session
from convert.targets.registry import Target
from convert.targets.tables import qualified, runtime_signature

_SCHEMA_DOMAINS = ("", "ai.onnx.ml")
# ONNX has withdrawn version 18 of this operator, but ONNX Runtime still loads it.
_KEPT_THOUGH_WITHDRAWN = "GroupNormalization"


def find_operator(session: Session, domain: str, op: str) -> Operator | None:
    # The runtime imports its own domains into every model.
    return _find(session.target, domain, op, session.opsets.get(domain, 1))


@cache
def _find(target: Target, domain: str, op: str, opset: int) -> Operator | None:
    if domain in _SCHEMA_DOMAINS and onnx.defs.has(op, opset, domain):
        schema = onnx.defs.get_schema(op, opset, domain)
        return None if schema.deprecated and op != _KEPT_THOUGH_WITHDRAWN else _from_schema(schema)
    signature = runtime_signature(target, qualified(domain, op))
    if signature is None:
        return None
    inputs, outputs = signature
    fixed = {entry: entry.partition("=")[2] for entry in (*inputs, *outputs) if "=" in entry}
    names = {entry: entry.partition("=")[0] or entry for entry in (*inputs, *outputs)}
    return Operator(
        version=1,
        inputs=[names[entry] for entry in inputs],
        outputs=[names[entry] for entry in outputs],
        fixed_types={names[entry]: only for entry, only in fixed.items()},
    )


def _from_schema(schema: onnx.defs.OpSchema) -> Operator:
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    inputs, outputs = ([formal.type_str for formal in side] for side in (schema.inputs, schema.outputs))
    choices = {name: allowed.get(name, [name]) for name in (*inputs, *outputs)}
    return Operator(
        schema.since_version,
        inputs,
        outputs,
        fixed_types={name: schema_type_name(types[0]) for name, types in choices.items() if len(types) == 1},
        defaults={
            name: attribute_value(attribute.default_value)
            for name, attribute in schema.attributes.items()
            if attribute.default_value.type
        },
        schema=schema,
    )
