"""The two inner tables of a recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from convert.errors import BadInputError
from convert.precision import PRECISIONS, Precision
from convert.recipe import values

MODES = ("crop", "stretch", "squash", "border", "letterbox")
MAX_SIDE = 1 << 15


@dataclass(frozen=True)
class Preprocessing:
    """How a picture becomes an input: it is scaled and cut by its `mode`, rescaled, and normalised.

    `resize` is the size that it is scaled to for an input of `crop`. For another input, both grow alike.
    """

    resize: int = 256
    crop: int = 224
    interpolation: str = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    mode: str = "crop"
    bgr: bool = False  # `mean` and `std` are then in that order too
    rescale: float = 1 / 255
    antialias: bool = True
    rounding: str = "nearest"  # of the place of the crop
    anchor: str = "centre"
    fill: tuple[float, ...] = (0.0,)  # the padding's red, green and blue, from 0 to 255

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"stretch": self.mode == "stretch"}

    def changed(self, keys: Mapping[str, Any]) -> "Preprocessing":
        """A larger or smaller `crop` alone keeps the share of the picture that is cut off."""
        stated = _with_mode(keys, self.mode)
        if "crop" in stated:
            stated.setdefault("resize", stated["crop"] * self.resize // self.crop)
        if stated.get("interpolation", "bilinear") != "bilinear":
            stated.setdefault("antialias", True)
        return _checked(replace(self, **stated), may_pad="fill" in stated or self.crop > self.resize)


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


_SIDE = values.checked(
    f"a whole number from 1 to {MAX_SIDE}", lambda it: type(it) is int and 0 < it <= MAX_SIDE
)
_NUMBERS = values.channels(values.checked("numbers", values.is_number, float))
_PREPROCESSING_KEYS = {
    "resize": _SIDE,
    "crop": _SIDE,
    "interpolation": values.choice("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"),
    "mean": _NUMBERS,
    "std": values.channels(values.positive),
    "mode": values.choice(*MODES),
    "stretch": values.flag,
    "bgr": values.flag,
    "rescale": values.positive,
    "antialias": values.flag,
    "rounding": values.choice("nearest", "down"),
    "anchor": lambda it: values.choice("centre", "corner")(str(it).lower().replace("center", "centre")),
    "fill": _NUMBERS,
}


def parse_preprocessing(table: Any) -> Preprocessing:
    table = vars(table) if isinstance(table, Preprocessing) else table
    stated = _with_mode(values.parse_table(table, _PREPROCESSING_KEYS, "preprocessing"), "crop")
    size = stated.get("resize", stated.get("crop"))
    steps = Preprocessing(**({"resize": size, "crop": size} if size else {}) | stated)
    return _checked(steps, may_pad="fill" in stated)


def parse_changed_steps(given: Any) -> dict[str, Any]:
    """Some keys of the preprocessing: a table, or the command line's KEY=VALUE texts."""
    if not isinstance(given, Mapping):
        pairs = [text.partition("=") for text in values.texts(given)]
        if not all(sign for _, sign, _ in pairs):
            raise ValueError(f"KEY=VALUE, where KEY is one of {', '.join(_PREPROCESSING_KEYS)}")
        given = {key.strip().lower(): _typed(text) for key, _, text in pairs}
    return values.parse_table(given, _PREPROCESSING_KEYS, "preprocessing")


def _typed(text: str) -> Any:
    """A flag, a word, a number or a fraction such as 1/255, or several numbers with commas between them."""
    parts = [part.strip().lower() for part in text.strip(" []()\"'").split(",")]
    try:
        numbers = [int(it) if it.isdecimal() else float(Fraction(it) if "/" in it else it) for it in parts]
    except (ValueError, ArithmeticError):
        return {"true": True, "false": False}.get(",".join(parts), ",".join(parts))
    return numbers if numbers[1:] else numbers[0]


def _with_mode(keys: Mapping[str, Any], usual: str) -> dict[str, Any]:
    """`stretch` is a short form of that mode."""
    stated = dict(keys)
    if (stretch := stated.pop("stretch", None)) is not None:
        mode = stated.setdefault("mode", "stretch" if stretch else usual.replace("stretch", "crop"))
        if stretch != (mode == "stretch"):
            raise BadInputError("preprocessing.stretch contradicts preprocessing.mode.", "Keep one of them.")
    return stated


def _checked(steps: Preprocessing, *, may_pad: bool) -> Preprocessing:
    if steps.crop > steps.resize and not may_pad and steps.mode not in ("stretch", "letterbox"):
        raise BadInputError(
            "preprocessing.crop is larger than preprocessing.resize.",
            "Swap or correct them; or state `fill`, to pad the picture.",
        )
    if not steps.antialias and steps.interpolation != "bilinear":
        raise BadInputError("preprocessing.antialias can be off only for bilinear scaling.", "Leave it out.")
    return steps


def parse_tolerances(table: Any) -> Tolerances:
    parsers = dict.fromkeys(PRECISIONS, values.positive) | {"agreement": values.share}
    table = table.stated if isinstance(table, Tolerances) else table
    return Tolerances(values.parse_table(table, parsers, "tolerances"))
