"""The model's pick and its error for `examples/stencil.py`, on sizes that it hasn't sampled."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import typer

import planner as pl
from benchmarks.contest import empty_tuning_cache, geometric_mean, speed_line
from benchmarks.predictions import Case, timed
from examples.stencil import stencil
from planner.reporting.text import as_text

_SIDES = (34, 100, 258, 700, 1026, 2000, 4098, 8194)


def main(device: str = "auto", most_elements: int = 2**24, output: Path | None = None) -> None:
    info = pl.calibrate(device, op="stencil", progress=False).info()
    print(info)
    shapes = [x for x in itertools.product(_SIDES, _SIDES) if x[0] * x[1] <= most_elements]
    picks: dict[str, dict[str, str]] = {"estimate": {}, "exhaustive": {}}

    def cases() -> Iterator[Case]:
        rng = np.random.default_rng(0)
        for shape in shapes:
            u, label = rng.random(shape, np.float32), "×".join(map(str, shape))
            plan = partial(pl.plan, stencil, u, device=info.id, effort="estimate")
            for effort, own in picks.items():
                own[label] = plan(effort=effort).explain()["kernel"][0]
            yield from ((x, label, plan(pin={0: x}), [u]) for x in plan().candidates()["kernel"])

    with empty_tuning_cache():
        every = timed(cases(), info.id).rename(columns={"group": "kernel", "name": "shape"})
    if output:
        every.to_csv(output, index=False)
    rows = every.set_index(["shape", "kernel"])
    ours, best = (rows.loc[list(each.items())].reset_index("kernel") for each in picks.values())
    ours["speed"] = best["measured_s"] / ours["measured_s"]
    print(as_text(ours.reset_index()[["shape", "kernel", "measured_s", "error", "speed"]]))
    print(speed_line("exhaustive", ours["speed"]))
    for name, own in every.set_index("shape").groupby("kernel"):
        print(f"Always {name}: {geometric_mean(best['measured_s'] / own['measured_s']):.2f}×")
    print(f"Median error of the picks {ours['error'].abs().median():.1%}, over {len(ours)} sizes")


if __name__ == "__main__":
    typer.run(main)
