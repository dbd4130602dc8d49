"""The wheel, the benchmarks and the documentation's samples."""

import re
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT, run_python


def test_the_wheel_holds_every_kernel_and_runs_outside_the_checkout(tmp_path, calibrated):
    done = run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    assert done.returncode == 0, done.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        sources = [
            path for ending in ("cl", "h") for path in ROOT.glob(f"kernels_cl/**/*.{ending}")
        ]
        assert {path.relative_to(ROOT).as_posix() for path in sources} <= set(wheel.namelist())
    script = "import planner as pl; print(pl.__file__, pl.matmul([2.0], [3.0]))"
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, cwd=tmp_path / "site", text=True)
    assert printed.split() == [str(tmp_path / "site" / "planner" / "__init__.py"), "6.0"]


def test_the_benchmarks_run(tmp_path, calibrated):
    workload = tmp_path / "tiny.csv"
    workload.write_text("m,n,k,trans_a\n20,30,40,1\n")
    done = run_python("-m", "benchmarks.matmul", workload, "--device", "cpu")
    assert re.search(r"numpy +\d+\.\d+×", done.stdout), done.stderr
    done = run_python("-m", "benchmarks.tuning", workload, "--device", "cpu")
    assert "measured 0 candidates and compiled 0" in done.stdout, done.stderr
    done = run_python("-m", "benchmarks.overheads", workload, "--device", "cpu")
    assert "with out=" in done.stdout, done.stderr
    workload.write_text(
        "in_channels,height,width,out_channels,kernel_h,kernel_w,length\n4,9,9,8,3,3,\n,,,,,,5000\n"
    )
    done = run_python("-m", "benchmarks.layers", workload, "--device", "cpu")
    assert "time against the best" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("graphs --device cpu --only MLP", "Over 1 programs"),
        ("fusion --device cpu --megabytes 1", "as long"),
        ("planning --device cpu --nodes 20", "times that"),
        ("devices --max-gflop 0.11", "256³ beside"),
    ],
)
def test_the_benchmarks_of_graphs_run(command, printed, calibrated):
    done = run_python("-m", *f"benchmarks.{command}".split())
    assert printed in done.stdout, done.stderr


@pytest.mark.parametrize("page", ["README.md", "docs/interface.md", "docs/onnx.md"])
def test_the_samples_in_the_docs_run(page, calibrated):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert samples
    done = run_python("-c", "\n".join(samples))
    assert done.returncode == 0, done.stderr
