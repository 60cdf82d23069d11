"""Keras models: applications by name, `.keras` and `.h5` files, and the user's callable."""

import inspect
import re
import socket
import sys
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from convert.data.geometry import fitted_pixels
from convert.data.input_shapes import static_inputs
from convert.errors import BadInputError, brief, did_you_mean
from convert.graph.input_spec import Port
from convert.recipe.tables import Preprocessing
from convert.recipe.types import Recipe
from convert.results.manifest import Weights
from convert.sources import user_code
from convert.sources.hub import ANSWER_SECONDS, cannot_fetch
from convert.sources.model_files import checked_hash, has_own_weights, untrusted
from convert.sources.picture_steps import CHECKPOINT, Transform, measured_colours
from convert.sources.source import RANDOM_WEIGHTS, SEED
from convert.sources.tensorflow.keras_random import condition
from convert.sources.tensorflow.model import LoadedModel, from_function, port_of
from convert.system.arrays import Arrays

_CODE_LAYER = re.compile(r'"class_name": *"(Lambda|TFSMLayer|TorchModuleWrapper)"')
_NO_RESIZING = "Keras states how to normalise a picture, but not how to scale it, so that was assumed."


def from_application(recipe: Recipe) -> LoadedModel:
    known = {name: each for name, each in vars(keras.applications).items() if inspect.isfunction(each)}
    wanted = recipe.source_spec.place
    name = next((name for name in known if name.lower() == wanted.lower()), None)
    if name is None:
        fix = did_you_mean(wanted, known) or "Name one of keras.applications, such as keras:ResNet50."
        raise BadInputError(f"Keras has no application {wanted!r}.", fix)
    is_published = (recipe.weights or "default").lower() in ("default", "imagenet")
    arguments: dict[str, Any] = {"input_shape": recipe.inputs[0].shape[1:]} if recipe.inputs else {}
    arguments |= {"weights": "imagenet" if is_published else None, **recipe.arguments}
    keras.utils.set_random_seed(SEED)
    socket.setdefaulttimeout(ANSWER_SECONDS)
    try:
        network = known[name](**arguments)
    except (TypeError, ValueError) as error:
        raise BadInputError(
            f"Cannot build {name}: {brief(error, 200)}",
            "Correct the recipe's [arguments], or --input, which is batch x height x width x 3.",
        ) from error
    except Exception as error:  # a failed download is a bare Exception
        fix = "Use --weights FILE, or --weights random to try the conversion without trained weights."
        raise cannot_fetch(f"the ImageNet weights of {name}", error, fix) from error
    weights = (
        Weights(f"keras.applications {name}, imagenet") if is_published else _stated_weights(network, recipe)
    )
    model = _from_network(
        network, recipe, weights, sole_input=recipe.inputs[0].name if recipe.inputs else "input"
    )
    own = _transform(sys.modules[known[name].__module__], model.inputs[0].shape[1])
    model.transform = own if is_published or recipe.weights == "random" else replace(own, doubt=CHECKPOINT)
    return model


def from_file(recipe: Recipe) -> LoadedModel:
    path = recipe.source_spec.path
    if recipe.weights == "random":
        raise has_own_weights(path)
    try:
        config = _config_of(path)
        if not recipe.trust_code and (layer := _CODE_LAYER.search(config)):
            raise untrusted(path, f"it has a {layer[1]} layer", "replace that layer, or export a SavedModel")
        network = keras.models.load_model(path, compile=False, safe_mode=not recipe.trust_code)
    except (BadInputError, MemoryError):
        raise
    except Exception as error:
        raise BadInputError(
            f"Keras {keras.__version__} cannot load {path}: {brief(error, 200)}",
            f"For bare weights or your own classes, build it in code: net.py:build --weights {path}",
        ) from error
    own = Weights(path.name, checked_hash(path, None if recipe.weights else recipe.weights_sha256))
    return _from_network(network, recipe, own if not recipe.weights else None)


def from_callable(recipe: Recipe) -> LoadedModel | None:
    keras.utils.set_random_seed(SEED)
    network = user_code.call(recipe)
    if not isinstance(network, keras.layers.Layer | tf.Module):
        return None
    return _from_network(network, recipe, None if recipe.weights else Weights(f"as built by {recipe.source}"))


