"""Pins the opset, the oldest IR version that can hold the model, and the outputs' shapes."""

from convert.graph.signature import outputs_of
from convert.graph.store import StoredModel
from convert.parity.traits import traits_of
from convert.passes.pin import pin
from convert.passes.postconditions import Change
from convert.pipeline.opset import own_opset, without_rewrites
from convert.pipeline.original import with_static_outputs
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult


def stage(plan: Plan) -> Stage:
    return Stage("pin", _run, may_change=Change.OPSET, fix="Choose another --opset, which suits every node.")


def _run(model: StoredModel, context: Context) -> StageResult:
    stated, own = context.plan.recipe.opset, own_opset(model, context.plan)
    opset = context.entries.opset or stated or without_rewrites(model, context)[0]
    result = pin(model, opset)
    notes = [f"The opset is lowered from {own} to {opset}, which fixes the placement."] * (
        not stated and opset < own
    )
    changes = result.changes or [f"opset {opset}, IR {result.model.proto.ir_version}, as it was"]
    model, sizes = result.model, context.original.provenance.sizes
    if not all(port.is_static for port in outputs_of(model.proto)):  # a rewrite may have fixed a size
        model = with_static_outputs(model, traits_of(model), context.original.outputs_at_each_size)
    notes += [
        f"The size of the output {port} depends on the data, so it stays open."
        for port in outputs_of(model.proto)
        if port.shape is not None and not port.is_static and not (sizes and port.name in sizes.outputs)
    ]
    return StageResult(model, changes, Entries(notes=notes, opset=opset))
