"""Takes the most harmful layers back to float, until the model passes."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from convert.passes.int8.layers import Layer

MOST_TRIALS = 64
LEAST_SHARE = 0.5  # of the layers' weights, which stay in INT8
# Of the squared error, the share that each round leaves.
_LEFT_BY_ROUND = (0.6, 0.35, 0.2, 0.1, 0.03, 0.0)


def wider_choices(
    layers: Sequence[Layer], error_of: Callable[[Collection[Layer]], float]
) -> Iterator[dict[Layer, float]]:
    """Ever more layers to keep in float, each with the squared error that `error_of` gives for it alone.

    In a large model, neighbours are tried together.
    """
    places = np.array_split(np.arange(len(layers)), min(len(layers), MOST_TRIALS))
    trials = [(group, error_of(group)) for group in ([layers[at] for at in each] for each in places)]
    total = sum(layer.size for layer in layers)

    def cost(group: Sequence[Layer]) -> float:
        return sum(layer.size / total + 1 / len(layers) for layer in group)

    trials.sort(key=lambda trial: trial[1] / cost(trial[0]), reverse=True)
    whole = left = sum(error for _, error in trials)
    kept: dict[Layer, float] = {}
    for share in _LEFT_BY_ROUND:
        before = len(kept)
        while trials and left > share * whole:
            group, error = trials.pop(0)
            if sum(layer.size for layer in (*kept, *group)) <= (1 - LEAST_SHARE) * total:
                kept |= dict.fromkeys(group, error)
                left -= error
        if len(kept) > before:
            yield dict(kept)
