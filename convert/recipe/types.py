"""What a recipe holds, and its defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convert.graph.input_spec import InputSpec

RECIPE_FORMAT = 1
DEFAULT_OPSET = 17
EXPORTERS = ("auto", "torchscript", "dynamo")
FP16_MODES = ("safe", "plain")
REFERENCE_PROVIDER = "migraphx-ref"
PROVIDERS = ("auto", "cpu", "migraphx", "rocm", "cuda", REFERENCE_PROVIDER)
TASKS = ("classification", "segmentation", "detection", "features")


@dataclass(frozen=True)
class Preprocessing:
    """Scale the short side to `resize`, cut `crop` from the centre, map to 0…1, then normalise.

    With `stretch`, the whole image is scaled to the input's height and width instead.
    """

    resize: int = 256
    crop: int = 224
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    stretch: bool = False
    bgr: bool = False  # `mean` and `std` are then in that order too


@dataclass(frozen=True)
class Tolerances:
    """Limits on max|difference| / max|reference|, and optionally on the task's own measure."""

    fp32: float = 1e-4
    fp16: float = 2e-2
    agreement: float | None = None


@dataclass(frozen=True)
class Recipe:
    """The keys are described in docs/recipes.md."""

    name: str
    source: str
    weights: str | None = None
    weights_sha256: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    inputs: tuple[InputSpec, ...] = ()
    batch: int | None = None
    preprocessing: Preprocessing | None = None
    samples: Path | None = None
    task: str | None = None
    exporter: str = "auto"
    opset: int | None = None
    simplify: bool = True
    simplify_timeout: float = 300.0
    rewrite: bool = True
    precision: str = "fp32"
    fp16_mode: str = "safe"
    fp16_io: bool = False
    keep_fp32: tuple[str, ...] = ()
    tolerances: Tolerances = Tolerances()
    target: str = "auto"
    provider: str = "auto"
    runtime: str | None = None
    allow_cpu: tuple[str, ...] = ()
    allow_warnings: tuple[str, ...] = ()
    placement_gate: bool = True
    cache: bool = True
    output: Path | None = None
    json: bool = False
    outputs: tuple[str, ...] = ()
    signature: str | None = None
    nchw: bool = False
    trust_code: bool = False
    random_config: Mapping[str, Any] = field(default_factory=dict)
    device: int = 0
    require_gpu: bool = False
    provider_options: Mapping[str, Any] = field(default_factory=dict)
    provider_timeout: float = 1800.0
    reference_device: str = "cpu"
    labels: Path | None = None
    set: Mapping[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return [plain(member) for member in value]
            if isinstance(value, Preprocessing | Tolerances | Mapping):
                return {
                    k: plain(v) for k, v in (value if isinstance(value, Mapping) else vars(value)).items()
                }
            return str(value) if isinstance(value, Path | InputSpec) else value

        return {"format": RECIPE_FORMAT} | {key: plain(value) for key, value in vars(self).items()}
