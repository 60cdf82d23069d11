"""From a recipe to its source. Frameworks are imported only here, and only when needed."""

import shlex
from pathlib import Path

from convert.errors import BadInputError, require
from convert.recipe.types import Recipe
from convert.sources.types import Source


def open_source(recipe: Recipe) -> Source:
    source = recipe.source
    if source.startswith("hf:"):
        for module in ("torch", "transformers"):
            require(module, "hub")
        from convert.sources.transformers_models import open_transformers

        return open_transformers(recipe)
    if source.lower().endswith(".onnx"):
        raise BadInputError(
            f"{source} is already an ONNX file.", f"Run: convert optimize {shlex.quote(source)}"
        )
    if not source.isidentifier() and (
        Path(source).suffix.lstrip(".").isalnum() or any(mark in source for mark in ":/")
    ):
        raise BadInputError(
            f"Cannot export {source!r}: a source is a recipe, a torchvision model's name, or hf:ORG/NAME.",
            "For a checkpoint, name its architecture and add --weights FILE; "
            "for any other model, export it to ONNX and run convert optimize.",
        )
    require("torchvision", "torch")
    from convert.sources.torchvision_models import open_torchvision

    return open_torchvision(recipe)


def torchvision_models() -> dict[str, str]:
    """The task of each model that is exported by name."""
    require("torchvision", "torch")
    from convert.sources.torchvision_models import model_tasks

    return model_tasks()
