"""The original graphs of an ONNX file, which is its own reference."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from convert.checks.diagnosis import trace_of
from convert.data.dataset import bare_dataset, samples_for
from convert.data.input_shapes import static_inputs
from convert.data.integer_ranges import integer_ranges
from convert.data.resized_samples import Bucket, buckets_of, other_batches
from convert.data.samples import Sample
from convert.data.ultralytics import Ultralytics, ultralytics_of
from convert.errors import BadInputError
from convert.graph.editable import with_inferred_types
from convert.graph.precision import named_precision
from convert.graph.signature import inputs_of
from convert.graph.store import StoredModel, named_by_content
from convert.graph.walk import opset_of
from convert.parity.blank import with_noisy_blank_marked
from convert.parity.measure import Reference
from convert.parity.selections import selections_of
from convert.parity.traits import traits_of
from convert.passes.pin import pin_inputs
from convert.pipeline.original import Original, with_static_outputs
from convert.pipeline.sizing import with_sizes
from convert.precision import FP32
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.runtime.cpu import RunError
from convert.runtime.evaluate import Evaluator, evaluate
from convert.sources.onnx_file import has_random_weights, open_onnx
from convert.sources.picture_steps import Transform, with_checked_steps
from convert.sources.source import Provenance
from convert.system.arrays import Arrays
from convert.system.hashing import sha256_of
from convert.system.progress import Timeline


@dataclass(frozen=True)
class OnnxFile:
    model: StoredModel
    path: Path
    recipe: Recipe
    evaluator: Evaluator

    @cached_property
    def yolo(self) -> Ultralytics | None:
        proto = self.model.proto
        return ultralytics_of({entry.key: entry.value for entry in proto.metadata_props}, inputs_of(proto))

    def opened(self, given: Sequence[Sample] = ()) -> tuple[Bucket, Provenance]:
        """At its largest size. `given` replaces the recipe's samples."""
        model, path, yolo = self.model, self.path, self.yolo
        inputs = static_inputs(inputs_of(model.proto), self.recipe, yolo.shapes if yolo else None)
        own = Transform("the file's Ultralytics metadata", yolo.steps(inputs[0])) if yolo else None
        recipe, checks = with_checked_steps(self.recipe, inputs, own)
        ranges = {}
        if not (given or recipe.samples) and any("int" in (spec.dtype or "") for spec in inputs):
            ranges = integer_ranges(with_inferred_types(pin_inputs(model, inputs).model.proto).graph)
        weights = Weights(path.name, sha256_of(path), has_random_weights(model))
        provenance = Provenance(weights, recipe.preprocessing, checks=checks)
        provenance = replace(provenance, labels=yolo.labels, head=yolo.head) if yolo else provenance
        return Bucket("", inputs, list(given) or samples_for(recipe, inputs, ranges)), provenance

    def original(self, bucket: Bucket, provenance: Provenance) -> tuple[Original, list[str]]:
        """Also returns the changes."""
        recipe, name, cpu = self.recipe, self.path.name, self.evaluator.cpu
        pinned = pin_inputs(self.model, [spec.declared(recipe.dynamic_batch) for spec in bucket.inputs])
        others = other_batches(bucket) if recipe.dynamic_batch else []
        try:
            further = evaluate(pinned.model, others, cpu) if others else []
            outputs = self.evaluator.outputs(pinned.model, bucket.samples)
        except RunError as error:
            options = (
                "--input, --samples, and that it takes each size"
                if recipe.varying
                else "--input and --samples"
            )
            raise BadInputError(f"{self.path}: {error.cause}", f"Check {options}.") from error
        notes = []
        if (precision := named_precision(self.model.proto)) is not FP32:
            notes.append(
                f"The reference, {name}, is itself {precision.name.upper()}, so harm done by its conversion "
                "is not seen. To see that, validate it against the FP32 model."
            )
        model = with_static_outputs(pinned.model, traits := traits_of(pinned.model), [*outputs, *further])
        samples = with_noisy_blank_marked(model, bucket.samples, outputs, recipe.tolerances.of(FP32), cpu)
        task = recipe.task or (self.yolo.task if self.yolo else None)
        reference = Reference(
            samples, outputs, traits, task, selections_of(model, traits, samples, cpu), name
        )
        more = (
            reference.with_samples(others, further, selections_of(model, traits, others, cpu))
            if others
            else None
        )
        original = Original(
            model,
            outputs,
            reference,
            provenance,
            notes,
            trace=trace_of(model, cpu),
            name=bucket.name,
            further=more,
            run=self.run,
        )
        return original.without_inputs(recipe.set), pinned.changes

    def run(self, feeds: Sequence[Arrays]) -> list[Arrays]:
        """At any size."""
        return evaluate(self.model, [Sample("", "user", feed) for feed in feeds], self.evaluator.cpu)


def load_file(recipe: Recipe, scratch: Path, evaluator: Evaluator, timeline: Timeline) -> list[Original]:
    with timeline.stage("load") as changes:
        model, notes = open_onnx(path := Path(recipe.source), scratch, evaluator.cpu)
        file = OnnxFile(named_by_content(model), path, recipe, evaluator)
        largest, provenance = file.opened()
        made = [
            file.original(it, provenance)
            for it in buckets_of(recipe.buckets, largest.inputs, largest.samples)
        ]
        changes += [f"{path.name}, opset {opset_of(model.proto)}", *made[0][1]]
    dataset = bare_dataset(replace(recipe, preprocessing=provenance.preprocessing), largest.inputs)
    originals = [replace(each, notes=[*notes, *each.notes], dataset=dataset) for each, _ in made]
    return with_sizes(originals, largest, file.run, recipe, timeline)
