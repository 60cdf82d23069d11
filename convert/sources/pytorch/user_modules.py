"""A PyTorch module about which nothing is known but what the recipe states."""

import dataclasses
import inspect
from collections.abc import Sequence

import torch

from convert.data.axes import with_axes
from convert.data.dataset import bare_dataset, check_input_size, samples_for
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.sources import user_code
from convert.sources.picture_steps import with_checked_steps
from convert.sources.pytorch.checkpoints import load_strictly, open_checkpoint, weights_on_hub
from convert.sources.pytorch.embeddings import embedding_ranges
from convert.sources.pytorch.exportable import Exportable
from convert.sources.pytorch.random_weights import condition, seeded
from convert.sources.source import RANDOM_WEIGHTS, Provenance, Source


def open_callable(recipe: Recipe) -> Source | None:
    """None when the callable returns anything else."""
    with seeded():
        module = user_code.call(recipe)
    if not isinstance(module, torch.nn.Module):
        return None
    return open_module(recipe, module, Weights(f"as built by {recipe.source}"))


def open_module(
    recipe: Recipe, module: torch.nn.Module, weights: Weights, inputs: Sequence[InputSpec] = ()
) -> Source:
    module = _unwrapped(module).cpu()
    if recipe.weights not in (None, "random"):
        state, weights = open_checkpoint(recipe)
        load_strictly(module, state, weights.source, recipe.source)
    inputs = inputs or _stated_inputs(recipe, module)
    by_keyword = {spec.name for spec in inputs} <= _parameters(module).keys()
    model = Exportable(module, inputs, by_keyword=by_keyword, outputs=recipe.outputs, sole_output="output")
    if is_half := any(
        parameter.dtype in (torch.float16, torch.bfloat16) for parameter in module.parameters()
    ):
        module.float()
    check_input_size(inputs)
    recipe, checks = with_checked_steps(recipe, inputs)
    samples = samples_for(recipe, inputs, {} if recipe.samples else embedding_ranges(model, inputs))
    notes = ["The model's half-precision weights were converted to FP32 for the parity check."] * is_half
    if recipe.weights == "random":
        weights = RANDOM_WEIGHTS
        with seeded():
            for layer in module.modules():
                getattr(layer, "reset_parameters", lambda: None)()
            condition(module, lambda: model.calibrate(samples))
    return model.as_source(
        samples,
        Provenance(weights, recipe.preprocessing, checks=checks),
        task=None,
        origins=weights_on_hub(recipe),
        notes=notes,
        dataset=bare_dataset(recipe, inputs),
    )


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """Neither exporter sees through torch.compile or DataParallel."""
    if isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    inner = module._modules.get("_orig_mod") if isinstance(module._modules, dict) else None
    return module if inner is None else _unwrapped(inner)


def _stated_inputs(recipe: Recipe, module: torch.nn.Module) -> list[InputSpec]:
    if not recipe.inputs:
        needed = [name for name, is_required in _parameters(module).items() if is_required] or ["input"]
        raise BadInputError(
            f"{recipe.source} does not state the shapes of its inputs.",
            f"Give them as in: {' '.join(f'--input {name}:1x3x224x224' for name in needed)}; "
            "add :int64 for integers.",
        )
    if any(spec.dtype == "float16" for spec in recipe.inputs):
        raise BadInputError("A model is exported from FP32 inputs.", "Leave out :float16, and add --fp16-io.")
    return with_axes(recipe, [dataclasses.replace(it, dtype=it.dtype or "float32") for it in recipe.inputs])


def _parameters(module: torch.nn.Module) -> dict[str, bool]:
    """Those of its `forward` that can be given by name, and whether each is required."""
    if isinstance(module, torch.jit.ScriptModule):
        return {each.name: not each.has_default_value() for each in module.forward.schema.arguments[1:]}  # type: ignore[attr-defined]
    return {
        name: each.default is each.empty
        for name, each in inspect.signature(module.forward).parameters.items()
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    }
