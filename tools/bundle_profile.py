"""Calibrates this machine's GPU, and writes its profile into the package, under a short name."""

import sys

import typer

import planner as pl
from calibration import exchange, machines, store


def main(name: str) -> None:
    """NAME is what `device=` will take, such as h200."""
    device = pl.calibrate("gpu").info()
    if (profile := store.load_profile(device)) and profile.busy:
        sys.exit(f"Nothing was written, since the machine was busy: {profile.busy}.")
    machines.BUNDLED.mkdir(exist_ok=True)
    exchange.export_store([device], path := machines.BUNDLED / f"{name}.json", bare=True)
    print(f"Wrote {path} for {device.with_driver}.")


if __name__ == "__main__":
    typer.run(main)
