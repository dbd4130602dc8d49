"""From a new process to a model's first result, and from there to that of other batch sizes.

`benchmarks.models` starts it with a model, one item's shape, a device and the time of the start.
"""

import logging
import sys
import time
from pathlib import Path

import numpy as np

import planner as pl


def main(path: str, item: str, device: str, started: str) -> None:
    compiled: list[logging.LogRecord] = []
    log = logging.getLogger("clplan.build")
    log.setLevel(logging.INFO)
    log.addFilter(compiled.append)
    since, sizes = float(started), tuple(map(int, item.split(",")))
    name, dtype = ("input", np.float32) if len(sizes) > 1 else ("input_ids", np.int64)
    for batch, effort in ((1, "close_calls"), (2, "estimate"), (5, "estimate")):
        plan = pl.from_onnx(path, {name: (batch, *sizes)}, device=device, effort=effort)
        planned = time.time()
        plan(*(np.ones((batch, *sizes), dtype) for _ in plan.input_names))
        print(
            f"{Path(path).name}, batch {batch}, {effort}: {time.time() - since:.2f} s to the first "
            f"result, {planned - since:.2f} s of it to the plan; {len(compiled)} kernels compiled"
        )
        compiled.clear()
        del plan
        since = time.time()


if __name__ == "__main__":
    main(*sys.argv[1:])
