"""Operators that become a convolution which MIGraphX computes correctly."""

import numpy as np

from convert.graph.windows import transposed_axes
from convert.passes.rewrites.expression import Expr, NotRewritableError
from convert.passes.rewrites.site import Site


def conv_transpose(site: Site) -> list[Expr]:
    """ConvTranspose → the same with explicit pads, and output_padding only where nothing is cropped"""
    x, weights = site[0], site[1]
    axes = transposed_axes(site.attribute, x.shape[2:], weights.shape[2:])
    extras = [max(-axis.after, 0) for axis in axes]
    if any(extra >= max(axis.stride, axis.dilation) for extra, axis in zip(extras, axes, strict=True)):
        raise NotRewritableError("its output_shape is too large for its stride")
    bias = [site[2]] if site.has_input(2) else []
    if any(extras) and not bias:  # its addition keeps the output padding apart from the next node's padding
        bias = [x.like(np.zeros(weights.shape[1] * site.attribute("group")))]
    return site.again(
        [x, weights, *bias],
        pads=[axis.before for axis in axes] + [max(axis.after, 0) for axis in axes],
        output_padding=extras if any(extras) else None,
        output_shape=None,
        auto_pad=None,
    )


def stft(site: Site) -> list[Expr]:
    """STFT → a strided Conv with the Fourier basis, times the window, as its filters"""
    signal, step = site[0], site.required(site[1], "frame step").item()
    length = site.required(site[3], "frame length").item() if site.has_input(3) else site[2].shape[0]
    batch, samples, *parts = signal.shape
    bins = length // 2 + 1 if site.attribute("onesided") else length
    angles = -2 * np.pi / length * (np.arange(bins)[:, None] * np.arange(length) % length)
    cos, sin = np.cos(angles), np.sin(angles)
    # Bins, then the real and imaginary result, then the real and imaginary signal.
    basis = np.stack([np.stack([cos, -sin], 1), np.stack([sin, cos], 1)], 1)[:, :, : max(parts, default=1)]
    basis = basis.reshape(2 * bins, -1, length)
    window = site.known(site[2]) if site.has_input(2) else 1
    filters = signal.like(basis) * site[2] if window is None else signal.like(basis * window)
    channels = signal.reshape(batch, samples, -1).transpose(0, 2, 1)
    spectra = channels.apply("Conv", filters, strides=[step], pads=[0, 0])
    return [spectra.transpose(0, 2, 1).reshape(batch, -1, bins, 2)]
