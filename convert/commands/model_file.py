"""A bundle or a bare ONNX file, as `run` and `bench` take it: its ports, and what its manifest adds."""

from dataclasses import dataclass
from pathlib import Path

from convert import bundle
from convert.data.input_shapes import static_inputs
from convert.graph.input_spec import InputSpec
from convert.graph.signature import inputs_of
from convert.graph.skeleton import Skeleton, read_skeleton
from convert.recipe.types import Recipe


@dataclass(frozen=True)
class Served:
    file: Path
    skeleton: Skeleton
    stored: bundle.Bundle | None

    def inputs(self, settings: Recipe) -> list[InputSpec]:
        return static_inputs(inputs_of(self.skeleton.model), settings)


def open_served(path: Path) -> Served:
    """The model.onnx of a bundle stands for that bundle."""
    in_bundle = path.name == bundle.MODEL and bundle.is_bundle(path.parent)
    if in_bundle or (path / bundle.MANIFEST).exists():
        stored = bundle.read_bundle(path.parent if in_bundle else path)
        return Served(stored.folder / bundle.MODEL, read_skeleton(stored.folder / bundle.MODEL), stored)
    return Served(path, read_skeleton(path), None)
