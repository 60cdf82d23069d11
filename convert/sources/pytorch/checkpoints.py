"""PyTorch weights: from torchvision, from the hub, or from a file."""

import argparse
import logging
import re
import socket
import urllib.parse
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch

from convert.errors import BadInputError, brief, require
from convert.graph.input_spec import format_shape
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.sources.hub import ANSWER_SECONDS, cannot_fetch, find_on_hub, pinned_file
from convert.sources.model_files import checked_hash, read_head, untrusted
from convert.sources.project_imports import prefer_folder

_ALTERNATIVES = (
    "Use --weights FILE with a checkpoint, --weights hf:ORG/NAME, "
    "or --weights random to try the conversion without trained weights."
)
_HUB_FILE = "model.safetensors"
WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPER_PREFIXES = ("module.", "model.", "net.")
_SAVE = "torch.save(model.state_dict(), FILE)"
_KEYS_NAMED = 6
_NUMPY_BUILDERS: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]]
# What training scripts save beside the weights, and which runs nothing when it is loaded.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    PosixPath,
    np.dtype,
    np.ndarray,
    # A file names these as the NumPy that wrote it did: `core` in NumPy 1, `_core` in NumPy 2.
    *(
        (function, f"numpy.{package}.multiarray.{function.__name__}")
        for function in _NUMPY_BUILDERS
        for package in ("core", "_core")
    ),
    *(type(np.dtype(code)) for code in "efdbhilqBHILQ?"),
]


def torchvision_file(weights: Any) -> Path:
    """In torch's own cache, where `weights.get_state_dict` will look."""
    return Path(torch.hub.get_dir(), "checkpoints", Path(urllib.parse.urlparse(weights.url).path).name)


def fetch_from_torchvision(weights: Any) -> Path:
    path = torchvision_file(weights)
    if not path.exists():
        previous = socket.getdefaulttimeout()
        socket.setdefaulttimeout(ANSWER_SECONDS)  # torch.hub has no time limit of its own
        try:
            weights.get_state_dict(progress=False, check_hash=True)
        except (OSError, RuntimeError) as error:
            raise cannot_fetch(
                f"the weights {weights.name} from {weights.url}", error, _ALTERNATIVES
            ) from error
        finally:
            socket.setdefaulttimeout(previous)
    return path


def fetch_from_hub(reference: str, name: str = _HUB_FILE) -> Path:
    if cached := pinned_file(reference, name):
        return cached
    model = find_on_hub(reference, (_HUB_FILE,), _ALTERNATIVES)
    try:
        return model.download(name)
    except Exception as error:
        raise cannot_fetch(f"{name} of {reference}", error, _ALTERNATIVES) from error


def weights_on_hub(recipe: Recipe) -> list[str]:
    return [recipe.weights] if recipe.weights and recipe.weights.startswith("hf:") else []


def open_checkpoint(recipe: Recipe) -> tuple[dict[str, torch.Tensor], Weights]:
    origin = recipe.weights or ""
    path = fetch_from_hub(origin) if weights_on_hub(recipe) else Path(origin).expanduser()
    weights = Weights(origin, checked_hash(path, recipe.weights_sha256))
    return read_state(path, trusted=recipe.trust_code), weights


def read_saved(path: Path, *, trusted: bool) -> Any:
    head = read_head(path, "weights")
    safetensors = require("safetensors.torch", "torch")
    try:
        if head[8:9] == b"{":
            return safetensors.load_file(path)
        if trusted:
            prefer_folder(Path.cwd())  # where a pickled model's class was defined
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, "cpu", weights_only=not trusted)
    except Exception as error:
        if named := re.search(r"Unsupported global: GLOBAL (\S+)|GLOBAL (\S+) whose module", str(error)):
            why = f"it is a pickle of {named[1] or named[2]}"
            raise untrusted(path, why, f"save only the weights: {_SAVE}") from error
        cause = "it is damaged, or not a checkpoint" if "weights_only" in str(error) else brief(error, 160)
        raise BadInputError(
            f"Cannot read the weights {path}: {cause}.", f"Save them with {_SAVE}."
        ) from error


def read_state(path: Path, *, trusted: bool) -> dict[str, torch.Tensor]:
    """A state dict, out of the wrappers that training scripts put around it."""
    state = read_saved(path, trusted=trusted)
    for key in WRAPPER_KEYS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping | torch.nn.Module):
            state = state[key]
    if isinstance(state, torch.nn.Module):
        state = state.state_dict()
    if not (
        isinstance(state, Mapping)
        and state
        and all(isinstance(value, torch.Tensor) for value in state.values())
    ):
        keys = f" Its keys are {_some(list(state))}." if isinstance(state, Mapping) and state else ""
        raise BadInputError(f"{path} holds no state dict.{keys}", f"Save one with {_SAVE}.")
    return {key.replace("_orig_mod.", ""): value for key, value in state.items()}


def without_prefix(state: dict[str, torch.Tensor], wanted: Collection[str]) -> dict[str, torch.Tensor]:
    """`wanted` are the model's own keys, which may well start with `model.` too."""
    while not state.keys() & wanted and (
        prefix := next((p for p in _WRAPPER_PREFIXES if all(key.startswith(p) for key in state)), None)
    ):
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return state


def load_strictly(module: torch.nn.Module, state: dict[str, torch.Tensor], origin: str, name: str) -> None:
    own = module.state_dict()
    state = without_prefix(state, own.keys())
    reshaped = [
        f"{key} ({format_shape(tuple(state[key].shape))}, not {format_shape(tuple(own[key].shape))})"
        for key in own
        if key in state and state[key].shape != own[key].shape
    ]
    if reshaped:
        missing, unexpected = (
            [key for key in own if key not in state],
            [key for key in state if key not in own],
        )
    else:  # which also knows the keys that older releases of a layer lacked
        missing, unexpected = module.load_state_dict(state, strict=False)
    faults = {"missing": missing, "not in the model": unexpected, "of another shape": reshaped}
    if listed := [f"{len(keys)} {fault}: {_some(keys)}" for fault, keys in faults.items() if keys]:
        logging.getLogger("convert").info("Keys that do not match: %s", faults)
        raise BadInputError(
            f"The weights {origin} do not fit {name}. Keys {'; '.join(listed)}.",
            "Name the architecture that they were trained in, or state its [arguments]; --verbose lists all.",
        )


def _some(keys: Sequence[object]) -> str:
    return ", ".join(map(str, keys[:_KEYS_NAMED])) + (", …" if keys[_KEYS_NAMED:] else "")
