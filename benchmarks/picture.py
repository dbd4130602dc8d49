"""Draws predicted against measured, from the `--output` files of `matmul` and `layers`."""

from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from planner.reporting.pictures import predictions


def main(timings: list[Path], output: Annotated[Path, typer.Option()], title: str = "") -> None:
    steps = pd.concat(map(pd.read_csv, timings)).rename(columns={"ours_s": "measured_s"})
    figure = predictions(steps)
    figure.set_size_inches(5.6, 3.4)
    figure.axes[0].set_title(title, fontsize="medium")
    figure.savefig(output, dpi=90)


if __name__ == "__main__":
    typer.run(main)
