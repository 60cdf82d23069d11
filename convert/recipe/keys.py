"""The keys of a recipe and the values that each accepts. Options and keyword arguments pass here too."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from convert.errors import BadInputError, did_you_mean
from convert.graph.input_spec import SOLE_INPUT, InputSpec, format_shape, is_shape, parse_input_spec
from convert.recipe.types import EXPORTERS, FP16_MODES, PROVIDERS, TASKS, Preprocessing, Recipe, Tolerances

Parser = Callable[[Any], Any]


def parse_options(table: Mapping[str, Any], base: Recipe | None = None) -> dict[str, Any]:
    values = _parse_table(table, KEYS, "")
    if "fp16" in values:
        precision = "fp16" if values.pop("fp16") else "fp32"
        if values.setdefault("precision", precision) != precision:
            raise BadInputError("The keys 'fp16' and 'precision' contradict each other.", "Keep one of them.")
    if base and (values.get("fp16_mode") or values.get("fp16_io") or values.get("keep_fp32")):
        values.setdefault("precision", "fp16")
    if "tolerances" in values:
        values["tolerances"] = dataclasses.replace(
            base.tolerances if base else Tolerances(), **values["tolerances"]
        )
    if base and "set" in values:
        values["set"] = {**base.set, **values["set"]}
    if "preprocessing" in values:
        stated = values["preprocessing"]
        size = stated.get("resize", stated.get("crop"))
        values["preprocessing"] = steps = Preprocessing(
            **({"resize": size, "crop": size} if size else {}) | stated
        )
        if steps.crop > steps.resize:
            raise BadInputError(
                "preprocessing.crop is larger than preprocessing.resize.", "Swap or correct them."
            )
    return values


def _parse_table(table: Any, parsers: Mapping[str, Parser], prefix: str) -> dict[str, Any]:
    if isinstance(table, Preprocessing | Tolerances):
        table = {key: value for key, value in vars(table).items() if value is not None}
    if not isinstance(table, Mapping):
        raise ValueError(f"a table with the keys {', '.join(parsers)}")
    values = {}
    for key, value in table.items():
        if key not in parsers:
            fix = did_you_mean(key, parsers) or f"The keys are: {', '.join(parsers)}."
            if prefix and key in KEYS:
                fix = f"Move it above the line [{prefix[:-1]}]: TOML puts every key below into that table."
            raise BadInputError(f"Unknown key {prefix + key!r}.", fix)
        try:
            values[key] = parsers[key](value)
        except BadInputError as error:
            if key in ("preprocessing", "tolerances"):
                raise  # it names its own key
            raise BadInputError(f"In {prefix}{key}: {error.cause}", error.fix) from error
        except ValueError as error:
            raise BadInputError(f"Bad value {value!r} for {prefix}{key}.", f"It must be {error}.") from error
    return values


def _checked(
    description: str, accepts: Callable[[Any], object], convert: Parser = lambda value: value
) -> Parser:
    def parse(value: Any) -> Any:
        if not accepts(value):
            raise ValueError(description)
        return convert(value)

    return parse


def _choice(*choices: str) -> Parser:
    return _checked(
        f"one of {', '.join(choices)}", lambda v: isinstance(v, str) and v.lower() in choices, str.lower
    )


def _list_of(member: Parser) -> Parser:
    return lambda value: tuple(map(member, value if isinstance(value, list | tuple) else [value]))


def _channels(member: Parser) -> Parser:
    sized = _checked("one number or three", lambda values: len(values) in (1, 3))
    return lambda value: sized(_list_of(member)(value))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _is_text(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and str(value).strip() != "" and "\0" not in str(value)


def _is_plain(value: Any) -> bool:
    """What the manifest can hold: TOML also has dates, NaN and infinities."""
    if isinstance(value, Mapping | list):
        return all(map(_is_plain, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, bool | str) or _is_number(value)


def _lowercase(value: Any) -> str:
    return str(_text(value)).strip().lower()


def _inputs(value: Any) -> tuple[InputSpec, ...]:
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
        return parse_input_spec(f"{spec}:{value['dtype']}") if "dtype" in value else spec
    text = format_shape(tuple(value)) if isinstance(value, list | tuple) else _text(value)
    is_bare = is_shape(text) or (
        text.count(":") == 1 and is_shape(text.split(":")[0]) and not is_shape(text.split(":")[1])
    )
    return parse_input_spec(f"{name}:{text}" if is_bare else text)


def _provider(value: Any) -> str:
    return str(_choice(*PROVIDERS)(str(value).lower().removesuffix("executionprovider")))


def _provider_options(value: Any) -> dict[str, Any]:
    """A table, or the command line's KEY=VALUE texts."""
    pairs = (
        value.items()
        if isinstance(value, Mapping)
        else [text.split("=", 1) for text in _list_of(_text)(value)]
    )
    if not all(len(pair) == 2 and _is_text(pair[0]) and isinstance(pair[1], str | int) for pair in pairs):
        raise ValueError("KEY=VALUE, or a table of numbers, flags and text")
    return {key.strip(): setting for key, setting in pairs}


