"""The wall time of `clplan calibrate`, with our store and the drivers' caches empty."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer


def main(
    device: str = "auto",
    op: Annotated[list[str] | None, typer.Option(help="Only this operation.")] = None,
    store: Annotated[Path | None, typer.Option(help="A new folder to keep the profile in.")] = None,
) -> None:
    if store is not None and store.exists():
        sys.exit(f"{store} exists, so the calibration wouldn't be cold. Name a new folder.")
    with tempfile.TemporaryDirectory() as folder:
        caches = {name: f"{folder}/{name}" for name in ("POCL_CACHE_DIR", "CUDA_CACHE_PATH")}
        caches |= {"XDG_CACHE_HOME": folder, "CLPLAN_HOME": str(store or f"{folder}/store")}
        command = [sys.executable, "-m", "planner", "calibrate", "--device", device]
        command += (f"--op={name}" for name in op or ())
        started = time.perf_counter()
        subprocess.run(command, env=os.environ | caches, check=True)
        what = ", ".join(op or ["everything"])
        print(f"Calibrating {what} from cold, every type: {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    typer.run(main)
