"""The values that options accept. A parser raises ValueError with what the value must be."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from convert.errors import BadInputError, did_you_mean
from convert.graph.input_spec import SOLE_INPUT, InputSpec, format_shape, is_shape, parse_input_spec

Parser = Callable[[Any], Any]


def parse(key: str, parser: Parser, value: Any) -> Any:
    """The parsed value, or an error that names the key."""
    try:
        return parser(value)
    except ValueError as error:
        raise BadInputError(f"Bad value {value!r} for {key}.", f"It must be {error}.") from error


def parse_table(table: Any, parsers: Mapping[str, Parser], name: str = "") -> dict[str, Any]:
    """`name` is that of an inner table."""
    if not isinstance(table, Mapping):
        raise ValueError(f"a table with the keys {', '.join(parsers)}")
    prefix = f"{name}." if name else ""
    for key in (key for key in table if key not in parsers):
        fix = did_you_mean(key, parsers) or f"The keys are: {', '.join(parsers)}."
        raise BadInputError(f"Unknown key {prefix + key!r}.", fix)
    return {key: parse(prefix + key, parsers[key], value) for key, value in table.items()}


def checked(
    description: str, accepts: Callable[[Any], object], convert: Parser = lambda value: value
) -> Parser:
    def parser(value: Any) -> Any:
        if not accepts(value):
            raise ValueError(description)
        return convert(value)

    return parser


def choice(*choices: str) -> Parser:
    return checked(
        f"one of {', '.join(choices)}", lambda v: isinstance(v, str) and v.lower() in choices, str.lower
    )


def list_of(member: Parser) -> Parser:
    return lambda value: tuple(map(member, value if isinstance(value, list | tuple) else [value]))


def channels(member: Parser) -> Parser:
    sized = checked("one number or three", lambda values: len(values) in (1, 3))
    return lambda value: sized(list_of(member)(value))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_text(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and str(value).strip() != "" and "\0" not in str(value)


def _is_plain(value: Any) -> bool:
    """What the manifest can hold: TOML also has dates, NaN and infinities."""
    if isinstance(value, Mapping | list):
        return all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, bool | str) or is_number(value)


def lowercase(value: Any) -> str:
    return str(text(value)).strip().lower()


def input_specs(value: Any) -> tuple[InputSpec, ...]:
    """A list of inputs, a table of shapes by name, or the shape of the only input."""
    if isinstance(value, Mapping) and "shape" not in value:
        return tuple(_input(shape, name) for name, shape in value.items())
    is_list = isinstance(value, list | tuple) and not any(type(size) is int for size in value)
    return tuple(_input(each, SOLE_INPUT) for each in (value if is_list else [value]))


def _input(value: Any, name: str) -> InputSpec:
    if isinstance(value, InputSpec):
        return value
    if isinstance(value, Mapping):
        if "shape" not in value or value.keys() - {"name", "shape", "dtype"}:
            raise ValueError("tables with a shape, and optionally a name and a dtype")
        spec = _input(value["shape"], str(value.get("name", name)))
        return _input_spec(f"{spec}:{value['dtype']}") if "dtype" in value else spec
    typed = format_shape(tuple(value)) if isinstance(value, list | tuple) else text(value)
    is_bare = is_shape(typed) or (
        typed.count(":") == 1 and is_shape(typed.split(":")[0]) and not is_shape(typed.split(":")[1])
    )
    return _input_spec(f"{name}:{typed}" if is_bare else typed)


def _input_spec(typed: str) -> InputSpec:
    try:
        return parse_input_spec(typed)
    except BadInputError as error:
        raise BadInputError(f"In inputs: {error.cause}", error.fix) from error


def provider(*names: str) -> Parser:
    return lambda value: choice(*names)(str(value).lower().removesuffix("executionprovider"))


def weights(value: Any) -> str:
    return "random" if text(value).lower() == "random" else str(text(value))


def provider_options(value: Any) -> dict[str, Any]:
    """A table, or the command line's KEY=VALUE texts."""
    pairs = (
        value.items() if isinstance(value, Mapping) else [each.split("=", 1) for each in list_of(text)(value)]
    )
    if not all(len(pair) == 2 and _is_text(pair[0]) and isinstance(pair[1], str | int) for pair in pairs):
        raise ValueError("KEY=VALUE, or a table of numbers, flags and text")
    return {key.strip(): setting for key, setting in pairs}


def constants(value: Any) -> dict[str, Any]:
    """A table, or the command line's NAME=VALUE texts."""
    wanted = "NAME=VALUE, or a table, where a value is a number, true, false or a list of those"
    pairs = (
        value.items()
        if isinstance(value, Mapping)
        else [each.rpartition("=")[::2] for each in list_of(text)(value)]
    )
    import numpy as np  # slow to import, and most commands need nothing else of it here

    parsed = {}
    for name, given in pairs:
        try:
            array = np.array(json.loads(f"[{given.lower()}]") if isinstance(given, str) else [given])
        except (ValueError, RecursionError):
            raise ValueError(wanted) from None
        if not (_is_text(name) and array.size and array.dtype.kind in "fiub" and np.isfinite(array).all()):
            raise ValueError(wanted)
        parsed[name.strip()] = (array[0] if len(array) == 1 else array).tolist()
    return parsed


def reference_device(value: Any) -> str:
    """PyTorch calls an AMD GPU `cuda` too."""
    if not (found := re.fullmatch(r"cpu|(?:cuda|gpu|rocm|hip)(:\d{1,3})?", lowercase(value))):
        raise ValueError("cpu, cuda or cuda:N")
    return "cpu" if found[0] == "cpu" else f"cuda{found[1] or ''}"


text = checked("text in quotes, and not empty", _is_text, str)
path = checked("a path in quotes", _is_text, lambda value: Path(value).expanduser())
flag = checked("true or false", lambda value: isinstance(value, bool))
count = checked("a whole number, 1 or more", lambda value: type(value) is int and value > 0)
positive = checked("a number above 0", lambda value: is_number(value) and value > 0, float)
index = checked("a whole number, 0 or more", lambda value: type(value) is int and value >= 0)
share = checked("a share above 0 and up to 1", lambda value: is_number(value) and 0 < value <= 1, float)
fraction = checked("a share from 0 to 1", lambda value: is_number(value) and 0 <= value <= 1, float)
name = checked("a name without slashes", lambda it: isinstance(it, str) and _is_text(it) and "/" not in it)
plain_table = checked(
    "a table of numbers, flags and text", lambda it: isinstance(it, Mapping) and _is_plain(it)
)
texts = list_of(text)
