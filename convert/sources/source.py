"""What a source hands to the pipeline. Nothing here knows about a framework."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from convert.graph.input_spec import InputSpec
from convert.recipe.types import Preprocessing
from convert.system.arrays import Arrays

SampleKind = Literal["photograph", "text", "user", "synthetic", "zeros"]


@dataclass(frozen=True)
class Sample:
    """One value for every input of a model."""

    name: str
    kind: SampleKind
    feed: Arrays
    nan_only: bool = False  # its finite results are noise: see convert.parity.blank


@dataclass(frozen=True)
class Weights:
    source: str
    sha256: str | None = None
    random: bool = False


SEED = 0
RANDOM_WEIGHTS = Weights(f"random (seed {SEED})", random=True)


@dataclass(frozen=True)
class Source:
    """A framework's model, ready to run and to export."""

    framework: str
    weights: Weights
    inputs: list[InputSpec]
    preprocessing: Preprocessing | None
    task: str | None  # None leaves it to the graph's structure
    samples: list[Sample]
    run: Callable[[Arrays], Arrays]
    # The output of each of the model's parts, by name, to locate a fault of the exporter.
    trace: Callable[[Arrays], Iterator[tuple[str, np.ndarray]]]
    # The scores and the indices of each top-k call, in turn.
    selections: Callable[[Arrays], list[np.ndarray]]
    # Each writes an ONNX file at the given path and, if it can, opset. In the order to try them.
    exporters: Mapping[str, Callable[[Path, int], None]]
    notes: list[str] = field(default_factory=list)
    # The settings of the NMS that was cut off, for the host to apply.
    suppression: dict[str, Any] | None = None
    # Its framework keeps channels last, so its graph may transpose around each convolution.
    channels_last: bool = False
    # The name of each class, where the weights come with them.
    labels: list[str] | None = None
    # Makes `run`, `trace` and `selections` compute on a device of the framework's, and returns its name.
    compute_on: Callable[[str], str] | None = None
