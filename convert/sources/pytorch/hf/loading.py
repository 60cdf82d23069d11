"""Finding a model's files, and building the model that its config names."""

import copy
import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from convert.errors import BadInputError, MissingRequirementError, brief
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.sources.hub import cannot_fetch, find_on_hub
from convert.sources.model_files import untrusted
from convert.sources.pytorch.random_weights import seeded
from convert.sources.source import RANDOM_WEIGHTS
from convert.system.hashing import sha256_of

_ALTERNATIVES = "Download it where the hub answers, and give its folder: hf:./FOLDER"
_WEIGHTS_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
# Fused attention exports with IsNaN nodes, which would only have to be rewritten.
_MODEL_OPTIONS = {"attn_implementation": "eager", "dtype": torch.float32}


@dataclass
class Repository:
    """A folder, or a model on the hub. The hub is asked only once a file is needed."""

    recipe: Recipe

    @cached_property
    def place(self) -> tuple[str, dict[str, Any]]:
        """Its name, and the options with which transformers finds it."""
        if (spec := self.recipe.source_spec).is_path:
            if not (spec.path / "config.json").is_file():
                fix = "Give a folder written by save_pretrained."
                raise BadInputError(f"{spec.place} holds no config.json.", fix)
            return str(spec.path), {}
        found = find_on_hub(str(spec), _WEIGHTS_FILES, _ALTERNATIVES)
        return found.repository, {"revision": found.revision, "local_files_only": found.cached_only}

    @property
    def origins(self) -> list[str]:
        return [self.recipe.source] * (self.recipe.source_spec.is_on_hub and "place" in vars(self))

    def load(self, loader: Any, **options: Any) -> Any:
        """`loader` has `from_pretrained`, or takes the same arguments itself."""
        (name, found), source = self.place, self.recipe.source
        try:
            load = getattr(loader, "from_pretrained", loader)
            return load(name, trust_remote_code=self.recipe.trust_code, **found, **options)
        except ImportError as error:
            raise MissingRequirementError(
                f"{source} needs another package: {brief(error, 200)}",
                "Install the package that it names with pip, into the same environment.",
            ) from error
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise untrusted(source, "its model is Python code", "choose another model") from error
            if found and isinstance(error, OSError):
                raise cannot_fetch(source, error, _ALTERNATIVES) from error
            raise BadInputError(
                f"transformers cannot load {source}: {brief(error, 200)}",
                "It needs a config, weights, and a tokenizer, an image processor or a feature extractor.",
            ) from error

    def file(self, name: str) -> Path | None:
        """None if it has no such file."""
        place, found = self.place
        if not found:
            return path if (path := Path(place, name)).is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(place, name, **found))
        except errors.EntryNotFoundError:
            return None
        except Exception as error:
            raise cannot_fetch(f"{name} of {self.recipe.source}", error, _ALTERNATIVES) from error


def load_model(repository: Repository) -> tuple[Any, Weights, list[str]]:
    """Also returns the names of the weights that its files lack."""
    recipe = repository.recipe
    if recipe.weights not in (None, "random", "DEFAULT"):
        fix = "Leave out --weights, or give hf:./FOLDER as the source."
        raise BadInputError(f"{recipe.source} brings its own weights.", fix)
    config = _stated_config(recipe) or repository.load(transformers.AutoConfig, **recipe.arguments)
    loader = _architecture(recipe.source, config)
    if recipe.weights == "random":
        with seeded():
            build = getattr(loader, "from_config", None) or loader._from_config
            return build(config, **_MODEL_OPTIONS), RANDOM_WEIGHTS, []
    module, loading = repository.load(loader, config=config, output_loading_info=True, **_MODEL_OPTIONS)
    return module, _weights_of(repository), sorted(loading["missing_keys"])


def _weights_of(repository: Repository) -> Weights:
    recipe, (name, found) = repository.recipe, repository.place
    folder = Path(transformers.utils.cached_file(name, "config.json", **found) or "").parent
    files = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.bin"))
    digests = list(map(sha256_of, files))
    digest = digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
    if recipe.weights_sha256 and digest != recipe.weights_sha256.lower():
        raise MissingRequirementError(
            f"The weights of {recipe.source} have SHA-256 {digest}, not the recipe's.",
            "Pin the revision too: hf:ORG/NAME@COMMIT",
        )
    return Weights(f"hf:{name}@{folder.name}" if found else str(recipe.source_spec), digest)


def _stated_config(recipe: Recipe) -> Any:
    if not recipe.random_config or recipe.weights != "random":
        return None
    try:
        # transformers takes keys out of the tables that it is given.
        return transformers.AutoConfig.for_model(
            **copy.deepcopy({**recipe.random_config, **recipe.arguments})
        )
    except Exception as error:
        raise BadInputError(
            f"transformers cannot use the recipe's [random_config]: {brief(error, 200)}",
            "It holds the keys of a config.json, with model_type among them.",
        ) from error


def _architecture(reference: str, config: Any) -> Any:
    name = (config.architectures or ["AutoModel"])[0]
    if not hasattr(transformers, name):
        # The model's own code, which has been trusted if its config could be read.
        mapped = getattr(config, "auto_map", {}).items()
        name = next((auto for auto, code in mapped if str(code).endswith(f".{name}")), name)
    if not hasattr(transformers, name):
        raise BadInputError(
            f"{reference} is a {name}, which transformers {transformers.__version__} does not have.",
            "Upgrade transformers.",
        )
    config.use_cache = False
    return getattr(transformers, name)
