"""From a recipe to its source. Frameworks are imported only here, and only when needed."""

import dataclasses
import importlib.metadata
import importlib.util
import shlex
import sys
from pathlib import Path

from convert.errors import BadInputError, require
from convert.recipe.load import is_bare_name
from convert.recipe.types import Recipe
from convert.sources import user_code
from convert.sources.source import Source
from convert.sources.tensorflow.source import open_tensorflow
from convert.sources.weights import read_head

_TENSORFLOW_FILES = (".keras", ".h5", ".hdf5", ".pb", ".tflite")
_PYTORCH_FILES = (".pt2", ".pt", ".pth", ".ts", ".torchscript", ".ckpt", ".bin", ".safetensors")
_PYTORCH_LIBRARIES = ("onnxscript", "timm", "torch", "torchvision", "transformers")
# Keys that would be ignored by any source of the other framework.
_TENSORFLOW_KEYS = ("nchw", "signature")


def open_source(recipe: Recipe, scratch: Path) -> Source:
    source, path = recipe.source, Path(recipe.source).expanduser()
    suffix = path.suffix.lower()
    if source.startswith("keras:"):
        return _from_tensorflow(recipe, scratch)
    if source.startswith(("hf:", "timm:")):
        return _from_pytorch(recipe)
    if user_code.is_callable(source):
        return _from_callable(recipe, scratch)
    if is_bare_name(source) and not (path / "saved_model.pb").is_file():
        return _from_pytorch(recipe)
    _check_is_model(source, path)
    return _from_pytorch(recipe) if suffix in _PYTORCH_FILES else _from_tensorflow(recipe, scratch)


def libraries_of(recipe: Recipe) -> tuple[str, ...]:
    """What opening the source is sure to import in this process. Code may first want to set variables."""
    kind, path = recipe.source.partition(":")[0], Path(recipe.source).expanduser()
    if kind in ("hf", "timm"):
        return ("torch", "transformers" if kind == "hf" else "timm")
    if is_bare_name(recipe.source) and not (path / "saved_model.pb").is_file():
        return ("torchvision", "convert.sources.pytorch.torchvision_models")
    return ("torch",) if path.suffix.lower() in _PYTORCH_FILES else ()


def on_device(source: Source, device: str) -> Source:
    """A source whose outputs are computed there. It is exported from the CPU all the same."""
    if device == "cpu":
        return source
    assert source.compute_on, "refused when it was opened"
    return dataclasses.replace(source, framework=f"{source.framework} on {source.compute_on(device)}")


def framework_versions(*, in_tensorflow: bool) -> dict[str, str]:
    """Of those that took part. TensorFlow's did so in a worker."""
    if in_tensorflow:
        return {name: importlib.metadata.version(name) for name in ("keras", "tf2onnx")}
    return {name: str(sys.modules[name].__version__) for name in _PYTORCH_LIBRARIES if sys.modules.get(name)}


def torchvision_models() -> dict[str, str]:
    """The task of each model that is exported by name."""
    require("torchvision", "torch")
    from convert.sources.pytorch.torchvision_models import model_tasks

    return model_tasks()


def _check_is_model(source: str, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".onnx":
        raise BadInputError(
            f"{source} is already an ONNX file.", f"Run: convert optimize {shlex.quote(source)}"
        )
    if suffix == ".py":
        raise BadInputError(
            f"{source} does not say what to call.", f"Add the callable's name: {source}:build"
        )
    if path.is_dir():
        if (path / "saved_model.pb").is_file():
            return
        fix = f"For a transformers model, write hf:{path.absolute()}"
        raise BadInputError(f"The folder {source} is no SavedModel: it has no saved_model.pb.", fix)
    if suffix not in (*_TENSORFLOW_FILES, *_PYTORCH_FILES):
        raise BadInputError(
            f"Cannot tell what kind of source {source!r} is.",
            "Give a recipe, a torchvision name, hf:ORG/NAME, timm:NAME, keras:NAME, net.py:build, "
            "a SavedModel's folder, or a .pt2, .pt, .keras, .h5, .pb or .tflite file.",
        )
    try:
        head = read_head(path, "model")
    except OSError as error:
        raise BadInputError(f"Cannot read {source}: {error.strerror}.", "Check the path.") from error
    if not head:
        raise BadInputError(f"{source} is empty.", "Save or copy it again.")


def _from_tensorflow(recipe: Recipe, scratch: Path) -> Source:
    source = open_tensorflow(recipe, scratch)
    assert source is not None, "only a callable can turn out to be PyTorch's"
    return source


def _from_pytorch(recipe: Recipe) -> Source:
    _refuse_tensorflow_keys(recipe)
    if recipe.source.startswith("hf:"):
        for module in ("torch", "transformers"):
            require(module, "hub")
        from convert.sources.pytorch.transformers_models import open_transformers

        return open_transformers(recipe)
    if recipe.source.startswith("timm:"):
        require("timm", "hub")
        from convert.sources.pytorch.timm_models import open_timm

        return open_timm(recipe)
    if is_bare_name(recipe.source):
        require("torchvision", "torch")
        from convert.sources.pytorch.torchvision_models import open_torchvision

        return open_torchvision(recipe)
    require("torch", "torch")
    from convert.sources.pytorch.saved_models import open_saved

    return open_saved(recipe)


def _from_callable(recipe: Recipe, scratch: Path) -> Source:
    is_likely_keras = user_code.imports_tensorflow(recipe.source)
    if is_likely_keras and (source := open_tensorflow(recipe, scratch)):
        return source
    if importlib.util.find_spec("torch"):
        from convert.sources.pytorch.user_modules import open_callable

        if source := open_callable(recipe):
            _refuse_tensorflow_keys(recipe)
            return source
    else:
        user_code.call(recipe)  # names the package that it lacks
    if not is_likely_keras and "tensorflow" in sys.modules and (source := open_tensorflow(recipe, scratch)):
        return source
    raise BadInputError(
        f"{recipe.source} returns neither a PyTorch module nor a Keras model.",
        "Make it return the model itself.",
    )


def _refuse_tensorflow_keys(recipe: Recipe) -> None:
    for key in _TENSORFLOW_KEYS:
        if getattr(recipe, key):
            raise BadInputError(f"--{key} applies only to TensorFlow models.", "Leave it out.")
