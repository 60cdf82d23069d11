"""Small networks of real PyTorch and Keras layers, as their stock exporters write them.

python -m tests.fuzz.networks torch|keras FOLDER FIRST_SEED COUNT

A process of its own, since the two frameworks can crash beside each other.
"""

import contextlib
import sys
from pathlib import Path

import numpy as np
import onnx

from tests.fuzz.builder import Builder


def torch_layer(b, x):
    import torch
    from torch import nn
    from torch.nn import functional as f

    channels, width, stride = x.shape[1], x.shape[3], b.between(1, 2)
    kernel, padding = b.between(1, 3), b.between(0, 1)
    pads, scale = b.several(4, b.pick(0, 0, -1), 2), b.pick(2, 2, 1.5, 0.5)
    pad_mode, mode = b.pick("constant", "reflect", "replicate", "circular"), b.pick("nearest", "bilinear")
    pooling = {"stride": stride, "padding": padding, "ceil_mode": b.chance(0.4)}
    learned = torch.rand(1) + 0.5
    return b.pick(
        lambda: nn.Conv2d(channels, 4, kernel, stride, padding, b.pick(1, 1, 2), b.pick(1, channels)),
        lambda: nn.Conv2d(channels, 4, kernel, padding="same"),
        lambda: nn.ConvTranspose2d(channels, 4, b.between(2, 4), stride, padding, b.between(0, stride - 1)),
        lambda: nn.MaxPool2d(b.between(2, 3), **pooling),
        lambda: nn.AvgPool2d(b.between(2, 3), count_include_pad=b.chance(0.5), **pooling),
        lambda: b.pick(nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(2), nn.LPPool2d(2, 2)),
        lambda: nn.Upsample(scale_factor=scale, mode=mode),
        lambda: b.pick(nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.Linear(width, 6)),
        lambda: b.pick(nn.BatchNorm2d(channels), nn.InstanceNorm2d(channels), nn.GroupNorm(1, channels)),
        lambda: b.pick(nn.LayerNorm(width), nn.LocalResponseNorm(2), nn.Softmax(1), nn.LogSoftmax(2)),
        lambda: b.pick(nn.ReLU, nn.SELU, nn.Softplus, nn.Mish, nn.GELU, nn.SiLU, nn.PReLU, nn.Hardswish)(),
        lambda: b.pick(nn.ELU, nn.ReLU6, nn.LogSigmoid, nn.Softshrink, nn.Tanhshrink, nn.GLU)(),
        lambda: lambda x: f.pad(x, pads, pad_mode),
        lambda: b.pick(lambda x: x.permute(0, 3, 1, 2), lambda x: x.transpose(2, 3), lambda x: x.flip(3)),
        lambda: b.pick(lambda x: x[:, :, 1:, ::2], lambda x: x.chunk(2, 3)[1], lambda x: x.roll(1, 2)),
        lambda: b.pick(lambda x: x.tril(), lambda x: x.cumsum(2), lambda x: torch.cat([x, -x], 1)),
        lambda: b.pick(lambda x: x - x.logsumexp(1, True), lambda x: x / (x.std(3, keepdim=True) + 1)),
        lambda: b.pick(lambda x: f.normalize(x), lambda x: f.scaled_dot_product_attention(x, x, x)),
        lambda: b.pick(lambda x: x * learned, lambda x: (x.flatten(2) * learned).softmax(2).view_as(x)),
        lambda: b.pick(lambda x: x.flatten(2)[:, :, None], lambda x: x.flatten(2).mean(2)[..., None, None]),
    )()


def torch_network(b, x, path):
    import torch

    torch.manual_seed(b.between(0, 2**31))
    layers, first = [], (x := torch.from_numpy(x))
    for _ in range(b.between(2, 6)):
        with contextlib.suppress(RuntimeError, ValueError, IndexError, AssertionError):  # it does not fit
            layer = torch_layer(b, x)
            if 0 < (result := layer(x)).numel() <= 20_000:
                x, layers = result, [*layers, layer]

    class Network(torch.nn.Module):
        def forward(self, x):
            for layer in layers:
                x = layer(x)
            return x

    network = Network()
    network.held = torch.nn.ModuleList(each for each in layers if isinstance(each, torch.nn.Module))
    torch.onnx.export(network.eval(), (first,), path, input_names=["x"], opset_version=17, dynamo=False)


def keras_layer(b):
    from keras import layers

    window = {"strides": b.between(1, 2), "padding": b.pick("same", "valid")}
    kernel, sides = b.between(1, 3), (tuple(b.several(2, 0, 2)), tuple(b.several(2, 0, 2)))
    activation = b.pick("relu", "selu", "softplus", "elu", "silu", "mish", "hard_sigmoid", "softmax", None)
    return b.pick(
        lambda: layers.Conv2D(4, kernel, activation=activation, **window),
        lambda: b.pick(layers.DepthwiseConv2D(kernel, **window), layers.SeparableConv2D(4, kernel, **window)),
        lambda: layers.Conv2DTranspose(3, kernel + 1, **window),
        lambda: b.pick(layers.MaxPooling2D, layers.AveragePooling2D)(b.between(2, 3), **window),
        lambda: layers.UpSampling2D(interpolation=b.pick("nearest", "bilinear")),
        lambda: layers.Resizing(*b.several(2, 3, 12), interpolation=b.pick("nearest", "bilinear")),
        lambda: b.pick(layers.ZeroPadding2D, layers.Cropping2D)(sides),
        lambda: b.pick(layers.BatchNormalization, layers.LayerNormalization, layers.UnitNormalization)(),
        lambda: b.pick(layers.GroupNormalization(1), layers.GlobalAveragePooling2D(keepdims=True)),
        lambda: b.pick(layers.Dense(4, activation), layers.PReLU(), layers.Permute((2, 1, 3))),
        lambda: lambda x: layers.Concatenate()([x, layers.Conv2D(2, 1)(x)]),
    )()


def keras_network(b, x, path):
    import keras
    import tensorflow as tf
    import tf2onnx

    keras.utils.set_random_seed(b.between(0, 2**31))
    last = first = keras.Input(batch_shape=x.shape)
    for _ in range(b.between(2, 6)):
        with contextlib.suppress(ValueError):  # it does not fit
            if 0 < np.prod((result := keras_layer(b)(last)).shape) <= 20_000:
                last = result
    model = keras.Model(first, last)
    signature = [tf.TensorSpec(x.shape, name="x")]
    onnx.save(tf2onnx.convert.from_function(tf.function(lambda x: model(x)), signature, opset=17)[0], path)


def main(framework, folder, first, count):
    for seed in range(int(first), int(first) + int(count)):
        b, path = Builder(np.random.default_rng(seed), 17), Path(folder, f"{framework}-{seed}.onnx")
        sizes = [b.pick(2, 3, 4), *b.several(2, 4, 9)]
        x = b.normal(b.between(1, 2), *sizes[:: 1 if framework == "torch" else -1], scale=b.pick(1, 1, 20))
        try:
            {"torch": torch_network, "keras": keras_network}[framework](b, x, path)
        except Exception as error:  # the exporters lack some layers
            print(f"{path.stem} is left out: {error!r:.200}")
        else:
            np.savez(path.with_suffix(".npz"), x=x)


if __name__ == "__main__":
    main(*sys.argv[1:])
