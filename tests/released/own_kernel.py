"""A 2×2 max pooling from outside the package, which is calibrated, verified and chosen."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import planner as pl
from costmodels import Work
from kernels_cl import Algorithm, Candidate, Kernel, Launch, register

KERNEL = Kernel("squares", Path(__file__).with_suffix(".cl"), "float32")


@dataclass(frozen=True)
class Squares(Candidate):
    strategy = name = "squares"

    problem: Any
    groups: int

    def rejected(self):
        p = self.problem
        if (p.pooling, p.window, p.geometry.stride, p.dtype) != ("max", (2, 2), (2, 2), "float32"):
            return "takes only float32 maxima of 2×2 squares"
        halves = tuple(side // 2 for side in p.x.shape[2:])
        if any(p.geometry.padding) or p.geometry.dilation != (1, 1) or p.out.shape[2:] != halves:
            return "takes no padding, dilation or ceil_mode"
        plain = p.x.in_c_order and p.out.in_c_order and p.x.size < 2**31
        return None if plain else "takes only whole arrays in C order, of under 2³¹ elements"

    def work(self):
        """What one group does: results and rows. Calibration finds out what each costs."""
        p, each = self.problem, self.problem.out.size / self.groups
        counts, size = (each, each / p.out.shape[3]), p.unique_bytes
        return (Work(KERNEL.key, self.groups, counts, p.flops, "float32", size, size),)

    def launches(self):
        rows = self.problem.out.size // self.problem.out.shape[3]
        numbers = np.int32([rows, -(-rows // self.groups), *self.problem.x.shape[2:]])
        return (Launch(KERNEL, self.groups, 1, ("x", "out", *map(bytes, numbers[:, None]))),)


register(Algorithm("pool2d", "squares", ("cpu",), lambda p, cpu: [Squares(p, cpu.compute_units)]))

if __name__ == "__main__":
    pl.calibrate("cpu", op="pool2d", dtype="float32")
    print(pl.verify("cpu", op="pool2d", dtype="float32")[["strategy", "checks", "failures"]])
    plan = pl.plan(lambda x: pl.max_pool2d(x, 2), pl.Spec((1, 32, 112, 112)), device="cpu")
    print(plan.candidates(measure=True).drop(columns="rejected"))
