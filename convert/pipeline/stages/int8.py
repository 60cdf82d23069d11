"""Quantizes the model to INT8."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from convert.data.resized_samples import calibration_feeds
from convert.data.samples import Sample
from convert.errors import BadInputError
from convert.graph.editable import to_editable
from convert.graph.quantization import PRODUCTS, is_quantized
from convert.graph.store import StoredModel
from convert.parity.measure import Reference
from convert.passes.int8.apply import Choices, choices_of
from convert.passes.int8.calibration import calibrate
from convert.passes.int8.layers import Layer, layers_of
from convert.passes.int8.search import LEAST_SHARE, wider_choices
from convert.pipeline.plan import Plan
from convert.pipeline.stage import Context, Entries, Stage, StageResult
from convert.results.stages import Int8Record, KeptNode
from convert.runtime.as_compiled import pruned
from convert.runtime.evaluate import evaluate
from convert.system.arrays import Arrays
from convert.system.units import format_share

_RANKED_ON = 4  # samples
_FIX = "Give more and more varied --samples, keep layers in float with --keep-fp32, or use --fp16."


def stage(plan: Plan) -> Stage:
    return Stage("int8", _run, fix=_FIX)


def _run(model: StoredModel, context: Context) -> StageResult:
    source = pruned(model)
    if not (layers := list(layers_of(source.proto.graph))):
        if is_quantized(source.proto.graph):
            return StageResult(model, ["it is quantized already"])
        raise BadInputError(
            "The model has no Conv, MatMul or Gemm with FP32 weights, so there is nothing to quantize.",
            "Start from the FP32 model, without --no-simplify.",
        )
    ranges, count = calibrate(source, layers, _feeds(context))
    kept = _kept_at_first(source, layers, context)
    kept |= {
        layer: KeptNode(
            layer.name, layer.op, "not-measured", "its input is empty or not finite on the samples"
        )
        for layer in layers
        if layer.activation not in ranges or not ranges[layer.activation].peaks.max() < float("inf")
    }
    if not (chosen := [layer for layer in layers if layer not in kept]):
        raise BadInputError(
            "Every layer is kept in float.", "Keep fewer with --keep-fp32, or check the samples."
        )
    choices, rounds, notes = choices_of(source, chosen, ranges), 0, []
    result = choices.with_int8(chosen)
    if not _passes(result, context):
        for wider in _wider(source, choices, chosen, context):
            rounds += 1
            if _passes(candidate := choices.with_int8(set(chosen) - wider.keys()), context):
                result, kept = candidate, kept | wider
                break
        else:
            notes.append(
                f"A search of {rounds} rounds, which leaves {LEAST_SHARE:.0%} of the weights in INT8, "
                "found no layers whose return to float makes the model pass. The bundle has them all in INT8."
            )
    share = sum(it.size for it in layers if it not in kept) / sum(it.size for it in layers)
    record = Int8Record(len(layers) - len(kept), share, count, rounds, list(kept.values()))
    changes = [f"{record.layers:,} of {len(layers):,} layers, with {format_share(share)} of their weights"]
    shared = [each for each in record.kept if each.reason == "search"]
    return StageResult(
        result, changes, Entries(notes=notes, fp32_bytes=model.size, int8=record, shared=shared)
    )


def _feeds(context: Context) -> Iterator[Arrays]:
    assert context.original.dataset
    feeds = calibration_feeds(context.original.dataset, context.plan.recipe.buckets, context.original.name)
    for number, feed in enumerate(feeds, 1):
        context.waiting(f"calibrating on sample {number}")
        yield feed


def _kept_at_first(model: StoredModel, layers: Sequence[Layer], context: Context) -> dict[Layer, KeptNode]:
    reasons = {each.node: (each.reason, each.detail) for each in context.shared}
    for node, detail in context.keep.nodes(to_editable(model)):
        reasons[node.name or ""] = "user", detail
    # Such weights are a filter's, and not learnt.
    made = tuple(f"{each.node}/" for each in context.keep.rewritten if each.op not in PRODUCTS)
    reasons |= {
        it.name: ("rewrite", "it stands for another operator") for it in layers if it.name.startswith(made)
    }
    return {it: KeptNode(it.name, it.op, *reasons[it.name]) for it in layers if it.name in reasons}


def _passes(candidate: StoredModel, context: Context) -> bool:
    """By the checks that the bundle will have to pass. Several graphs have an accuracy only together."""
    context.waiting("checking a choice of layers")
    if context.checker.for_int8(context.plan.recipe).compare(candidate).differences:
        return False
    judge = context.accuracy if len(context.originals) == 1 else None
    return not judge or judge.of([candidate]).passed


def _wider(
    source: StoredModel, choices: Choices, layers: Sequence[Layer], context: Context
) -> Iterator[dict[Layer, KeptNode]]:
    """The layers are ranked on calibration samples, so those that are held out only say whether it passes."""
    samples = [Sample("", "user", feed) for feed in islice(_feeds(context), _RANKED_ON)]
    own = context.checker.reference
    reference = Reference(samples, evaluate(source, samples), own.traits, own.task)
    checker = replace(context.checker, reference=reference).for_int8(context.plan.recipe)

    def error_of(group: Collection[Layer]) -> float:
        context.waiting(f"trying {next(iter(group)).name} alone")
        outputs = checker.compare(choices.with_int8(group)).outputs
        errors = (1 - (it.agreement or 0) if it.noise is None else min(it.noise, 10) ** 2 for it in outputs)
        return sum(errors) + any(it.non_finite for it in outputs)

    for wider in wider_choices(layers, error_of):
        yield {
            layer: KeptNode(
                layer.name, layer.op, "search", f"alone in INT8 it gives a noise of {error**0.5:.1e}"
            )
            for layer, error in wider.items()
        }