def _constants(value: Any) -> dict[str, Any]:
    """A table, or the command line's NAME=VALUE texts."""
    wanted = "NAME=VALUE, or a table, where a value is a number, true, false or a list of those"
    pairs = (
        value.items()
        if isinstance(value, Mapping)
        else [text.rpartition("=")[::2] for text in _list_of(_text)(value)]
    )
    import numpy as np  # slow to import, and most commands need nothing else of it here

    constants = {}
    for name, given in pairs:
        try:
            array = np.array(json.loads(f"[{given.lower()}]") if isinstance(given, str) else [given])
        except (ValueError, RecursionError):
            raise ValueError(wanted) from None
        if not (_is_text(name) and array.size and array.dtype.kind in "fiub" and np.isfinite(array).all()):
            raise ValueError(wanted)
        constants[name.strip()] = (array[0] if len(array) == 1 else array).tolist()
    return constants


def _reference_device(value: Any) -> str:
    """PyTorch calls an AMD GPU `cuda` too."""
    if not (found := re.fullmatch(r"cpu|(?:cuda|gpu|rocm|hip)(:\d{1,3})?", _lowercase(value))):
        raise ValueError("cpu, cuda or cuda:N")
    return "cpu" if found[0] == "cpu" else f"cuda{found[1] or ''}"


_text = _checked("text in quotes, and not empty", _is_text, str)
_path = _checked("a path in quotes", _is_text, lambda value: Path(value).expanduser())
_flag = _checked("true or false", lambda value: isinstance(value, bool))
_count = _checked("a whole number, 1 or more", lambda value: type(value) is int and value > 0)
_positive = _checked("a number above 0", lambda value: _is_number(value) and value > 0, float)
_PREPROCESSING_KEYS = {
    "resize": _count,
    "crop": _count,
    "interpolation": _choice("nearest", "bilinear", "bicubic", "lanczos"),
    "mean": _channels(_checked("numbers", _is_number, float)),
    "std": _channels(_positive),
    "stretch": _flag,
    "bgr": _flag,
}
_TOLERANCE_KEYS = {
    "fp32": _positive,
    "fp16": _positive,
    "agreement": _checked(
        "a share above 0 and up to 1", lambda value: _is_number(value) and 0 < value <= 1, float
    ),
}
KEYS: dict[str, Parser] = {
    **dict.fromkeys(("source", "weights_sha256", "runtime", "signature"), _text),
    "weights": lambda value: "random" if _text(value).lower() == "random" else _text(value),
    "target": _lowercase,
    "allow_warnings": _list_of(_lowercase),
    **dict.fromkeys(("nchw", "trust_code", "require_gpu"), _flag),
    **dict.fromkeys(("fp16", "fp16_io", "simplify", "rewrite", "placement_gate", "cache", "json"), _flag),
    **dict.fromkeys(("keep_fp32", "allow_cpu", "outputs"), _list_of(_text)),
    **dict.fromkeys(("samples", "output", "labels"), _path),
    **dict.fromkeys(("batch", "opset"), _count),
    "name": _checked(
        "a name without slashes",
        lambda value: isinstance(value, str) and _is_text(value) and "/" not in value,
    ),
    **dict.fromkeys(
        ("arguments", "random_config"),
        _checked(
            "a table of numbers, flags and text",
            lambda table: isinstance(table, Mapping) and _is_plain(table),
        ),
    ),
    "inputs": _inputs,
    "set": _constants,
    "task": _choice(*TASKS),
    "exporter": _choice(*EXPORTERS),
    **dict.fromkeys(("simplify_timeout", "provider_timeout"), _positive),
    "precision": _choice("fp32", "fp16"),
    "fp16_mode": _choice(*FP16_MODES),
    "provider": _provider,
    "provider_options": _provider_options,
    "device": _checked("a whole number, 0 or more", lambda value: type(value) is int and value >= 0),
    "reference_device": _reference_device,
    "preprocessing": lambda table: _parse_table(table, _PREPROCESSING_KEYS, "preprocessing."),
    "tolerances": lambda table: _parse_table(table, _TOLERANCE_KEYS, "tolerances."),
}
