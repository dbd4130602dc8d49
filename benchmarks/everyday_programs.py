"""The programs of `benchmarks.everyday`. Only one loop's stopping test needs `planner`."""

from collections.abc import Callable
from typing import Any

import numpy as np

import planner as pl


def heat(u: Any) -> Any:
    u = u.copy()
    for _ in range(500):
        u[1:-1, 1:-1] += 0.2 * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
    return u


def wave(u: Any) -> Any:
    before = u
    for _ in range(200):
        bend = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        after = np.zeros_like(u)
        after[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.25 * bend
        before, u = u, after
    return u


def conjugate_gradient(a: Any, b: Any) -> Any:
    def step(state: Any) -> Any:
        x, r, p, squares = state
        ap = a @ p
        alpha = squares / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        new = r @ r
        return x, r, r + new / squares * p, new

    return pl.while_loop(lambda s: s[3] > 1e-8, step, (np.zeros_like(b), b, b, b @ b))[0]


def k_means(x: Any, centres: Any) -> Any:
    centres = centres.copy()
    for _ in range(10):
        labels = ((x[:, None] - centres) ** 2).sum(2).argmin(1)
        for k in range(len(centres)):
            centres[k] = x[labels == k].mean(0)
    return centres


def monte_carlo(draws: Any) -> Any:
    paths = 100 * np.exp(np.cumsum(0.0002 + 0.0126 * draws, axis=1))
    return np.maximum(paths.mean(1) - 100, 0).mean()


def n_body(position: Any, velocity: Any, mass: Any) -> Any:
    apart = position[None] - position[:, None]
    inverse_cube = ((apart**2).sum(2) + 0.01) ** -1.5
    np.fill_diagonal(inverse_cube, 0)
    velocity = velocity + 0.01 * (apart * (inverse_cube * mass)[:, :, None]).sum(1)
    return position + 0.01 * velocity


def pca(x: Any) -> Any:
    centred = x - x.mean(0)
    _, vectors = np.linalg.eigh(centred.T @ centred / (len(x) - 1))
    return np.abs(centred @ vectors[:, -4:])


def fft_filter(signals: Any) -> Any:
    spectrum = np.fft.rfft(signals)
    spectrum[:, np.fft.rfftfreq(signals.shape[1]) > 0.1] = 0
    return np.fft.irfft(spectrum, signals.shape[1])


def histogram(x: Any) -> Any:
    return np.histogram(x, 256, (-4, 4))[0]


def logistic_regression(x: Any, y: Any) -> Any:
    w = np.zeros_like(x[0])
    for _ in range(100):
        w -= 0.5 * (x.T @ (1 / (1 + np.exp(-(x @ w))) - y)) / len(x)
    return w


def programs(scale: float) -> dict[str, tuple[Callable[..., Any], list[Any]]]:
    rng = np.random.default_rng(0)

    def normal(rows: int, *rest: int) -> Any:
        return rng.standard_normal((max(16, round(rows * scale)), *rest), np.float32)

    side = len(normal(2048))
    root = normal(2048, side)
    system = root @ root.T / side + np.eye(side, dtype="float32") / 10
    centres = 3 * rng.standard_normal((8, 16), np.float32)
    points, features = normal(100_000, 16), normal(50_000, 64)
    points += centres[np.arange(len(points)) % 8]
    given = {
        heat: [normal(512, 512)],
        wave: [normal(512, 512)],
        conjugate_gradient: [system, normal(2048)],
        k_means: [points, points[:8].copy()],
        monte_carlo: [normal(20_000, 252)],
        n_body: [normal(2048, 3), normal(2048, 3), np.abs(normal(2048))],
        pca: [normal(50_000, 128) * 0.9 ** np.arange(128, dtype="float32")],
        fft_filter: [normal(256, 8192)],
        histogram: [normal(10_000_000)],
        logistic_regression: [features, (features[:, 0] > normal(50_000)).astype("float32")],
    }
    return {each.__name__.replace("_", " "): (each, arrays) for each, arrays in given.items()}
