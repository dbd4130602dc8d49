"""How often `clplan compare --fail-over 10` fails an unchanged run, and one on half the cores."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import typer

_CLPLAN = (sys.executable, "-m", "planner")


def main(file: Path, shape: list[str] | None = None, pairs: int = 20, halved: int = 6) -> None:
    cores = sorted(os.sched_getaffinity(0))
    shapes = [f"--shape={each}" for each in shape or ()]
    with tempfile.TemporaryDirectory() as folder:

        def run(name: str, allowed: list[int]) -> Path:
            command = [*_CLPLAN, "report", file, "--device=cpu", *shapes]
            limited = partial(os.sched_setaffinity, 0, allowed)
            path = Path(folder, f"{name}.json")
            subprocess.run(
                [*command, "--output", path], capture_output=True, check=True, preexec_fn=limited
            )
            return path

        def fails(allowed: list[int]) -> bool:
            command = [*_CLPLAN, "compare", run("a", cores), run("b", allowed), "--fail-over=10"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode and "slower, beyond the noise" not in done.stderr:
                sys.exit(done.stderr)
            return bool(done.returncode)

        for _ in range(2):  # These settle the close calls.
            run("a", cores)
        print(f"{sum(fails(cores) for _ in range(pairs))} of {pairs} unchanged pairs fail")
        caught = sum(fails(cores[: len(cores) // 2]) for _ in range(halved))
        print(f"{caught} of {halved} runs on half the cores fail")


if __name__ == "__main__":
    typer.run(main)
