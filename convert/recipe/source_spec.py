"""The kinds of source, and the one place where a SOURCE argument is taken apart."""

from dataclasses import dataclass, replace
from pathlib import Path

PYTORCH, TENSORFLOW = "PyTorch", "TensorFlow"


@dataclass(frozen=True)
class SourceKind:
    framework: str | None  # None where only loading tells
    loader: str = ""  # MODULE:FUNCTION, within that framework's package in convert.sources
    prefix: str = ""
    suffixes: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()  # what the loader imports into this process
    extra: str = "torch"  # the extra that installs them


ONNX_FILE = SourceKind(None, suffixes=(".onnx",))
CALLABLE = SourceKind(None)
TORCHVISION = SourceKind(PYTORCH, "torchvision_models:open_torchvision", libraries=("torchvision",))
TRANSFORMERS = SourceKind(
    PYTORCH, "hf.opening:open_transformers", "hf:", libraries=("torch", "transformers"), extra="hub"
)
SAVED_MODEL = SourceKind(TENSORFLOW, "saved_models:from_saved_model")
_PYTORCH_FILES = (".pt2", ".pt", ".pth", ".ts", ".torchscript", ".ckpt", ".bin", ".safetensors")
# Those that a prefix or a file's suffix tells apart.
KINDS = (
    ONNX_FILE,
    TRANSFORMERS,
    SourceKind(PYTORCH, "timm_models:open_timm", "timm:", libraries=("timm",), extra="hub"),
    SourceKind(PYTORCH, "saved_models:open_saved", suffixes=_PYTORCH_FILES, libraries=("torch",)),
    SourceKind(TENSORFLOW, "keras_models:from_application", "keras:"),
    SourceKind(TENSORFLOW, "keras_models:from_file", suffixes=(".keras", ".h5", ".hdf5")),
    SourceKind(TENSORFLOW, "saved_models:from_frozen_graph", suffixes=(".pb",)),
    SourceKind(TENSORFLOW, "saved_models:from_lite", suffixes=(".tflite",)),
)


@dataclass(frozen=True)
class SourceSpec:
    kind: SourceKind | None  # None for a path of no known kind
    place: str  # the model's name, a path, or the file or module of a callable
    is_path: bool
    function: str = ""  # of a callable

    @property
    def path(self) -> Path:
        return Path(self.place).expanduser()

    @property
    def is_on_hub(self) -> bool:
        return self.kind is TRANSFORMERS and not self.is_path

    @property
    def name(self) -> str:
        """For its bundle."""
        if self.kind and self.kind.prefix:
            name = self.place.rstrip("/").rpartition("/")[2].partition("@")[0]
            return f"keras_{name.lower()}" if self.kind.framework == TENSORFLOW else name
        return self.path.resolve().name if self.path.is_dir() else self.path.stem

    def at(self, path: str | Path) -> "SourceSpec":
        return replace(self, place=str(path))

    def __str__(self) -> str:
        return f"{self.kind.prefix if self.kind else ''}{self.place}{self.function and ':'}{self.function}"


def parse_source(text: str, folder: Path = Path()) -> SourceSpec:
    """`folder` is where a relative path starts."""
    if kind := next((each for each in KINDS if each.prefix and text.startswith(each.prefix)), None):
        name = text.removeprefix(kind.prefix)
        return SourceSpec(kind, name, kind is TRANSFORMERS and name.startswith((".", "/", "~")))
    where, _, function = text.rpartition(":")
    if (where.endswith(".py") or _is_dotted(where)) and _is_dotted(function):
        return SourceSpec(CALLABLE, where, where.endswith(".py"), function)
    path = Path(text).expanduser()
    if (folder / path / "saved_model.pb").is_file():
        return SourceSpec(SAVED_MODEL, text, True)
    if path.name == "saved_model.pb" and (folder / path).is_file():
        return SourceSpec(SAVED_MODEL, str(Path(text).parent), True)
    if not any(mark in text for mark in "./:"):
        return SourceSpec(TORCHVISION, text, False)
    return SourceSpec(
        next((each for each in KINDS if path.suffix.lower() in each.suffixes), None), text, True
    )


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))
