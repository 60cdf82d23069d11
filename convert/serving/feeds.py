"""Whether a caller's arrays are what a model takes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from convert.data.array_files import as_type, read_arrays
from convert.data.dataset import Dataset
from convert.errors import BadInputError, did_you_mean
from convert.graph.input_spec import Port, format_shape
from convert.serving.card import ModelCard
from convert.system.arrays import Arrays


def checked_feed(card: ModelCard, feed: Mapping[str, Any]) -> Arrays:
    names = [spec.name for spec in card.inputs]
    ports = [
        Port(it.name, it.dtype or "", tuple(axis or n for axis, n in zip(it.axes, it.shape, strict=True)))
        if it.axes
        else it
        for it in card.inputs
    ]
    takes, sizes = f"This {card.noun} takes {', '.join(map(str, ports))}.", dict[str, int]()
    if not isinstance(feed, Mapping):
        raise BadInputError(f"The feed is a {type(feed).__name__}, not a dict of arrays by name.", takes)
    for name in feed.keys() - names:
        raise BadInputError(f"There is no input {name!r}.", did_you_mean(str(name), names) or takes)
    for port in ports:
        if port.name not in feed:
            raise BadInputError(f"The feed has no array for {port.name!r}.", takes)
        shape, stated = np.shape(feed[port.name]), port.shape or ()
        wanted = (
            sizes.setdefault(it, max(n, 1)) if isinstance(it, str) else it
            for it, n in zip(stated, shape, strict=False)
        )
        if len(shape) != len(stated) or shape != tuple(wanted):
            raise BadInputError(f"The array for {port.name!r} has the shape {format_shape(shape)}.", takes)
    return {spec.name: as_type("The feed", np.asarray(feed[spec.name]), spec) for spec in card.inputs}


def feeds_in(file: Path, card: ModelCard) -> list[Arrays]:
    """Where sizes vary, the arrays keep their own."""
    if not any(spec.axes for spec in card.inputs):
        return [each.feed for each in Dataset(card.inputs, file).collect()]
    arrays = read_arrays(file, card.inputs)
    more = {arrays[spec.name].ndim - len(spec.shape) for spec in card.inputs}
    if more == {1} and len(counts := {len(each) for each in arrays.values()}) == 1 and min(counts):
        return [
            checked_feed(card, {name: it[at] for name, it in arrays.items()}) for at in range(min(counts))
        ]
    return [checked_feed(card, {name: it[None] for name, it in arrays.items()} if more == {-1} else arrays)]
