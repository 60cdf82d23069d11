"""A static shape for each input of a model that declares its inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from convert.data.array_files import ARRAY_SUFFIXES, array_shapes
from convert.data.axes import at_largest, batch_places, places_in
from convert.data.dataset import check_input_size, sample_files
from convert.errors import BadInputError, did_you_mean
from convert.graph.input_spec import DTYPES, SOLE_INPUT, InputSpec, Port
from convert.recipe.types import Recipe


def static_inputs(
    ports: Sequence[Port], recipe: Recipe, usual: Mapping[str, tuple[int, ...]] | None = None
) -> list[InputSpec]:
    """A size comes from --input, the model, --batch, the samples or `usual`, in that order.

    A batch is else 1.
    """
    stated = {spec.name: spec for spec in recipe.inputs}
    names = [port.name for port in ports]
    if len(names) == 1 and list(stated) == [SOLE_INPUT]:
        stated = {names[0]: stated[SOLE_INPUT]}
    for name in stated.keys() - names:
        raise BadInputError(
            f"The model has no input {name!r}.", did_you_mean(name, names) or f"It has {', '.join(names)}."
        )
    symbols: dict[str | int | None, int] = {}
    for port in ports:
        if port.dtype not in (*DTYPES, "object"):
            raise BadInputError(
                f"The input {port.name!r} is of type {port.dtype}.", "Only plain tensors can be fed."
            )
        if spec := stated.get(port.name):
            _check_fits(spec, port)
            symbols |= {
                old: new
                for old, new in zip(port.shape or (), spec.shape, strict=False)
                if isinstance(old, str)
            }
    is_open = any(not port.is_static and port.name not in stated for port in ports)
    fed = [name for name in names if name not in recipe.set]
    seen = {**(usual or {}), **(_array_shapes(recipe.samples, fed) if is_open and recipe.samples else {})}
    seen |= {name: np.shape(value) for name, value in recipe.set.items()}
    ports = [it if it.shape is not None else _with_rank(it, stated, seen) for it in ports]
    places, rows = places_in(recipe, ports, stated), batch_places(ports, stated)
    known = {place: recipe.varying[axis][-1] for place, axis in places.items()}
    known |= dict.fromkeys(rows, recipe.batch) if recipe.batch else {}
    inputs = [
        InputSpec(
            it.name,
            stated[it.name].shape if it.name in stated else _shape(it, known, symbols, seen),
            it.dtype,
        )
        for it in ports
    ]
    inputs = at_largest(recipe, inputs, places)
    if recipe.batch and not any(spec.shape[:1] == (recipe.batch,) for spec in inputs):
        raise BadInputError(
            f"--batch {recipe.batch} cannot be honoured: "
            f"the model fixes its inputs as {', '.join(map(str, inputs))}.",
            "Export the model again with that batch, or with a dynamic one.",
        )
    check_input_size(inputs)
    return inputs


def _array_shapes(path: Path, names: Sequence[str]) -> dict[str, tuple[int, ...]]:
    """The shapes in the first array file, by input name; empty when the samples are images."""
    file = next((file for file in sample_files(path) if file.suffix.lower() in ARRAY_SUFFIXES), None)
    return array_shapes(file, names) if file else {}


def _check_fits(spec: InputSpec, port: Port) -> None:
    fits = port.shape is None or (
        len(port.shape) == len(spec.shape)
        and all(
            not isinstance(old, int) or old == new for old, new in zip(port.shape, spec.shape, strict=True)
        )
    )
    if not fits or spec.dtype not in (None, port.dtype):
        raise BadInputError(
            f"The input {spec} does not fit the model's {port}.", "Only dynamic sizes can be set."
        )


def _with_rank(port: Port, stated: Mapping[str, InputSpec], seen: Mapping[str, tuple[int, ...]]) -> Port:
    shape = stated[port.name].shape if port.name in stated else seen.get(port.name, (1, 1))
    return Port(port.name, port.dtype, (None,) * len(shape))


def _shape(
    port: Port,
    known: Mapping[tuple[str, int], int],
    symbols: Mapping[str | int | None, int],
    seen: Mapping[str, tuple[int, ...]],
) -> tuple[int, ...]:
    sample = seen.get(port.name)
    sizes: list[int | None] = []
    for axis, size in enumerate(port.shape or ()):
        from_end = len(port.shape or ()) - axis
        from_sample = sample[-from_end] if sample and len(sample) >= from_end else None
        fallback = known.get((port.name, axis)) or from_sample or (1 if axis == 0 else None)
        sizes.append(size if isinstance(size, int) else symbols.get(size, fallback))
    if None in sizes:
        example = "x".join("N" if size is None else str(size) for size in sizes)
        raise BadInputError(
            f"The input {port} has dynamic sizes, and a bundle's shapes are static.",
            f"Fix them with --input {port.name}:{example}, or give --samples.",
        )
    return tuple(size for size in sizes if size is not None)
