"""Convolutions and pooling in float64, on arrays with their zeros written out.

They share no index arithmetic with the kernels, or with the references of `clplan verify`.
"""

import numpy as np
from scipy import signal

from kernels_cl.conv2d.geometry import Geometry


def spread(array, steps):
    """With zeros between the elements of its last two axes."""
    *rest, rows, columns = array.shape
    result = np.zeros((*rest, (rows - 1) * steps[0] + 1, (columns - 1) * steps[1] + 1))
    result[..., :: steps[0], :: steps[1]] = array
    return result


def conv2d(x, w, geometry=Geometry()):  # noqa: B008
    top, bottom, left, right = geometry.padding
    padded = np.pad(x.astype(float), ((0, 0), (0, 0), (top, bottom), (left, right)))
    filters = np.split(spread(w, geometry.dilation), geometry.groups)
    result = [
        [
            signal.correlate(channels, one, "valid", "direct")[0]
            for channels, group in zip(np.split(image, geometry.groups), filters, strict=True)
            for one in group
        ]
        for image in padded
    ]
    return np.array(result)[..., :: geometry.stride[0], :: geometry.stride[1]]


def conv_transpose2d(x, w, geometry=Geometry()):  # noqa: B008
    filters = np.split(spread(w, geometry.dilation), geometry.groups)
    result = [
        [
            sum(map(signal.convolve2d, channels, group[:, output]))
            for channels, group in zip(np.split(image, geometry.groups), filters, strict=True)
            for output in range(w.shape[1])
        ]
        for image in spread(x, geometry.stride)
    ]
    top, bottom, left, right = geometry.padding
    full = np.pad(result, ((0, 0), (0, 0), *((0, more) for more in geometry.output_padding)))
    return full[..., top : full.shape[2] - bottom, left : full.shape[3] - right]


def pool2d(x, fold, window, geometry, sides, padding_counts=False):
    """`sides` are those of the result. What no window may see is masked."""
    top, bottom, left, right = geometry.padding
    padded = np.ma.masked_all((*x.shape[:2], *(2 * (n + 30) for n in x.shape[2:])))
    if padding_counts:
        padded[..., : top + x.shape[2] + bottom, : left + x.shape[3] + right] = 0
    padded[..., top : top + x.shape[2], left : left + x.shape[3]] = x
    result = np.empty((*x.shape[:2], *sides))
    for place in np.ndindex(*sides):
        rest = padded[..., place[0] * geometry.stride[0] :, place[1] * geometry.stride[1] :]
        taps = rest[..., :: geometry.dilation[0], :: geometry.dilation[1]]
        result[(..., *place)] = fold(taps[..., : window[0], : window[1]], axis=(2, 3))
    return result


BY_OP = {"conv2d": conv2d, "conv_transpose2d": conv_transpose2d}
