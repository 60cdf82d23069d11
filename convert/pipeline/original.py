"""The graph that the stages begin with, and its reference: an ONNX file's own, or a framework's export."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from convert.checks.diagnosis import Trace, trace_of
from convert.data.dataset import samples_for
from convert.data.input_shapes import static_inputs
from convert.data.integer_ranges import integer_ranges
from convert.data.samples import Sample
from convert.data.ultralytics import ultralytics_of
from convert.errors import BadInputError
from convert.graph.editable import with_inferred_types
from convert.graph.precision import precision_of
from convert.graph.signature import inputs_of, outputs_of
from convert.graph.store import StoredModel
from convert.graph.walk import opset_of
from convert.parity.blank import with_noisy_blank_marked
from convert.parity.measure import Reference
from convert.parity.selections import selections_of
from convert.parity.traits import Traits, traits_of
from convert.passes.pin import pin_inputs, pin_outputs, pin_values
from convert.precision import FP32
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.runtime.cpu import RunError
from convert.runtime.evaluate import Evaluator
from convert.sources.onnx_file import has_random_weights
from convert.sources.picture_steps import Transform, with_checked_steps
from convert.sources.source import Provenance
from convert.system.arrays import Arrays
from convert.system.hashing import sha256_of


@dataclass(frozen=True)
class Original:
    model: StoredModel
    outputs: list[Arrays]  # the model's own, on the reference's samples
    reference: Reference
    provenance: Provenance
    notes: Sequence[str]
    exporter: str | None = None  # None for an ONNX file
    trace: Trace | None = None
    origins: Sequence[str] = ()  # as a source names them
    is_faithful: bool = True  # it gives the reference's outputs

    def without_inputs(self, names: Collection[str]) -> "Original":
        """These inputs have one value in all samples, which becomes a constant of the graph."""
        if not names:
            return self
        constants = {name: self.reference.samples[0].feed[name] for name in names}
        model = pin_values(self.model, constants)
        samples = [
            replace(each, feed={name: array for name, array in each.feed.items() if name not in names})
            for each in self.reference.samples
        ]
        reference = replace(self.reference, samples=samples, traits=traits_of(model))
        whole = self.trace
        trace = (lambda feed: whole(feed | constants)) if whole else None
        return replace(self, model=model, reference=reference, trace=trace)


def original_of_file(
    model: StoredModel, path: Path, recipe: Recipe, evaluator: Evaluator, given: Sequence[Sample] = ()
) -> tuple[Original, list[str]]:
    """`model` is the file's content, and `given` replaces the recipe's samples. Also returns the changes."""
    ports = inputs_of(model.proto)
    yolo = ultralytics_of({entry.key: entry.value for entry in model.proto.metadata_props}, ports)
    inputs = static_inputs(ports, recipe, yolo.shapes if yolo else None)
    own = Transform("the file's Ultralytics metadata", yolo.steps(inputs[0])) if yolo else None
    recipe, checks = with_checked_steps(recipe, inputs, own)
    pinned, precision, cpu = pin_inputs(model, inputs), precision_of(model.proto), evaluator.cpu
    is_made_up = not (given or recipe.samples) and any("int" in (spec.dtype or "") for spec in inputs)
    ranges = integer_ranges(with_inferred_types(pinned.model.proto).graph) if is_made_up else {}
    samples, notes = list(given) or samples_for(recipe, inputs, ranges), []
    try:
        outputs = evaluator.outputs(pinned.model, samples)
    except RunError as error:
        raise BadInputError(f"{path}: {error.cause}", "Check --input and --samples.") from error
    if precision is not FP32:
        notes.append(
            f"The reference, {path.name}, is itself {precision.name.upper()}, so harm done by its conversion "
            "is not seen. To see that, validate it against the FP32 model."
        )
    model = with_static_outputs(pinned.model, traits := traits_of(pinned.model), outputs)
    samples = with_noisy_blank_marked(model, samples, outputs, recipe.tolerances.of(FP32), cpu)
    selections = selections_of(model, traits, samples, cpu)
    task = recipe.task or (yolo.task if yolo else None)
    reference = Reference(samples, outputs, traits, task, selections, path.name)
    provenance = Provenance(
        Weights(path.name, sha256_of(path), has_random_weights(model)), recipe.preprocessing, checks=checks
    )
    provenance = replace(provenance, labels=yolo.labels, head=yolo.head) if yolo else provenance
    original = Original(model, outputs, reference, provenance, notes, trace=trace_of(model, cpu))
    return original.without_inputs(recipe.set), [
        f"{path.name}, opset {opset_of(model.proto)}",
        *pinned.changes,
    ]


def with_static_outputs(model: StoredModel, traits: Traits, outputs: Sequence[Arrays]) -> StoredModel:
    """Exporters leave fixed sizes open, and before opset 22 ONNX infers a ceil_mode window too many."""
    names = [
        port.name for port in outputs_of(model.proto) if port.dtype not in ("sequence", "optional", "map")
    ]
    seen = {name: {each[name].shape for each in outputs if name in each} for name in names}
    fixed = [name for name in names if len(seen[name]) == 1 and name not in traits.sized_by_data]
    return pin_outputs(model, {name: seen[name].pop() for name in fixed})
