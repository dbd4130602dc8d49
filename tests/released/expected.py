"""The manual's columns, a cost model as it describes one, and its functions in plain NumPy."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import costmodels

EXPLAIN = {
    *("step", "op", "key", "device", "queue", "strategy", "kernel", "predicted_s", "low_s"),
    *("high_s", "bound", "decided_by", "source", "scratch_bytes"),
}
PROFILE = {*EXPLAIN, "measured_s", "error", "gflops", "gb_per_s"}
VERIFY = {"device", "op", "dtype", "strategy", "checks", "failures", "worst_error", "first_failure"}


class DataSheet(costmodels.BackendCostModel):
    """A GPU that isn't here."""

    def __init__(self, gflops=10_000):
        self.gflops = gflops

    def device(self):
        return "gpu:7"

    def sgemm_gflops(self, m, k, n):
        return self.gflops

    def dispatch_overhead_ns(self):
        return 5_000

    def roundtrip_overhead_ns(self):
        return 10_000

    def memory_bw(self):
        return 500

    def num_threads(self):
        return 64


def assert_close(got, expected):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=2e-4, atol=2e-4)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def windows(x, size, stride=1, padding=(0, 0, 0, 0), dilation=1, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), padding[:2], padding[2:]], constant_values=fill)
    view = sliding_window_view(padded, [(size - 1) * dilation + 1] * 2, (2, 3))
    return view[:, :, ::stride, ::stride, ::dilation, ::dilation]


def conv2d(x, w, **geometry):
    return np.einsum("nchwij,ocij->nohw", windows(x, w.shape[-1], **geometry), w)


def conv_transpose2d(x, w, stride):
    (n, _, height, width), (_, channels, size, _) = x.shape, w.shape
    rows, columns = (height - 1) * stride + 1, (width - 1) * stride + 1
    y = np.zeros((n, channels, rows + size - 1, columns + size - 1))
    for i, j in np.ndindex(size, size):
        taps = np.einsum("nchw,co->nohw", x, w[..., i, j])
        y[..., i : i + rows : stride, j : j + columns : stride] += taps
    return y
