"""Text encoders and vision models from transformers: `hf:ORG/NAME`, or `hf:FOLDER`."""

import copy
import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from convert.data.dataset import Dataset, Preprocessor
from convert.data.images import Images
from convert.data.text import Texts
from convert.errors import BadInputError, MissingRequirementError, brief, did_you_mean
from convert.graph.input_spec import SOLE_INPUT, InputSpec
from convert.recipe.source_spec import SourceSpec
from convert.recipe.tables import Preprocessing
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.sources.hub import cannot_fetch, find_on_hub
from convert.sources.model_files import untrusted
from convert.sources.pytorch.exportable import Exportable
from convert.sources.pytorch.random_weights import condition, seeded
from convert.sources.source import RANDOM_WEIGHTS, Provenance, Source
from convert.system.arrays import Arrays
from convert.system.hashing import sha256_of

DEFAULT_TOKENS = 128
_ALTERNATIVES = "Download it where the hub answers, and give its folder: hf:./FOLDER"
_WEIGHTS_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")
# Fused attention exports with IsNaN nodes, which would only have to be rewritten.
_MODEL_OPTIONS = {"attn_implementation": "eager", "dtype": torch.float32}
_TASKS = {
    "ForObjectDetection": None,  # its rows are matched as sets only where its graph sorts them
    "ForSemanticSegmentation": "segmentation",
    **dict.fromkeys(
        ("Classification", "ForMaskedLM", "ForCausalLM", "LMHeadModel", "ForQuestionAnswering"),
        "classification",
    ),
}


@dataclasses.dataclass(frozen=True)
class _Location:
    reference: str
    name: str
    options: dict[str, Any]
    trusted: bool

    def load(self, loader: Any, **options: Any) -> Any:
        try:
            return loader.from_pretrained(
                self.name, trust_remote_code=self.trusted, **self.options, **options
            )
        except ImportError as error:
            raise MissingRequirementError(
                f"{self.reference} needs another package: {brief(error, 200)}",
                "Install the package that it names with pip, into the same environment.",
            ) from error
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise untrusted(self.reference, "its model is Python code", "choose another model") from error
            if self.options and isinstance(error, OSError):
                raise cannot_fetch(self.reference, error, _ALTERNATIVES) from error
            raise BadInputError(
                f"transformers cannot load {self.reference}: {brief(error, 200)}",
                "It needs a config, weights, and a tokenizer or an image processor.",
            ) from error


def open_transformers(recipe: Recipe) -> Source:
    if recipe.weights not in (None, "random", "DEFAULT"):
        raise BadInputError(
            f"{recipe.source} brings its own weights.",
            "Leave out --weights, or give hf:./FOLDER as the source.",
        )
    location = functools.cache(lambda: _locate(recipe.source_spec, trusted=recipe.trust_code))
    if recipe.weights == "random":
        config = _stated_config(recipe) or location().load(transformers.AutoConfig, **recipe.arguments)
        module, weights = _random_model(recipe.source, config), RANDOM_WEIGHTS
    else:
        module, weights = _load_model(
            location(), location().load(transformers.AutoConfig, **recipe.arguments)
        )
    if recipe.weights_sha256 and not weights.random and weights.sha256 != recipe.weights_sha256.lower():
        raise MissingRequirementError(
            f"The weights of {recipe.source} have SHA-256 {weights.sha256}, not the recipe's.",
            "Pin the revision too: hf:ORG/NAME@COMMIT",
        )
    notes = []
    if module.config.is_encoder_decoder and module.can_generate():
        notes.append(
            f"Only the encoder of {type(module).__name__} is exported: its decoder runs in a generation loop."
        )
        module = module.get_encoder()
    task = next(
        (task for suffix, task in _TASKS.items() if type(module).__name__.endswith(suffix)), "features"
    )

    accepted = inspect.signature(module.forward).parameters
    batch = recipe.batch or next((spec.shape[0] for spec in recipe.inputs if spec.shape), 1)
    inputs: list[InputSpec] = []
    preprocessors: list[Preprocessor] = []
    steps = None
    if "input_ids" in accepted:
        inputs, texts = _text_inputs(location().load(transformers.AutoTokenizer), module, recipe, batch)
        preprocessors.append(texts)
    if "pixel_values" in accepted:
        if steps := recipe.preprocessing:
            size = steps.crop, steps.crop
        else:
            steps, size = _preprocessing(location().load(transformers.AutoImageProcessor), module.config)
        preprocessors.insert(0, Images(steps))
        inputs.append(
            InputSpec("pixel_values", (batch, getattr(module.config, "num_channels", 3), *size), "float32")
        )
    if not inputs:
        raise BadInputError(
            f"{recipe.source} takes neither text nor images.",
            "Export it yourself, then run: convert optimize MODEL.onnx",
        )
    inputs = _with_stated_shapes(inputs, recipe)
    samples = Dataset(inputs, recipe.samples, preprocessors).for_parity()

    # A detector also returns the state of every layer, for training.
    model = Exportable(
        module, inputs, by_keyword=True, outputs=recipe.outputs or (() if task else ("logits", "pred_boxes"))
    )
    if weights.random:
        calibration = next(iter(Dataset([_resized(spec, batch=4) for spec in inputs], None, preprocessors)))
        with seeded():
            condition(module, lambda: model.run(calibration.feed), bare_head=task is None)
    names = {} if task == "features" else module.config.id2label or {}
    labels = [str(names.get(index, index)) for index in range(max(names, default=-1) + 1)]
    origins = [recipe.source] if recipe.source_spec.is_on_hub and location.cache_info().currsize else []
    provenance = Provenance(weights, steps, labels or None)
    source = model.as_source(samples, provenance, task=task, origins=origins, notes=notes)
    return dataclasses.replace(
        source, framework=f"{source.framework}, transformers {transformers.__version__}"
    )


