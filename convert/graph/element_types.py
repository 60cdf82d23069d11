"""Types by the names that ONNX's schemas use, less the `tensor(...)`: `float`, `seq(int64)`."""

import itertools
import math
import operator
import re
from collections.abc import Iterable, Sequence
from functools import cache

import onnx

Shape = tuple[int | str | None, ...]

_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items() if number}
ELEMENT_NUMBERS = {name: number for number, name in _NAMES.items()}
_BITS_NOT_IN_NAME = {"float": 32, "double": 64, "bool": 8, "string": 8}


def element_name(number: int) -> str | None:
    return _NAMES.get(number)


def type_name(proto: onnx.TypeProto) -> str | None:
    match proto.WhichOneof("value"):
        case "tensor_type":
            return element_name(proto.tensor_type.elem_type)
        case "sequence_type":
            return f"seq({type_name(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({type_name(proto.optional_type.elem_type)})"
        case "map_type":
            return f"map({element_name(proto.map_type.key_type)};{type_name(proto.map_type.value_type)})"
        case "sparse_tensor_type":
            return f"sparse_{element_name(proto.sparse_tensor_type.elem_type)}"
    return None


def schema_type_name(text: str) -> str:
    """`seq(tensor(float))` as `seq(float)`."""
    return re.sub(r"tensor\((\w+)\)", r"\1", text).replace(" ", "").replace(",", ";")


def shape_of(proto: onnx.TypeProto) -> Shape | None:
    """Each size as a number, a name, or None where it is unknown; None when the rank is unknown."""
    if not proto.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param) or None
        for dim in proto.tensor_type.shape.dim
    )


def element_count(shape: Shape | None) -> int:
    """The number of elements, with each unknown size counted as 1."""
    return math.prod(size for size in shape or () if isinstance(size, int))


def byte_size(name: str | None, shape: Shape | None) -> int:
    return (element_count(shape) * element_bits(name) + 7) // 8


@cache
def element_bits(name: str | None) -> int:
    if name in _BITS_NOT_IN_NAME:
        return _BITS_NOT_IN_NAME[name]
    digits = re.search("[0-9]+", name or "")
    return int(digits[0]) if digits else 32


def spans_of(sizes: Sequence[int]) -> list[tuple[int, int]]:
    """For each axis, the product of the sizes before it, without and with its own."""
    return list(itertools.pairwise(itertools.accumulate(sizes, operator.mul, initial=1)))


def staggers_axes(before: Sequence[int], after: Sequence[int]) -> bool:
    """Whether a reshape merges a part of one axis with another, which is more than splitting or merging."""
    return any(a < c < b < d or c < a < d < b for a, b in spans_of(before) for c, d in spans_of(after))


def moves_only_ones(shape: Shape, order: Iterable[int]) -> bool:
    """Whether a Transpose to this order of axes leaves every element where it is."""
    moved = [axis for axis in order if shape[axis] != 1]
    return moved == sorted(moved)
