"""All that is known of a model besides its graph: from its bundle, its own metadata, and the options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from convert.bundle.reading import Bundle
from convert.checks.verdict import failed_checks
from convert.data.images import channel_axis, usual_steps
from convert.data.input_shapes import static_inputs
from convert.data.labels import read_labels
from convert.data.ultralytics import ultralytics_of
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec, Port
from convert.recipe.buckets import LENGTH
from convert.recipe.tables import Preprocessing
from convert.recipe.types import Recipe
from convert.results.generation import Generation
from convert.results.manifest import Nms
from convert.results.serving import Head, SoundSteps, TextSteps
from convert.results.sizes import Sizes

_GUESSED = "No preprocessing is recorded, so the picture was normalised as for ImageNet."


@dataclass(frozen=True)
class Signature:
    """As the file declares it."""

    inputs: Sequence[Port]
    outputs: Sequence[Port]
    metadata: Mapping[str, str]


@dataclass(frozen=True)
class ModelCard:
    file: Path
    bundle: Bundle | None
    inputs: list[InputSpec]
    outputs: Sequence[Port]
    task: str | None
    labels: list[str]
    steps: Preprocessing
    head: Head
    caveats: list[str]  # on the steps before the graph
    nms: Nms | None = None
    text: TextSteps | None = None
    sound: SoundSteps | None = None
    sizes: Sizes | None = None
    generation: Generation | None = None
    files: Mapping[str, str] = field(
        default_factory=dict
    )  # those of a bundle that is not its own, or not yet written

    @property
    def noun(self) -> str:
        return "bundle" if self.bundle else "model"

    @property
    def failed_checks(self) -> list[str]:
        return failed_checks(self.bundle.manifest) if self.bundle else []

    def text_of(self, name: str) -> str:
        """One of the bundle's files."""
        if name in self.files:
            return self.files[name]
        if not self.bundle or name not in self.bundle.files:
            raise BadInputError(f"The bundle of {self.file} lacks its {name}.", "Export it again.")
        return self.bundle.files[name].read_text(encoding="utf-8")


def card_of(file: Path, bundle: Bundle | None, signature: Signature, settings: Recipe) -> ModelCard:
    """The `settings` come first, then the bundle, and then the file's metadata."""
    manifest = bundle.manifest if bundle else None
    recorded = bundle.recipe(("preprocessing", "task")) if bundle else Recipe()
    yolo = ultralytics_of(signature.metadata, signature.inputs)
    inputs = static_inputs(signature.inputs, settings, yolo.shapes if yolo else None)
    picture = next(filter(channel_axis, inputs), None)
    if settings.preprocess and not picture:
        raise BadInputError(f"--preprocess is for pictures, which {file} does not take.", "Leave it out.")
    own = recorded.preprocessing or (yolo.steps(inputs[0]) if yolo else None)
    caveats = [note for check in (manifest.preprocessing if manifest else []) for note in check.caveats]
    if settings.preprocessing or settings.preprocess:
        caveats = []
    elif picture and not own:
        caveats = [_GUESSED] * (picture.dtype != "uint8")
    known = (manifest and manifest.labels) or (yolo.labels if yolo else [])
    card = ModelCard(
        file,
        bundle,
        inputs,
        signature.outputs,
        settings.task or recorded.task or (yolo.task if yolo else None),
        read_labels(settings.labels) if settings.labels else known,
        settings.picture_steps(own or (usual_steps(picture) if picture else Preprocessing())),
        yolo.head if yolo else manifest.head if manifest else Head(),
        caveats,
        *((manifest.nms, manifest.text, manifest.sound) if manifest else (None, None, None)),
        *((manifest.sizes, manifest.generation) if manifest else (None, None)),
    )
    return with_axes(card)


def with_axes(card: ModelCard) -> ModelCard:
    """Its inputs are those of the first graph: the largest, or the one that takes the prompt."""
    inputs = card.inputs
    if (rules := card.generation) and not rules.start:
        inputs = [InputSpec("input_ids", (1, rules.cache_length), "int64", (None, LENGTH))]
    elif rules and card.text:
        inputs = [replace(spec, axes=(None, LENGTH)) for spec in inputs]
    elif card.sizes:
        inputs = [replace(it, axes=card.sizes.inputs.get(it.name, ())) for it in inputs]
    return replace(card, inputs=inputs)
