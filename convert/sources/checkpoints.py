"""Weights for a torchvision architecture: from torchvision, from the hub, or from a file."""

import socket
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from convert.errors import BadInputError, MissingRequirementError, brief, require
from convert.hashing import sha256_of
from convert.sources.hub import ANSWER_SECONDS, cannot_fetch, find_on_hub

_ALTERNATIVES = (
    "Use --weights FILE with a checkpoint, --weights hf:ORG/NAME, "
    "or --weights random to try the conversion without trained weights."
)
_HUB_FILE = "model.safetensors"
_WRAPPER_KEYS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")


def fetch_from_torchvision(weights: Any) -> Path:
    """Download into torch's own cache, where `weights.get_state_dict` will look."""
    path = Path(torch.hub.get_dir(), "checkpoints", Path(urllib.parse.urlparse(weights.url).path).name)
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


def fetch_from_hub(reference: str) -> Path:
    model = find_on_hub(reference, (_HUB_FILE,), _ALTERNATIVES)
    try:
        return model.download(_HUB_FILE)
    except Exception as error:
        raise cannot_fetch(f"{_HUB_FILE} of {reference}", error, _ALTERNATIVES) from error


def checked_hash(path: Path, pinned: str | None) -> str:
    try:
        digest = sha256_of(path)
    except OSError as error:
        raise BadInputError(f"Cannot read the weights {path}: {error.strerror}.", _ALTERNATIVES) from error
    if pinned and digest != pinned.lower():
        raise MissingRequirementError(
            f"The weights in {path} have SHA-256 {digest[:12]}…, but the recipe pins {pinned[:12]}….",
            "Delete a damaged download and run again, or correct weights_sha256 in the recipe.",
        )
    return digest


def read_state(path: Path) -> dict[str, torch.Tensor]:
    """A state dict, out of the wrappers that training scripts put around it."""
    with path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"version https://git-lfs"):
        raise BadInputError(f"{path} is a Git LFS pointer, not the weights.", "Fetch them with: git lfs pull")
    safetensors = require("safetensors.torch", "torch")
    try:
        state = (
            safetensors.load_file(path) if head[8:9] == b"{" else torch.load(path, "cpu", weights_only=True)
        )
    except Exception as error:
        cause = (
            "it is damaged, or holds Python objects"
            if "weights_only" in str(error).lower()
            else brief(error, 160)
        )
        raise BadInputError(
            f"Cannot read the weights {path}: {cause}.",
            "Save them with torch.save(model.state_dict(), FILE).",
        ) from error
    for key in _WRAPPER_KEYS:
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not (
        isinstance(state, Mapping)
        and state
        and all(isinstance(value, torch.Tensor) for value in state.values())
    ):
        raise BadInputError(
            f"{path} holds no state dict.", "Save one with torch.save(model.state_dict(), FILE)."
        )
    while prefix := next((p for p in _WRAPPER_PREFIXES if all(key.startswith(p) for key in state)), None):
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return dict(state)


def load_strictly(module: torch.nn.Module, state: Mapping[str, torch.Tensor], origin: str, name: str) -> None:
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise BadInputError(
            f"The weights {origin} do not fit {name}: {brief(Exception(str(error).partition(':')[2]), 200)}",
            "Name the architecture that they were trained in, or state its [arguments] in a recipe.",
        ) from error
