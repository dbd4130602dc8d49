"""The wheel, the benchmarks and the documentation's samples."""

import re
import subprocess
import sys
import zipfile

import pytest

import planner as pl
from tests.helpers import ROOT, invoke, run_python

PAGES_WITH_SAMPLES = [
    path.relative_to(ROOT).as_posix()
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in path.read_text()
]


def output_of(*arguments, **options):
    done = run_python(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_holds_every_kernel_and_page_and_runs_outside_the_checkout(tmp_path, calibrated):
    output_of("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob(f"clplan-{pl.__version__}-*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        sources = [
            path for ending in ("cl", "h") for path in ROOT.glob(f"kernels_cl/**/*.{ending}")
        ]
        sources += [*ROOT.glob("*/py.typed"), *ROOT.glob("calibration/profiles/*")]
        assert any(name.endswith("LICENSE") for name in wheel.namelist())
        assert {path.relative_to(ROOT).as_posix() for path in sources} <= set(wheel.namelist())
    script = "import planner as pl; print(pl.__file__, pl.matmul([2.0], [3.0]))"
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, cwd=tmp_path / "site", text=True)
    assert printed.split() == [str(tmp_path / "site" / "planner" / "__init__.py"), "6.0"]
    command = [sys.executable, "-m", "planner", "manual", "operations"]
    printed = subprocess.check_output(command, cwd=tmp_path / "site")
    assert printed == (ROOT / "docs" / "operations.md").read_bytes()


def test_the_manual_lists_its_pages_and_prints_one():
    listed = dict(line.split(maxsplit=1) for line in invoke("manual").stdout.splitlines())
    assert set(listed) == {path.stem for path in ROOT.glob("docs/*.md")}
    assert listed["close-calls"] == "Close calls"
    for name in ("close-calls", "Close calls", "docs/close-calls.md#the-rule"):
        assert invoke("manual", name).stdout == (ROOT / "docs" / "close-calls.md").read_text()
    with pytest.raises(pl.PlannerError, match=r"Unknown page '../README'.* operations,"):
        invoke("manual", "../README")


def test_the_command_and_the_changelog_name_this_version():
    assert invoke("--version").stdout == f"clplan {pl.__version__}\n"
    assert re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == pl.__version__


def test_the_benchmarks_run(tmp_path, calibrated):
    workload = tmp_path / "tiny.csv"
    workload.write_text("m,n,k,trans_a\n20,30,40,1\n")
    printed = output_of("-m", "benchmarks.matmul", workload, "--device", "cpu")
    assert re.search(r"numpy +\d+\.\d+×", printed)
    printed = output_of("-m", "benchmarks.matmul", workload, "--precision", "float16")
    assert "k40 TN float16" in printed
    printed = output_of("-m", "benchmarks.tuning", workload, "--device", "cpu")
    assert "measured 0 candidates and compiled 0" in printed
    assert re.search(r"worst close calls:\n.*\nm20 n30 k40 TN", printed)
    printed = output_of("-m", "benchmarks.overheads", workload, "--device", "cpu")
    assert "with out=" in printed
    workload.write_text(
        "in_channels,height,width,out_channels,kernel_h,kernel_w,length\n4,9,9,8,3,3,\n,,,,,,5000\n"
    )
    printed = output_of("-m", "benchmarks.layers", workload, "--device", "cpu")
    assert "time against the best" in printed


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("graphs --device cpu --only MLP", "Over 1 programs"),
        ("fusion --device cpu --megabytes 1", "as long"),
        ("planning --device cpu --nodes 20", "times that"),
        ("leaks --device cpu --calls 50 --plans 10", "10 plans"),
        ("devices --max-gflop 0.11", "256³ beside"),
    ],
)
def test_the_benchmarks_of_graphs_run(command, expected, calibrated):
    printed = output_of("-m", *f"benchmarks.{command}".split())
    assert expected in printed


@pytest.mark.parametrize("page", PAGES_WITH_SAMPLES)
def test_the_samples_in_the_docs_run(page, calibrated, tmp_path):
    samples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert samples
    output_of("-c", "\n".join(samples), cwd=tmp_path)


def test_a_kernel_from_outside_is_calibrated_verified_and_chosen(new_store):
    files = list(ROOT.glob("examples/own_kernel.*"))
    assert sum(len(path.read_text().splitlines()) for path in files) < 80
    script = """
import runpy, numpy as np, planner as pl
from calibration import store
from dataclasses import replace
runpy.run_path("examples/own_kernel.py", run_name="__main__")
x = np.random.default_rng(0).standard_normal((2, 3, 9, 70), np.float32)
x[0, 0, 0, 1] = np.nan
# So that no timing decides the test, the others are made to seem slow.
profile = pl.cost_model("cpu").profile
slow = {n: k if "squares" in n else replace(k, fixed_s=1.0) for n, k in profile.kernels.items()}
store.save_profile(replace(profile, kernels=slow))
plan = pl.plan(lambda x: pl.max_pool2d(x, 2), x, device="cpu", effort="estimate")
expected = x[:, :, :8].reshape(2, 3, 4, 2, 35, 2).max((3, 5))
print(*plan.explain().loc[0, ["kernel", "source"]], np.array_equal(plan(x), expected, True))
"""
    printed = output_of("-c", script)
    assert re.search(r"squares +12 +0\n", printed)
    assert printed.endswith("squares calibrated True\n")
