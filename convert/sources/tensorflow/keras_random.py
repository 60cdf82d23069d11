"""Random Keras weights on which a parity check means something, as `random_weights` makes for PyTorch."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from convert.sources.source import SEED

_WEIGHTED = (keras.layers.Conv2D, keras.layers.Dense, keras.layers.DepthwiseConv2D)


def condition(network: Any, run_in_training_mode: Callable[[], Any]) -> None:
    generator = np.random.default_rng(SEED)
    layers = list(network._flatten_layers()) if isinstance(network, keras.layers.Layer) else []
    norms = [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]
    for variable in network.trainable_variables:
        if not np.any(variable.numpy()):
            variable.assign(generator.normal(0, 0.05, variable.shape).astype(variable.dtype))
    for layer in layers:
        if type(layer).__name__ == "LayerScale":
            layer.gamma.assign(generator.uniform(0.2, 0.4, layer.gamma.shape))
        if isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0  # it would distort the statistics, and does nothing at inference
    for norm in norms:
        for variable, low in ((norm.gamma, 0.4), (norm.beta, 0.65)):
            if variable is not None:
                variable.assign(generator.uniform(low, low + 0.2, variable.shape))
        norm.momentum = 0.0
    rescaled = [] if norms else [layer for layer in layers if isinstance(layer, _WEIGHTED)]
    for layer in rescaled:
        layer.call = _rescaling(layer)
    try:
        run_in_training_mode()
    finally:
        for layer in rescaled:
            del layer.call


def _rescaling(layer: Any) -> Callable[..., Any]:
    own_call = layer.call

    def call(inputs: Any, **_: Any) -> Any:
        activation, layer.activation = layer.activation, None
        signal = np.std(own_call(inputs) - own_call(inputs * 0))
        layer.activation = activation
        if signal:
            layer.kernel.assign(layer.kernel / signal)
        return own_call(inputs)

    return call
