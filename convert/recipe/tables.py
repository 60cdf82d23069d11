"""The two inner tables of a recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from convert.errors import BadInputError
from convert.precision import PRECISIONS, Precision
from convert.recipe import values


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
    """Limits on max|difference| / max|reference| by precision, and optionally on the task's own measure."""

    stated: Mapping[str, float] = field(default_factory=dict)

    def of(self, precision: Precision) -> float:
        return self.stated.get(precision.name, precision.tolerance)

    @property
    def agreement(self) -> float | None:
        return self.stated.get("agreement")

    def to_json(self) -> dict[str, float | None]:
        return {name: self.of(each) for name, each in PRECISIONS.items()} | {"agreement": self.agreement}


_PREPROCESSING_KEYS = {
    "resize": values.count,
    "crop": values.count,
    "interpolation": values.choice("nearest", "bilinear", "bicubic", "lanczos"),
    "mean": values.channels(values.checked("numbers", values.is_number, float)),
    "std": values.channels(values.positive),
    "stretch": values.flag,
    "bgr": values.flag,
}


def parse_preprocessing(table: Any) -> Preprocessing:
    table = vars(table) if isinstance(table, Preprocessing) else table
    stated = values.parse_table(table, _PREPROCESSING_KEYS, "preprocessing")
    size = stated.get("resize", stated.get("crop"))
    steps = Preprocessing(**({"resize": size, "crop": size} if size else {}) | stated)
    if steps.crop > steps.resize:
        raise BadInputError(
            "preprocessing.crop is larger than preprocessing.resize.", "Swap or correct them."
        )
    return steps


def parse_tolerances(table: Any) -> Tolerances:
    parsers = dict.fromkeys(PRECISIONS, values.positive) | {"agreement": values.share}
    table = table.stated if isinstance(table, Tolerances) else table
    return Tolerances(values.parse_table(table, parsers, "tolerances"))
