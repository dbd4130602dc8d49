"""The everyday programs as a JAX user writes them: compiled whole, with their loops rolled."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def runner(name: str, arrays: list[Any], kind: str) -> Callable[[], Any]:
    """From NumPy arrays to a NumPy array, in float32 throughout."""
    jax.config.update("jax_default_matmul_precision", "highest")
    compiled, device = jax.jit(globals()[name]), jax.devices(kind)[0]
    return lambda: np.asarray(compiled(*jax.device_put(arrays, device)))


def _bend(u: Any) -> Any:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def heat(u: Any) -> Any:
    return jax.lax.fori_loop(0, 500, lambda _, u: u + jnp.pad(0.2 * _bend(u), 1), u)


def wave(u: Any) -> Any:
    def step(_: Any, state: Any) -> Any:
        before, u = state
        return u, jnp.pad(2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.25 * _bend(u), 1)

    return jax.lax.fori_loop(0, 200, step, (u, u))[1]


def conjugate_gradient(a: Any, b: Any) -> Any:
    def step(state: Any) -> Any:
        x, r, p, squares = state
        ap = a @ p
        alpha = squares / (p @ ap)
        r -= alpha * ap
        new = r @ r
        return x + alpha * p, r, r + new / squares * p, new

    return jax.lax.while_loop(lambda s: s[3] > 1e-8, step, (jnp.zeros_like(b), b, b, b @ b))[0]


def k_means(x: Any, centres: Any) -> Any:
    def step(_: Any, centres: Any) -> Any:
        members = jax.nn.one_hot(((x[:, None] - centres) ** 2).sum(2).argmin(1), len(centres))
        return members.T @ x / members.sum(0)[:, None]

    return jax.lax.fori_loop(0, 10, step, centres)


def monte_carlo(draws: Any) -> Any:
    paths = 100 * jnp.exp(jnp.cumsum(0.0002 + 0.0126 * draws, axis=1))
    return jnp.maximum(paths.mean(1) - 100, 0).mean()


def n_body(position: Any, velocity: Any, mass: Any) -> Any:
    apart = position[None] - position[:, None]
    inverse_cube = jax.lax.rsqrt((apart**2).sum(2) + 0.01) ** 3 * (1 - jnp.eye(len(mass)))
    velocity = velocity + 0.01 * (apart * (inverse_cube * mass)[:, :, None]).sum(1)
    return position + 0.01 * velocity


def pca(x: Any) -> Any:
    centred = x - x.mean(0)
    _, vectors = jnp.linalg.eigh(centred.T @ centred / (len(x) - 1))
    return jnp.abs(centred @ vectors[:, -4:])


def fft_filter(signals: Any) -> Any:
    is_kept = np.fft.rfftfreq(signals.shape[1]) <= 0.1
    return jnp.fft.irfft(jnp.fft.rfft(signals) * is_kept, signals.shape[1])


def histogram(x: Any) -> Any:
    return jnp.histogram(x, 256, (-4, 4))[0]


def logistic_regression(x: Any, y: Any) -> Any:
    def step(_: Any, w: Any) -> Any:
        return w - 0.5 * ((jax.nn.sigmoid(x @ w) - y) @ x) / len(x)

    return jax.lax.fori_loop(0, 100, step, jnp.zeros_like(x[0]))
