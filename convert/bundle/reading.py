"""A bundle, read as far as it is needed."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from convert.bundle import layout
from convert.errors import BadInputError, ConvertError
from convert.recipe.load import stored_recipe
from convert.recipe.types import Recipe
from convert.results.manifest import GraphRecord, Manifest
from convert.system.arrays import Arrays, load_arrays, load_numbered
from convert.system.hashing import sha256_of


@dataclass(frozen=True)
class Bundle:
    folder: Path

    @staticmethod
    def at(path: Path) -> "Bundle | None":
        """None for a bare ONNX file. A bundle's own model stands for the bundle."""
        if folder := layout.bundle_of(path):
            return Bundle(folder)
        return Bundle(path) if (path / layout.MANIFEST).exists() else None

    @cached_property
    def stored(self) -> dict[str, Any]:
        """The manifest's JSON, with any fields that a later release has added."""
        if (stored := layout.stored_manifest(self.folder)) is None:
            raise BadInputError(
                f"{self.folder} is not a bundle: it has no readable {layout.MANIFEST}.",
                "Give a folder that convert export wrote, or compare two ONNX files with --against.",
            )
        return stored

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest.from_json(self.stored, self.folder)

    @cached_property
    def files(self) -> dict[str, Path]:
        """Those that the manifest lists, once each has been checked against its hash."""
        recorded = self.manifest.files
        needed = (name for graph in self.graphs for name in graph.needed_files)
        paths = {name: self.folder / name for name in sorted({*needed, *recorded})}
        for name, path in paths.items():
            is_inside = not Path(name).is_absolute() and ".." not in Path(name).parts
            with suppress(OSError, ValueError):
                if (
                    is_inside
                    and name in recorded
                    and path.is_file()
                    and sha256_of(path) == recorded[name].sha256
                ):
                    continue
            raise BadInputError(
                f"{path} is missing, or is not the file that the manifest records.",
                "Copy the whole bundle again, or export it again.",
            )
        return paths

    @cached_property
    def graphs(self) -> list["BundledGraph"]:
        return [BundledGraph(self, record) for record in self.manifest.graphs]

    def graphs_at(self, path: Path) -> list["BundledGraph"]:
        """The one whose file the path names, and else all of them."""
        return [it for it in self.graphs if self.folder / it.record.model == path] or self.graphs

    def graph_at(self, path: Path) -> "BundledGraph":
        """For a command that takes one graph."""
        if (graphs := self.graphs_at(path))[1:]:
            fix = f"Name one of their files, such as {self.folder / graphs[0].record.model}"
            raise BadInputError(f"The bundle {self.folder} holds {len(graphs)} graphs.", fix)
        return graphs[0]

    @property
    def fingerprint(self) -> str | None:
        """None unless the bundle is there, and whole."""
        with suppress(ConvertError, OSError):
            if self.manifest.fingerprint and (self.folder / layout.REPORT).is_file() and self.files:
                return self.manifest.fingerprint
        return None

    def recipe(self, keys: Collection[str]) -> Recipe:
        return stored_recipe(self.manifest.recipe, keys)


@dataclass(frozen=True)
class BundledGraph:
    bundle: Bundle
    record: GraphRecord

    @property
    def model(self) -> Path:
        return self.bundle.files[self.record.model]

    @property
    def further_samples(self) -> list[dict[str, Any]]:
        """As the manifest lists them."""
        parity = self.record.parity.on_cpu or self.record.parity
        return parity.further.samples if parity.further else []

    @property
    def needed_files(self) -> list[str]:
        prefixes = ["", *[layout.FURTHER] * bool(self.further_samples)]
        kinds = (prefix + kind for prefix in prefixes for kind in (layout.INPUTS, layout.REFERENCE))
        return [self.record.model, *(layout.arrays_file(self.record.model, kind) for kind in kinds)]

    @property
    def feeds(self) -> list[Arrays]:
        stacked = load_arrays(self.bundle.files[layout.arrays_file(self.record.model, layout.INPUTS)])
        if any(len(array) != len(self.record.parity.samples) for array in stacked.values()):
            raise self._damaged()
        count = len(self.record.parity.samples) if stacked else 0
        return [{name: array[at, ...] for name, array in stacked.items()} for at in range(count)]

    def numbered(self, kind: str, count: int) -> list[Arrays]:
        """The arrays of each sample in one of its other files. Empty where it has no such file."""
        file = self.bundle.files.get(layout.arrays_file(self.record.model, kind))
        try:
            return load_numbered(file, count) if file else []
        except IndexError:
            raise self._damaged() from None

    def _damaged(self) -> BadInputError:
        cause = "its manifest does not list the samples that it holds"
        return BadInputError(f"The bundle {self.bundle.folder} is damaged: {cause}.", "Export it again.")
