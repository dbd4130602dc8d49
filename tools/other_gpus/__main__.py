"""Compiles kernels for other vendors' GPUs, and runs programs on rusticl. A spill is a failure."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from calibration.families import families_of
from kernels_cl.kernel import Kernel
from kernels_cl.registry import work_for
from tools.other_gpus import packages
from tools.other_gpus.compilers import TARGETS, usage_of

_QUICK_TARGETS = ("gfx1100", "dg2")


def main(
    everything: Annotated[bool, typer.Option("--all", help="Every kernel and target.")] = False,
) -> None:
    """Without --all, the first two float32 kernels of each operation, for a Radeon and an Arc."""
    packages.unpack()
    targets = TARGETS if everything else _QUICK_TARGETS
    tasks = [(kernel, target) for target in targets for kernel in kernels_for(target, everything)]
    failures = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rusticl = pool.submit(_on_rusticl)
        for (kernel, target), used in zip(
            tasks, pool.map(lambda x: usage_of(*x), tasks), strict=True
        ):
            failed = (
                used.error or used.spill_bytes or used.local_bytes > TARGETS[target].local_bytes
            )
            failures += bool(failed)
            print("FAILED" if failed else "ok", target, kernel.key, used, flush=True)
    print(rusticl.result().stdout, end="")
    print(f"{len(tasks) - failures} of {len(tasks)} builds fit.")
    sys.exit(1 if failures or rusticl.result().returncode else 0)


def kernels_for(target: str, everything: bool) -> list[Kernel]:
    device, found = TARGETS[target], []
    for family in families_of(work_for(device, None, None if everything else ["float32"]), device):
        builds = [*family.builds.values(), *family.others]
        found += [build.launch.kernel for build in builds][: None if everything else 2]
    return list(dict.fromkeys(found))


def _on_rusticl() -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as store:
        settings = packages.environment(
            CLPLAN_HOME=store,
            OCL_ICD_VENDORS=str(packages.ROOT / "rusticl"),
            PYOPENCL_CTX="rusticl",
            RUSTICL_ENABLE="llvmpipe",
            LP_CL="1",
        )
        command = [sys.executable, "-m", "tools.other_gpus.programs"]
        return subprocess.run(command, env=settings, stdout=subprocess.PIPE, text=True, check=False)


if __name__ == "__main__":
    typer.run(main)
