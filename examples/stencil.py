"""An operation from outside the package: the five-point Laplacian, with three sizes of tile."""

from pathlib import Path

import numpy as np

import planner as pl
from kernels_cl import Algorithm, Candidate, Kernel, Launch, register

stencil = pl.define_operation(
    "stencil",
    reference=lambda u: u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1],
    result=lambda u: pl.Spec((u.shape[0] - 2, u.shape[1] - 2), u.dtype),
    sample=lambda rng, size: (
        rng.random((h := 3 + int(size ** rng.uniform(0.3, 0.7)), 3 + size // h), "f"),
    ),
    flops=lambda u: 5 * u.size,
)


class Tile(Candidate):
    strategy = "tiles"
    name = property(lambda self: self.kernel.name)

    def __init__(self, problem, device, rows, columns):
        self.problem, self.shape = problem, problem.operands["out0"].shape
        self.items = 1 if device.kind == "cpu" else min(columns, 256)
        defines = {"ROWS": rows, "COLUMNS": columns, "ITEMS": self.items}
        self.kernel = Kernel(
            f"tile_{rows}x{columns}", Path(__file__).with_suffix(".cl"), "float32", defines
        )
        self.across = -(-self.shape[1] // columns)
        self.groups = -(-self.shape[0] // rows) * self.across

    def work(self):
        """What the average group does: rows and results. Calibration finds what each costs."""
        (height, width), p = self.shape, self.problem
        counts = height * self.across / self.groups, height * width / self.groups
        return (p.work(self.kernel.key, self.groups, counts, p.flops),)

    def launches(self):
        arguments = ("in0", "out0", *np.int32(self.shape))
        return (Launch(self.kernel, self.groups, self.items, arguments),)


TILES = (64, 32), (16, 256), (2, 2048)
register(Algorithm("stencil", "tiles", ("cpu", "gpu"), lambda *on: [Tile(*on, *x) for x in TILES]))

if __name__ == "__main__":
    pl.calibrate(op="stencil")
    print(pl.verify(op="stencil")[["strategy", "checks", "failures"]])
    plan = pl.plan(lambda u: np.tanh(stencil(u)), pl.Spec((1000, 1500)))
    print(plan.why(0), plan.candidates(0, measure=True).drop(columns="rejected"), sep="\n")
