"""Convolutions in float64 by SciPy, on arrays with their zeros written out.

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


BY_OP = {"conv2d": conv2d, "conv_transpose2d": conv_transpose2d}