def _locate(spec: SourceSpec, *, trusted: bool) -> _Location:
    reference = str(spec)
    if spec.is_path:
        if not (spec.path / "config.json").is_file():
            raise BadInputError(
                f"{spec.place} holds no config.json.", "Give a folder written by save_pretrained."
            )
        return _Location(reference, str(spec.path), {}, trusted)
    found = find_on_hub(reference, _WEIGHTS_FILES, _ALTERNATIVES)
    return _Location(
        reference,
        found.repository,
        {"revision": found.revision, "local_files_only": found.cached_only},
        trusted,
    )


def _stated_config(recipe: Recipe) -> Any:
    if not recipe.random_config:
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


def _random_model(reference: str, config: Any) -> Any:
    loader = _architecture(reference, config)
    with seeded():
        return (getattr(loader, "from_config", None) or loader._from_config)(config, **_MODEL_OPTIONS)


def _load_model(location: _Location, config: Any) -> tuple[Any, Weights]:
    loader = _architecture(location.reference, config)
    module, loading = location.load(loader, config=config, output_loading_info=True, **_MODEL_OPTIONS)
    if missing := sorted(loading["missing_keys"]):
        raise BadInputError(
            f"{location.reference} lacks {len(missing)} weights of {loader.__name__}, "
            f"such as {missing[0]}; they would be random.",
            "Name the right architecture in its config.json.",
        )
    folder = Path(
        transformers.utils.cached_file(location.name, "config.json", **location.options) or ""
    ).parent
    digests = [
        sha256_of(path) for path in sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.bin"))
    ]
    digest = digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()
    return module, Weights(
        f"hf:{location.name}@{folder.name}" if location.options else location.reference, digest
    )


def _text_inputs(tokenizer: Any, module: Any, recipe: Recipe, batch: int) -> tuple[list[InputSpec], Texts]:
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise BadInputError(
            f"{recipe.source} has no tokenizer files.", "Save the tokenizer beside the model."
        )
    names = [
        name for name in tokenizer.model_input_names if name in inspect.signature(module.forward).parameters
    ]
    limit = min(
        tokenizer.model_max_length, getattr(module.config, "max_position_embeddings", None) or DEFAULT_TOKENS
    )
    length = next(
        (spec.shape[-1] for spec in recipe.inputs if spec.name in names and spec.shape),
        min(limit, DEFAULT_TOKENS),
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    dtypes = {spec.name: spec.dtype for spec in recipe.inputs}

    def tokenize(text: str) -> Arrays:
        tokens = tokenizer(text, padding="max_length", truncation=True, max_length=length)
        return {name: np.array(tokens[name][:length], dtypes.get(name) or "int64") for name in names}

    return [InputSpec(name, (batch, length), dtypes.get(name) or "int64") for name in names], Texts(tokenize)


def _preprocessing(processor: Any, config: Any) -> tuple[Preprocessing, tuple[int, int]]:
    def sizes(name: str) -> Mapping[str, int]:
        return {key: value for key, value in dict(getattr(processor, name, None) or {}).items() if value}

    size = sizes("size")
    resize = size.get("height") or size.get("shortest_edge") or getattr(config, "image_size", 224)
    crop = sizes("crop_size") if getattr(processor, "do_center_crop", False) else size
    height, width = crop.get("height", resize), crop.get("width", resize)
    resize = max(height, int(resize / (getattr(processor, "crop_pct", None) or 1)))
    resample = getattr(processor, "resample", Image.Resampling.BILINEAR)
    normalises = getattr(processor, "do_normalize", False)
    mean, std = (processor.image_mean, processor.image_std) if normalises else (0.0, 1.0)
    interpolation = "bicubic" if resample == Image.Resampling.BICUBIC else "bilinear"
    steps = Preprocessing(
        resize,
        height,
        interpolation,
        tuple(np.ravel(mean).tolist()),
        tuple(np.ravel(std).tolist()),
        stretch=crop is size,
    )
    return steps, (height, width)


def _with_stated_shapes(inputs: list[InputSpec], recipe: Recipe) -> list[InputSpec]:
    by_name = {spec.name: spec for spec in inputs}
    for stated in recipe.inputs:
        own = inputs[0] if stated.name == SOLE_INPUT and len(inputs) == 1 else by_name.get(stated.name)
        if own is None:
            fix = did_you_mean(stated.name, by_name) or f"Its inputs are {', '.join(by_name)}."
            raise BadInputError(f"{recipe.source} has no input {stated.name!r}.", fix)
        fixed = 2  # batch and channels of an image; batch and tokens of a text, which all text inputs share
        if (
            len(stated.shape) != len(own.shape)
            or stated.shape[:fixed] != own.shape[:fixed]
            or stated.dtype not in (None, own.dtype)
        ):
            raise BadInputError(f"The input {stated} does not fit {recipe.source}.", f"Write it like {own}.")
        by_name[own.name] = dataclasses.replace(own, shape=stated.shape)
    return list(by_name.values())


def _resized(spec: InputSpec, *, batch: int) -> InputSpec:
    return dataclasses.replace(spec, shape=(batch, *spec.shape[1:]))
