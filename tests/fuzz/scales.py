"""Rows of linear steps on raw measurements, whose constants MIGraphX's GPU compiler combines and moves."""

import numpy as np

from tests.fuzz.builder import first_fit, require
from tests.fuzz.cases import pruned

_SIZE = 6


def scaling_case(seed):
    return first_fit(seed, _grown)


def _grown(b):
    spread = _magnitude(b)
    x = b.input(
        b.normal(2, _SIZE, _SIZE, _SIZE, scale=spread) + np.float32(spread * b.pick(0, 0, 3, 30, 3000))
    )
    for _ in range(b.between(2, 5)):
        x = b.pick(centre, centre, scale, scale, scale, layer, layer, normalise, residual, other)(b, x)
        require(1e-4 < np.abs(x.value).max() < 1e6)
    return pruned(b.model([x]), b.feed, b.chance(0.6))


def _magnitude(b):
    return 10 ** b.random.uniform(-3, 4)


def _spread_out(b, number):
    """One number, or one for each channel or column."""
    return np.full(b.pick((), (), (_SIZE,), (_SIZE, 1, 1)), number, np.float32)


def centre(b, x):
    offset = x.value.mean() if b.chance(0.7) else x.value.std() * b.pick(1, -20, 300)
    return (
        b.op("Sub", x, _spread_out(b, offset)) if b.chance(0.6) else b.op("Add", _spread_out(b, -offset), x)
    )


def scale(b, x):
    factor = b.pick(1, _magnitude(b)) / (x.value.std() + 1e-9)
    return (
        b.op("Mul", x, _spread_out(b, factor))
        if b.chance(0.5)
        else b.op("Div", x, _spread_out(b, 1 / factor))
    )


def layer(b, x):
    size = b.pick(0.02, 0.3, 0.3, _magnitude(b))
    if b.chance(0.5):
        return b.op("MatMul", x, b.normal(_SIZE, _SIZE, scale=size))
    bias = [b.normal(_SIZE, scale=size * x.value.std())] * b.chance(0.5)
    return b.op("Conv", x, b.normal(_SIZE, _SIZE, 1, 1, scale=size), *bias)


def normalise(b, x):
    moments = (each(x.value, (0, 2, 3)) for each in (np.mean, np.var))
    return b.op("BatchNormalization", x, b.normal(_SIZE), b.normal(_SIZE), *moments)


def residual(b, x):
    return b.op(b.pick("Add", "Sub"), x, b.pick(centre, scale, layer)(b, x))


def other(b, x):
    if b.chance(0.4):
        return b.op("Transpose", x, perm=[0, 2, 3, 1])
    return b.op(b.pick("Abs", "HardSigmoid", "Neg", "Relu", "Softsign", "Tanh"), x)
