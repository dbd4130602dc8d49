"""An operation from outside the package: the five-point Laplacian, with three sizes of tile."""

from pathlib import Path

import numpy as np

import planner as pl
from kernels_cl import Algorithm, Candidate, Kernel, Launch, register

SOURCE, TILES = Path(__file__).with_suffix(".cl"), [(64, 32), (16, 256), (2, 2048)]

stencil = pl.define_operation(
    "stencil",
    reference=lambda u: u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1],
    result=lambda u: pl.Spec((u.shape[0] - 2, u.shape[1] - 2), u.dtype),
    sample=lambda rng, n: (rng.random((h := 3 + int(n ** rng.uniform(0.2, 0.8)), 3 + n // h)),),
    flops=lambda u: 5 * u.size,
)


class Tile(Candidate):
    strategy, name = "tiles", property(lambda self: self.kernel.name)

    def __init__(self, problem, device, rows, columns):
        self.problem, (height, width) = problem, problem.operands["out0"].shape
        self.items = 1 if device.kind == "cpu" else min(columns, 256)
        defines = {"ROWS": rows, "COLUMNS": columns, "ITEMS": self.items}
        self.kernel = Kernel(f"tile_{rows}x{columns}", SOURCE, "float32", defines)
        self.groups = -(-height // rows) * (across := -(-width // columns))
        # The steps of a whole tile, and the rows and the results of an average one.
        steps = min(rows, height) * -(-min(columns, width) // self.items)
        self.counts = steps, height * across / self.groups, height * width / self.groups

    def work(self):
        return (self.problem.work(self.kernel.key, self.groups, self.counts, self.problem.flops),)

    def launches(self):
        arguments = "in0", "out0", *np.int32(self.problem.operands["out0"].shape)
        return (Launch(self.kernel, self.groups, self.items, arguments),)


register(Algorithm("stencil", "tiles", ("cpu", "gpu"), lambda *on: [Tile(*on, *x) for x in TILES]))

if __name__ == "__main__":
    pl.calibrate(op="stencil")
    print(pl.verify(op="stencil")[["strategy", "checks", "failures"]])
    print(pl.plan(lambda u: np.tanh(stencil(u)), pl.Spec((1000, 1500))).why(0))
