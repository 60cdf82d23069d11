"""From a model's raw scores to probabilities."""

import numpy as np

from convert.system.arrays import Arrays


def first_scores(outputs: Arrays) -> np.ndarray | None:
    """The first output without its batch axis, if it holds the scores of one picture."""
    first = next(iter(outputs.values()))
    return first[0] if first.dtype.kind == "f" and first.shape[:1] == (1,) else None


def softmax(values: np.ndarray) -> np.ndarray:
    powers = np.exp(values.astype(float) - values.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values.astype(float) / 2)) / 2


def probability(values: np.ndarray) -> np.ndarray:
    return values if values.min() >= 0 and values.max() <= 1 else sigmoid(values)
