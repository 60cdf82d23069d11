"""`NAME:1x3x224x224[:DTYPE]`, the way users state an input, and the port that a model declares."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from convert.errors import BadInputError

DTYPES = (
    *("float16", "float32", "float64", "bool"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
# Stands for the input of a model that has only one, whatever its name.
SOLE_INPUT = "input"
BATCH = "batch"
STAMP_KEY = "convert.stamp"  # in a model's metadata; see convert.graph.stamp
Axes = tuple[str | None, ...]  # the name of each axis of an input whose size varies
_ALIASES = {"fp16": "float16", "half": "float16", "fp32": "float32", "float": "float32", "long": "int64"}
_SHAPE = re.compile(r"[0-9]{1,10}([x×,][0-9]{1,10})*", re.IGNORECASE)
_FORM = "Write NAME:1x3x224x224 or NAME:1x128:int64, with every size 1 or more."


@dataclass(frozen=True)
class InputSpec:
    name: str
    shape: tuple[int, ...]
    dtype: str | None = None
    axes: Axes = field(default=(), compare=False)

    def sized(self, sizes: Mapping[str, int]) -> "InputSpec":
        named = zip(self.shape, self.axes or [None] * len(self.shape), strict=True)
        return replace(self, shape=tuple(sizes.get(axis or "", size) for size, axis in named))

    def declared(self, has_open_batch: bool) -> "Port":
        """As a graph states it."""
        named = zip(self.shape, self.axes or [None] * len(self.shape), strict=True)
        shape = tuple(BATCH if has_open_batch and axis == BATCH else size for size, axis in named)
        return Port(self.name, self.dtype or "", shape)

    def __str__(self) -> str:
        return ":".join(filter(None, [self.name, format_shape(self.shape), self.dtype]))


def format_shape(shape: tuple[int | str | None, ...]) -> str:
    sizes = ["?" if size is None else str(size) for size in shape]
    # Between names, an x would read as one of their letters.
    return (
        f"[{', '.join(sizes)}]"
        if any(isinstance(size, str) for size in shape)
        else "x".join(sizes) or "scalar"
    )


def parse_input_spec(text: str) -> InputSpec:
    # Read from the right: TensorFlow's input names hold a colon ("x:0").
    rest, _, last = text.strip().rpartition(":")
    dtype = None
    if ":" in rest and last[:1].isalpha() and last != "scalar" and is_shape(rest.rpartition(":")[2]):
        dtype = _ALIASES.get(last.lower(), last.lower())
        if dtype not in DTYPES:
            raise BadInputError(
                f"Unknown type {last!r} in input {text!r}.", f"Use one of {', '.join(DTYPES)}."
            )
        rest, _, last = rest.rpartition(":")
    if not rest or not is_shape(last):
        raise BadInputError(f"Bad input shape {text!r}.", _FORM)
    shape = tuple(int(size) for size in re.findall("[0-9]+", last))
    if 0 in shape:
        raise BadInputError(f"Bad input shape {text!r}: a size is 0.", _FORM)
    return InputSpec(rest, shape, dtype)


def is_shape(text: str) -> bool:
    return text == "scalar" or bool(_SHAPE.fullmatch(text.replace(" ", "").strip("[()]")))


@dataclass(frozen=True)
class Port:
    """One input or output. A size is a number, a symbol or None; `shape` is None for an unknown rank."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)

    def as_spec(self) -> InputSpec:
        assert self.is_static
        return InputSpec(
            self.name, tuple(size for size in self.shape or () if isinstance(size, int)), self.dtype
        )

    def __str__(self) -> str:
        return f"{self.name}:{'?' if self.shape is None else format_shape(self.shape)}:{self.dtype}"
