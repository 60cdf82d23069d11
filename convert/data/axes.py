"""Where in a model's inputs the axes of --buckets and --dynamic-batch lie."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from convert.data.images import channel_axis
from convert.errors import BadInputError, did_you_mean
from convert.graph.input_spec import BATCH, InputSpec, Port
from convert.recipe.batch_axis import batched
from convert.recipe.buckets import HEIGHT, LENGTH, USUAL_AXES, WIDTH
from convert.recipe.types import Recipe

Place = tuple[str, int]  # an input's name, and one of its axes
Places = dict[Place, str]
_MADE_UP = re.compile(r"unk|dynamic|\?|^s\d+$|^none$", re.IGNORECASE)  # exporters number each dimension anew


def with_axes(recipe: Recipe, inputs: Sequence[InputSpec]) -> list[InputSpec]:
    """For shapes that a user has stated or a source has chosen, of which any size may vary."""
    fed, places = [spec for spec in inputs if spec.name not in recipe.set], Places()
    for axis, sizes in recipe.varying.items():
        if axis == BATCH:
            found = [(name, 0) for name in batched(fed)]
        else:
            found = _length_in(fed, sizes) if axis == LENGTH else _side_in(fed, axis)
        _claim(places, axis, found, fed, USUAL_AXES)
    return at_largest(recipe, inputs, places)


def places_in(recipe: Recipe, ports: Sequence[Port], stated: Mapping[str, InputSpec]) -> Places:
    """For a model that declares which of its sizes are open."""
    fed, places = [port for port in ports if port.name not in recipe.set], Places()
    sizes = {(port.name, at): size for port in fed for at, size in enumerate(port.shape or ())}
    symbols = {size for size in sizes.values() if isinstance(size, str)}
    for axis in sorted(recipe.varying, key=lambda axis: (axis not in symbols, axis == LENGTH)):
        found = [place for place, size in sizes.items() if size == axis]
        if axis == BATCH:
            found += [place for place in batch_places(fed, stated) if place not in places]
        elif axis == LENGTH and not found:
            taken = {*places, *batch_places(fed, stated)}
            found = _open_length({at: size for at, size in sizes.items() if at not in taken})
        elif not found:
            found = [place for place in _side_in(fed, axis) if not isinstance(sizes[place], int)]
        _claim(places, axis, found, fed, [*USUAL_AXES, *sorted(symbols)])
    return places


def batch_places(ports: Sequence[Port], stated: Mapping[str, InputSpec]) -> list[Place]:
    """Each open first axis, unless its name or its stated size sets it apart from the first input's."""
    firsts = {it.name: it.shape[0] for it in ports if it.shape and not isinstance(it.shape[0], int)}
    lead = next((name for name, size in firsts.items() if _says_batch(size)), next(iter(firsts), ""))
    symbol, rows = firsts.get(lead), stated[lead].shape[0] if lead in stated else None

    def is_apart(name: str) -> bool:
        if _is_named(firsts[name]) and (firsts[name] == symbol or _says_batch(symbol)):
            return firsts[name] != symbol and not _says_batch(firsts[name])
        return name in stated and name != lead and stated[name].shape[0] != (rows or 1)

    shared = [
        (it.name, at) for it in ports for at, size in enumerate(it.shape or ()) if at and size == symbol
    ]
    return [(name, 0) for name in firsts if not is_apart(name)] + shared * _says_batch(symbol)


def at_largest(recipe: Recipe, inputs: Sequence[InputSpec], places: Places) -> list[InputSpec]:
    """With their axes named. A fixed batch is named too, so that a larger one can be split."""
    if not places:
        return list(inputs)
    rows = [(name, 0) for name in batched([it for it in inputs if it.name not in recipe.set])]
    if BATCH not in places.values() and places.keys().isdisjoint(rows):
        places = places | dict.fromkeys(rows, BATCH)
    named = (
        replace(spec, axes=tuple(places.get((spec.name, at)) for at in range(len(spec.shape))))
        for spec in inputs
    )
    return [spec.sized({axis: sizes[-1] for axis, sizes in recipe.varying.items()}) for spec in named]


def _claim(
    places: Places, axis: str, found: Sequence[Place], inputs: Sequence[object], known: Sequence[str]
) -> None:
    takes = ", ".join(map(str, inputs))
    if not found:
        fix = f"The axes are {', '.join(dict.fromkeys(known))}."
        if axis in USUAL_AXES:
            fix = "A size can vary only where the model leaves it open. Export the model again in that way."
        raise BadInputError(
            f"The model has no axis {axis!r} that can vary: it takes {takes}.",
            (axis not in known and did_you_mean(axis, known)) or fix,
        )
    for other in (places[place] for place in found if place in places):
        raise BadInputError(f"{other} and {axis} are the same axis of {takes}.", "Keep one of them.")
    places |= dict.fromkeys(found, axis)


def _side_in(inputs: Sequence[InputSpec | Port], axis: str) -> list[Place]:
    """Of each picture. Without one, of each input that has four axes, taken as channels-first."""
    if axis not in (HEIGHT, WIDTH):
        return []
    shapes = {it.name: tuple(n if isinstance(n, int) else 0 for n in it.shape or ()) for it in inputs}
    channels = {name: channel_axis(InputSpec(name, it)) for name, it in shapes.items() if len(it) == 4}
    found = {name: at for name, at in channels.items() if at} or channels
    return [(name, (1 if at == 3 else 2) + (axis == WIDTH)) for name, at in found.items()]


def _length_in(inputs: Sequence[InputSpec], buckets: Sequence[int]) -> list[Place]:
    """The axis whose stated size is a bucket's, and else the one behind the batch."""
    rows = [spec for spec in inputs if spec.shape[1:] and spec.name in batched(inputs)]
    if not (sequences := [spec for spec in rows if not channel_axis(spec)]):
        return []
    lead = sequences[0].shape
    length = next((size for size in lead[1:] if size in buckets), lead[1])
    found = []
    for spec in sequences:
        own = [(spec.name, at) for at, size in enumerate(spec.shape) if at and size == length]
        found += own if "mask" in spec.name.lower() else own[:1]
    return found


def _open_length(sizes: Mapping[Place, int | str | None]) -> list[Place]:
    """The first open size. Other inputs share its name or, where sizes have none, its place."""
    unfixed = {place: size for place, size in sizes.items() if not isinstance(size, int)}
    for (_, lead_at), symbol in unfixed.items():
        if _is_named(symbol):
            return [place for place, size in unfixed.items() if size == symbol]
        return [place for place, size in unfixed.items() if place[1] == lead_at and not _is_named(size)]
    return []


def _is_named(size: object) -> bool:
    return isinstance(size, str) and not _MADE_UP.search(size)


def _says_batch(size: object) -> bool:
    return isinstance(size, str) and BATCH in size.lower()
