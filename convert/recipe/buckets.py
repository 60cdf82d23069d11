"""The value of --buckets: the sizes of each axis."""

import math
import re
from collections.abc import Mapping
from typing import Any

from convert.errors import BadInputError
from convert.graph.input_spec import BATCH
from convert.recipe import values

LENGTH, HEIGHT, WIDTH = "length", "height", "width"
USUAL_AXES = (BATCH, LENGTH, HEIGHT, WIDTH)
MOST_GRAPHS = 32
_FORM = "AXIS=N,N, such as length=32,128, or a table of such lists, where each size is 1 or more"


def parse_buckets(given: Any) -> dict[str, tuple[int, ...]]:
    """A table, or the command line's AXIS=N,N texts. An axis that is named twice has the sizes of both."""
    is_table = isinstance(given, Mapping)
    buckets: dict[str, tuple[int, ...]] = {}
    for name, sizes in given.items() if is_table else (it.rpartition("=")[::2] for it in values.texts(given)):
        if isinstance(sizes, str) and re.fullmatch(r"[\[( ]*(\d{1,10}[, ]+)*\d{1,10}[\]), ]*", sizes):
            sizes = list(map(int, re.findall(r"\d+", sizes)))
        sizes = sizes if isinstance(sizes, list | tuple) else [sizes]
        if not (str(name).strip() and sizes and all(type(size) is int and size > 0 for size in sizes)):
            raise ValueError(_FORM)
        axis = typed.lower() if (typed := str(name).strip()).lower() in USUAL_AXES else typed
        buckets[axis] = tuple(sorted({*buckets.get(axis, ()), *sizes}))
    return buckets


def check_count(buckets: Mapping[str, tuple[int, ...]]) -> None:
    if (count := math.prod(map(len, buckets.values()))) > MOST_GRAPHS:
        cause = f"These buckets make {count:,} graphs; the limit is {MOST_GRAPHS}."
        raise BadInputError(cause, "Give fewer sizes: there is one graph for each combination.")
