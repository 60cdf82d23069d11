"""A bundle, read as far as it is needed."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from convert.bundle import layout
from convert.errors import BadInputError, ConvertError
from convert.recipe.load import stored_recipe
from convert.recipe.types import Recipe
from convert.results.manifest import Manifest
from convert.system.arrays import Arrays, load_arrays, load_numbered
from convert.system.hashing import sha256_of


@dataclass(frozen=True)
class Bundle:
    folder: Path

    @staticmethod
    def at(path: Path) -> "Bundle | None":
        """None for a bare ONNX file. A bundle's own model stands for the bundle."""
        if path.name == layout.MODEL and layout.is_bundle(path.parent):
            return Bundle(path.parent)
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
        paths = {
            name: self.folder / name
            for name in sorted({self.manifest.graph.model, layout.INPUTS, layout.REFERENCE, *recorded})
        }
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

    @property
    def model(self) -> Path:
        return self.files[self.manifest.graph.model]

    @cached_property
    def feeds(self) -> list[Arrays]:
        stacked = load_arrays(self.files[layout.INPUTS])
        if any(len(array) != len(self.manifest.graph.parity.samples) for array in stacked.values()):
            cause = (
                f"The bundle {self.folder} is damaged: its manifest does not list the samples that it holds."
            )
            raise BadInputError(cause, "Export it again.")
        return [
            dict(zip(stacked, map(np.asarray, rows), strict=True))
            for rows in zip(*stacked.values(), strict=True)
        ]

    @cached_property
    def reference(self) -> list[Arrays]:
        return load_numbered(self.files[layout.REFERENCE], len(self.feeds))

    @cached_property
    def selections(self) -> list[Arrays]:
        return (
            load_numbered(self.files[layout.SELECTIONS], len(self.feeds))
            if layout.SELECTIONS in self.files
            else []
        )

    @property
    def fingerprint(self) -> str | None:
        """None unless the bundle is there, and whole."""
        with suppress(ConvertError, OSError):
            if self.manifest.fingerprint and (self.folder / layout.REPORT).is_file() and self.files:
                return self.manifest.fingerprint
        return None

    def recipe(self, keys: Collection[str]) -> Recipe:
        return stored_recipe(self.manifest.recipe, keys)
