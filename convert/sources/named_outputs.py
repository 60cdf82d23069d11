"""A model's result, of any structure, as flat tensors with names."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from convert.errors import BadInputError, did_you_mean

T = TypeVar("T")


def named_outputs(
    result: Any, is_tensor: Callable[[Any], bool], chosen: Sequence[str], sole: str
) -> dict[str, Any]:
    """Keys and fields give the names, joined by dots; positions count from `output_0`."""

    def tensors(value: Any, name: str) -> Iterator[tuple[str, Any]]:
        if is_tensor(value):
            yield name or sole, value
        for key, member in _members(value, is_top=not name):
            yield from tensors(member, f"{name}.{key}" if name else key)

    if not (outputs := dict(tensors(result, ""))):
        raise BadInputError(
            f"The model returns a {type(result).__name__}, which holds no tensor.",
            "Return a tensor, or a tuple, dict or dataclass of them.",
        )
    return choose(outputs, chosen)


def choose(outputs: dict[str, T], chosen: Sequence[str]) -> dict[str, T]:
    for name in chosen:
        if name not in outputs:
            fix = did_you_mean(name, outputs) or f"Its outputs are {', '.join(outputs)}."
            raise BadInputError(f"The model has no output {name!r}.", fix)
    return {name: outputs[name] for name in chosen or outputs}


def _members(value: Any, *, is_top: bool) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(str(key), member) for key, member in value.items()]
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple):
        return [(f"output_{index}" if is_top else str(index), member) for index, member in enumerate(value)]
    return []
