"""A new worker's first result after `clplan cache import`, beside a warm worker's."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer

_WORKER = """
import hashlib, json, logging, sys, numpy as np, planner as pl
compiled, log = [], logging.getLogger("clplan.build")
log.setLevel(logging.INFO)
log.addFilter(compiled.append)
plan = pl.from_onnx(sys.argv[1], json.loads(sys.argv[2]), device=sys.argv[3])
result = plan(*plan._signature.made_up())
bits = hashlib.sha256(result[0] if isinstance(result, tuple) else result).hexdigest()[:12]
print(f"{len(compiled)} compiled, {len(plan.events)} measured, bits {bits}")
"""


def main(model: Path, shapes: str = "{}", device: str = "auto", workers: int = 3) -> None:
    """`shapes` is that of `pl.from_onnx`, in JSON."""

    def python(*arguments: object, **variables: str) -> str:
        command, environment = [sys.executable, *map(str, arguments)], os.environ | variables
        return subprocess.check_output(command, env=environment, text=True).strip()

    def first_result(name: str, **variables: str) -> str:
        started = time.perf_counter()
        said = python("-c", _WORKER, model, shapes, device, **variables)
        return f"{name:<20}{time.perf_counter() - started:5.1f} s, {said}"

    for _ in range(20):
        if " 0 compiled, 0 measured" in first_result("warming"):
            break
    with tempfile.TemporaryDirectory() as folder:
        cache, export = ("-m", "planner", "cache"), Path(folder, "fleet.json")
        python(*cache, "export", export, "--binaries", "--device", device)
        print(f"The export has {export.stat().st_size / 2**20:.0f} MiB.")
        for number, options in enumerate([["--binaries"]] * workers + [[]]):
            # The drivers' own caches are new too.
            names = "CLPLAN_HOME", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"
            new = {name: str(Path(folder, str(number), name)) for name in names}
            python(*cache, "import", export, *options, "--device", device, **new)
            print(first_result("warm"))
            print(first_result("new" if options else "new, no binaries", **new))


if __name__ == "__main__":
    typer.run(main)
