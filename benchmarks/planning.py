"""How long planning takes with `effort="estimate"`, for a graph and for one ten times as large."""

import gc
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import typer

import planner as pl
from benchmarks import networks
from kernels_cl.operand import Operand
from planner.common.units import format_seconds
from planner.tracing import trace

Layer = Callable[[Any, int], Any]


def _varied(x: Any, turn: int) -> Any:
    """The widths wander, so that few products are alike."""
    return np.tanh(networks.dense(x, 32 + turn * 37 % 101))


GRAPHS: dict[str, tuple[Layer, tuple[int, ...]]] = {
    "elementwise chain": (lambda x, turn: np.sqrt(np.abs(x * (1 + turn / 1e4) - 0.5)), (256, 256)),
    "MLP of varied widths": (_varied, (64, 64)),
    "encoder": (lambda x, turn: networks.encoder_layer(x, 4), (2, 32, 64)),
    "Inception": (lambda x, turn: networks.inception_block(x, (16,) * 6), (1, 64, 14, 14)),
    "independent products": (lambda x, turn: x @ networks.weights(64, 64), (64, 64)),
}


def main(device: str = "auto", nodes: int = 1000) -> None:
    pl.calibrate(device, dtype="float32")
    pl.plan(np.exp, pl.Spec(1), device=device, effort="estimate")
    for name, (layer, shape) in GRAPHS.items():
        small_s, large_s = (_seconds(name, layer, shape, n, device) for n in (nodes, 10 * nodes))
        print(
            f"{name:<24}{nodes:,} nodes: {format_seconds(small_s)}; {10 * nodes:,}: "
            f"{format_seconds(large_s)}, which is {large_s / small_s:.1f} times that"
        )


def _seconds(name: str, layer: Layer, shape: tuple[int, ...], nodes: int, device: str) -> float:
    """Nodes are the operations and views that tracing records, without the constants."""

    def layers(count: int) -> Callable[[Any], Any]:
        if name.startswith("independent"):
            return lambda x: [layer(x, turn) for turn in range(count)]
        return lambda x: [*itertools.accumulate(range(count), layer, initial=x)][-1]

    layouts = [Operand.dense("float32", shape)]
    graph = trace(layers(2), layouts).pruned()
    count = -(-2 * nodes // sum(node.op != "constant" for node in graph.nodes))
    gc.collect()  # The graph before this one is not its cost.
    started = time.perf_counter()
    pl.plan(trace(layers(count), layouts), pl.Spec(shape), device=device, effort="estimate")
    return time.perf_counter() - started


if __name__ == "__main__":
    typer.run(main)
