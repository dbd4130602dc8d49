"""Unpacks Debian 12's compilers and drivers into `build/`. None is installed or registered."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2] / "build/other-gpus"
LIBRARIES = ROOT / "usr/lib/x86_64-linux-gnu"
_PACKAGES = ("clang-19", "rocm-device-libs", "intel-opencl-icd", "mesa-opencl-icd")


def unpack() -> None:
    """With what they need and this machine lacks."""
    if (done := ROOT / "unpacked").exists():
        return
    simulate = ["apt-get", "install", "--simulate", "--no-install-recommends", *_PACKAGES]
    plan = subprocess.run(simulate, check=True, stdout=subprocess.PIPE, text=True).stdout
    names = {*_PACKAGES, *re.findall(r"(?m)^Inst (\S+)", plan)}
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        download = ["apt-get", "download", "-qq", "-oAPT::Sandbox::User=root", *sorted(names)]
        subprocess.run(download, cwd=folder, check=True)
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg", "--extract", package, ROOT], check=True)
    (ROOT / "rusticl").mkdir()
    (ROOT / "rusticl/rusticl.icd").write_text(str(LIBRARIES / "libRusticlOpenCL.so.1"))
    done.touch()


def environment(**more: str) -> dict[str, str]:
    folders = (LIBRARIES, *sorted(ROOT.glob("usr/lib/llvm-*/lib")))
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(map(str, folders)), **more}
