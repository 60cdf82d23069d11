"""A bundle or a bare ONNX file, as `run` and `bench` take it."""

from dataclasses import dataclass
from pathlib import Path

from convert.bundle.reading import Bundle
from convert.data.input_shapes import static_inputs
from convert.graph.input_spec import InputSpec
from convert.graph.signature import inputs_of
from convert.graph.skeleton import Skeleton, read_skeleton
from convert.recipe.types import Recipe


@dataclass(frozen=True)
class ModelFile:
    file: Path
    skeleton: Skeleton
    bundle: Bundle | None

    def inputs(self, settings: Recipe) -> list[InputSpec]:
        return static_inputs(inputs_of(self.skeleton.model), settings)


def open_model(path: Path) -> ModelFile:
    file = bundle.model if (bundle := Bundle.at(path)) else path
    return ModelFile(file, read_skeleton(file), bundle)
