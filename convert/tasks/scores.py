"""From a model's raw scores to probabilities."""

import re

import numpy as np

from convert.system.arrays import Arrays

_SCORES = re.compile("logit|prob|score|class|softmax|seg|mask", re.IGNORECASE)
_FEATURES = re.compile("embed|feat|hidden|pool|latent|box|attention", re.IGNORECASE)


def sums_to_one(values: np.ndarray, axis: int) -> bool:
    return bool(values.size and values.min() >= 0 and (abs(values.sum(axis, dtype=float) - 1) < 1e-3).all())


def says_scores(name: str, values: np.ndarray, axis: int) -> bool:
    """Whether an output's name or its values show that it scores classes."""
    return (bool(_SCORES.search(name)) and not says_features(name)) or sums_to_one(values, axis)


def says_features(name: str) -> bool:
    return bool(_FEATURES.search(name))


def may_be_scores(name: str, outputs: Arrays, axis: int) -> bool:
    """For a model that is known to score classes: it may have other outputs too."""
    floats = [other for other, each in outputs.items() if each.dtype.kind == "f" and each.ndim]
    is_named = any(says_scores(other, outputs[other], -1) for other in floats)
    is_first = not is_named and [name] == [other for other in floats if not says_features(other)][:1]
    return outputs[name].shape[axis] > 1 and (is_first or says_scores(name, outputs[name], axis))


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
