"""Which table each integer input indexes, found by running the model."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from convert.data.synthetic import lengths_by_name
from convert.errors import BadInputError
from convert.graph.input_spec import InputSpec
from convert.sources.pytorch.exportable import Exportable

_LOOKUPS = (torch.nn.functional.embedding, torch.nn.functional.embedding_bag)


def embedding_ranges(model: Exportable, inputs: Sequence[InputSpec]) -> dict[str, range]:
    """An input indexes a table if lowering it by one lowers the table's indices by one."""
    lengths = lengths_by_name(inputs)
    names = [spec.name for spec in inputs if "int" in (spec.dtype or "") and spec.name not in lengths]
    if not names or not all(spec.dtype != "uint8" for spec in inputs):
        return {}
    ones = {spec.name: np.ones(spec.shape, spec.dtype) for spec in inputs}
    before, ranges = _lookups(model, ones), {}
    for name in names:
        after = _lookups(model, ones | {name: np.zeros_like(ones[name])})
        pairs = zip(before, after, strict=False)
        if sizes := [size - low for (size, high), (_, low) in pairs if high - low == 1]:
            ranges[name] = range(min(sizes))
    # Inside TorchScript no call is seen.
    tables = [len(weight) for key, weight in model.named_parameters() if "emb" in key and weight.ndim == 2]
    return ranges if before or not tables else dict.fromkeys(names, range(min(tables)))


def _lookups(model: Exportable, feed: dict[str, np.ndarray]) -> list[tuple[int, int]]:
    """The size of each table in turn, and the greatest index into it."""
    seen: list[tuple[int, int]] = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            is_aten = func is torch.ops.aten.embedding.default  # as in a .pt2 file, with the table first
            if (is_aten or func in _LOOKUPS) and len(args) > 1 and args[is_aten].numel():
                seen.append((len(args[not is_aten]), int(args[is_aten].max())))
            return func(*args, **(kwargs or {}))

    with suppress(BadInputError), Recorder():  # the run on the samples names the cause
        model.run(feed)
    return seen
