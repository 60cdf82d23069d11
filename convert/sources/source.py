"""What a source hands to the pipeline. Nothing here knows about a framework."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from convert.data.dataset import Dataset
from convert.data.samples import Sample
from convert.graph.input_spec import InputSpec, Port
from convert.recipe.tables import Preprocessing
from convert.results.generation import Generation
from convert.results.manifest import Nms, Weights
from convert.results.serving import Head, PreprocessingCheck, SoundSteps, TextSteps
from convert.results.sizes import Sizes
from convert.system.arrays import Arrays

SEED = 0
RANDOM_WEIGHTS = Weights(f"random (seed {SEED})", random=True)


@dataclass(frozen=True)
class Provenance:
    """What the manifest says of a source."""

    weights: Weights
    preprocessing: Preprocessing | None = None
    labels: list[str] | None = None
    nms: Nms | None = None
    channels_last: bool = False  # its graph may then transpose around each convolution
    versions: dict[str, str] = field(default_factory=dict)
    checks: list[PreprocessingCheck] = field(default_factory=list)
    text: TextSteps | None = None
    sound: SoundSteps | None = None
    head: Head = field(default_factory=Head)
    fill: dict[str, float] = field(default_factory=dict)  # what pads an input, where that is not 0
    sizes: Sizes | None = None
    generation: Generation | None = None
    files: dict[str, str] = field(default_factory=dict)  # for the bundle: the content of each, by its name


@dataclass(frozen=True)
class ExportRequest:
    path: Path
    opset: int  # if the exporter can
    ports: Sequence[Port]
    example: Arrays


# It writes an ONNX file, and returns the places in the code at which it has frozen a value, if any.
Exporter = Callable[[ExportRequest], Sequence[str] | None]


@dataclass(frozen=True)
class Source:
    """A framework's model, ready to run and to export."""

    framework: str
    provenance: Provenance
    inputs: list[InputSpec]
    task: str | None  # None leaves it to the graph's structure
    samples: list[Sample]
    # The framework's outputs, for inputs of any size.
    run: Callable[[Sequence[Arrays]], list[Arrays]]
    exporters: Mapping[str, Exporter]  # in the order to try them
    # The files and hub repositories that it read, and that the recipe's own paths do not name.
    # A cached export is reused only while these stay the same.
    origins: Sequence[str]
    notes: Sequence[str] = ()
    # The output of each of the model's parts, by name, to locate a fault of the exporter.
    trace: Callable[[Arrays], Iterator[tuple[str, np.ndarray]]] | None = None
    # The scores and the indices of each top-k call, in turn.
    top_k_calls: Callable[[Arrays], list[np.ndarray]] | None = None
    # Makes the three functions above compute on a device of the framework's, and returns its name.
    compute_on: Callable[[str], str] | None = None
    dataset: Dataset | None = None  # that of the samples
    # For a model that generates: its graphs, by name. Its own samples are then sequences through them.
    parts: Mapping[str, "Source"] = field(default_factory=dict)