def _from_network(
    network: Any, recipe: Recipe, weights: Weights | None, sole_input: str | None = None
) -> LoadedModel:
    structure, ports = _declared_inputs(network, recipe)
    if sole_input:
        ports = [Port(sole_input, ports[0].dtype, ports[0].shape)]
    inputs = static_inputs(ports, recipe)
    is_keras = isinstance(network, keras.layers.Layer)

    def call(tensors: dict[str, Any], training: bool = False) -> Any:
        options = {"training": training} if is_keras else {}
        ordered = [tensors[spec.name] for spec in inputs]
        parameters = inspect.signature(network.call if is_keras else network).parameters
        if structure is not None:
            result = network(tf.nest.pack_sequence_as(structure, ordered), **options)
        elif len(ordered) > 1 and tensors.keys() <= parameters.keys():
            result = network(**tensors, **options)
        else:
            result = _call_with_one_argument(partial(network, **options), tensors)
        names = _output_names(network)
        is_nameless = tf.is_tensor(result) or isinstance(result, list | tuple)
        flat = tf.nest.flatten(result)
        return dict(zip(names, flat, strict=True)) if is_nameless and len(set(names)) == len(flat) else result

    model = from_function(call, inputs, recipe, RANDOM_WEIGHTS)
    found = weights or _stated_weights(network, recipe)  # only now has a subclassed model its variables

    def prepare(feeds: Sequence[Arrays]) -> Weights:
        if found.random:
            joined = {
                name: tf.constant(np.concatenate([np.atleast_1d(feed[name]) for feed in feeds[:4]]))
                for name in feeds[0]
            }
            condition(network, lambda: call(joined, training=True))
        return found

    model.prepare = prepare
    return model


def _output_names(network: Any) -> Sequence[str]:
    if isinstance(network, keras.Sequential):
        return [network.layers[-1].name]
    return getattr(network, "output_names", None) or ()


def _call_with_one_argument(network: Callable[[Any], Any], tensors: dict[str, Any]) -> Any:
    """Nothing but trying tells whether a subclassed model takes its inputs as a dict or as a list."""
    ordered = list(tensors.values())
    if len(ordered) == 1:
        return network(ordered[0])
    try:
        return network(tensors)
    except (KeyError, TypeError, ValueError):
        return network(ordered)


def _declared_inputs(network: Any, recipe: Recipe) -> tuple[Any, list[Port]]:
    """How the model nests its inputs, and each of them. A subclassed model has only those that are stated."""
    try:
        structure = network.inputs[0] if isinstance(network, keras.Sequential) else network.input
    except (AttributeError, TypeError, ValueError):
        structure = None
    if structure is not None:
        keys = sorted(structure) if isinstance(structure, dict) else None
        tensors = tf.nest.flatten(structure)
        names = keys if keys and len(keys) == len(tensors) else [tensor.name for tensor in tensors]
        if isinstance(network, keras.Sequential) and names[0].startswith("keras_tensor"):
            names = [getattr(tensors[0], "_keras_history")[0].name]  # noqa: B009
        return structure, list(map(port_of, names, tensors))
    if not recipe.inputs:
        raise BadInputError(
            f"{recipe.source} does not state the shapes of its inputs.",
            "Give each as in: --input image:1x224x224x3; add :int32 for integers.",
        )
    return None, [Port(spec.name, spec.dtype or "float32", spec.shape) for spec in recipe.inputs]


def _stated_weights(network: Any, recipe: Recipe) -> Weights:
    if recipe.weights == "random":
        return RANDOM_WEIGHTS
    path = Path(recipe.weights or "").expanduser()
    weights = Weights(str(path), checked_hash(path, recipe.weights_sha256))
    try:
        network.load_weights(path)
    except (AttributeError, OSError, LookupError, ValueError) as error:
        raise BadInputError(
            f"The weights {path} do not fit {recipe.source}: {brief(error, 250)}",
            "Name the architecture that they were trained in, or state its [arguments] in a recipe.",
        ) from error
    return weights


def _config_of(path: Path) -> str:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return archive.read("config.json").decode()
    with h5py.File(path) as file:
        return str(file.attrs.get("model_config", ""))


def _transform(family: Any, side: int) -> Transform:
    steps = Preprocessing(side * 256 // 224, side)

    def apply(picture: Image.Image) -> np.ndarray:
        pixels = fitted_pixels(picture, (side, side), steps).astype(np.float32)
        return family.preprocess_input(pixels[None])[0].transpose(2, 0, 1)

    return Transform("Keras's preprocess_input", measured_colours(steps, apply), apply, _NO_RESIZING)
