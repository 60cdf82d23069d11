"""What the graphs of a model with varying sizes get besides: an open batch, and the check of padding."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from convert.checks.padding import Resizable, measured_sizes
from convert.data.resized_samples import Bucket
from convert.graph.input_spec import BATCH
from convert.graph.signature import outputs_of
from convert.graph.store import StoredModel
from convert.passes.pin import pin_outputs
from convert.pipeline.original import Original
from convert.precision import FP32
from convert.recipe.types import Recipe
from convert.results.sizes import Sizes
from convert.system.arrays import Arrays
from convert.system.progress import Timeline


def with_sizes(
    originals: Sequence[Original],
    largest: Bucket,
    run: Callable[[Sequence[Arrays]], list[Arrays]],
    recipe: Recipe,
    timeline: Timeline,
) -> list[Original]:
    """`run` is the source's, and the first of the `originals` is the largest."""
    if not recipe.varying:
        return list(originals)
    first = originals[0]
    source = Resizable(
        largest.inputs, replace(first.reference, samples=largest.samples), run, first.provenance.fill
    )
    buckets = {**recipe.buckets, **({BATCH: ()} if recipe.dynamic_batch else {})}
    with timeline.stage("padding") as changes:
        sizes = measured_sizes(source, buckets, recipe.tolerances.of(FP32))
        changes.append(
            f"{len(sizes.checks)} {'size' if len(sizes.checks) == 1 else 'sizes'} against the source"
        )
    provenance = replace(first.provenance, sizes=sizes)
    return [replace(it, provenance=provenance, model=_with_open_outputs(it, sizes)) for it in originals]


def _with_open_outputs(original: Original, sizes: Sizes) -> StoredModel:
    """Exporters leave more open than the batch, and a server reads the shapes from the file."""
    if not sizes.has_open_batch:
        return original.model
    shapes = {}
    for port in outputs_of(original.model.proto):
        if (sides := sizes.outputs.get(port.name)) is not None:
            seen = zip(sides, original.reference.outputs[0][port.name].shape, strict=True)
            shapes[port.name] = tuple(
                size if not side or side.axis != BATCH else BATCH if side.size(1) == side.times == 1 else None
                for side, size in seen
            )
    return pin_outputs(original.model, shapes)
