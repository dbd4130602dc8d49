"""What clplan does to its process, and what it leaves behind."""

import os
import signal
import subprocess
import sys

import pytest

from tests.helpers import ROOT, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, and forks")

START = "import os, sys, planner as pl; pl.devices()\n"
MASKS = (
    "print(sorted({tuple(os.sched_getaffinity(int(t))) for t in os.listdir('/proc/self/task')}))"
)
CPUS = tuple(range(os.cpu_count()))


@pytest.fixture
def pocl(cpu, monkeypatch):
    if "Portable" not in cpu.driver:
        pytest.skip("only PoCL's threads are pinned")
    if len(CPUS) < 2 or os.sched_getaffinity(0) != set(CPUS):
        pytest.skip("needs several CPUs, and all of them")
    monkeypatch.delenv("POCL_AFFINITY", raising=False)


@pytest.fixture
def read_only(tmp_path, monkeypatch):
    """No home to write to. Gives the folder of temporary files."""
    (tmp_path / "file").touch()
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file" / "cache"))
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path / "file" / "store"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    for name in ("POCL_CACHE_DIR", "PYOPENCL_NO_CACHE", "POCL_AFFINITY"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "tmp"


def test_a_thread_for_each_cpu_is_pinned(pocl):
    pinned = sorted([CPUS, *((each,) for each in CPUS)])
    assert run_python("-c", START + MASKS).stdout == f"{pinned}\n"
    assert run_python("-c", START + MASKS, POCL_AFFINITY="0").stdout == f"{[CPUS]}\n"


@pytest.mark.parametrize("count", [1, len(CPUS) + 1])
def test_another_number_of_threads_isnt_pinned(pocl, count):
    done = run_python("-c", START + MASKS, POCL_MAX_PTHREAD_COUNT=str(count))
    assert done.stdout == f"{[CPUS]}\n", done.stderr


def test_a_confined_child_stays_on_its_cpu(pocl):
    child = ["taskset", "-c", "1", sys.executable, "-c", START + MASKS]
    done = run_python("-c", f"{START}import subprocess; subprocess.run({child})")
    assert done.stdout == "[(1,)]\n", done.stderr


def test_no_variable_and_no_folder_is_left(read_only):
    script = """
import os
before = dict(os.environ)
import planner as pl
print(pl.matmul([2.0], [3.0]), {name for name, _ in before.items() ^ os.environ.items()})
"""
    done = run_python("-c", script)
    # pyopencl sets that one at every import.
    assert done.stdout in ("6.0 set()\n", "6.0 {'PYOPENCL_HOME'}\n"), done.stderr
    assert list(read_only.glob("clplan-*")) == []


def test_a_folder_stays_while_it_is_used_and_goes_after_a_kill(read_only):
    (mine := read_only / "clplan-mine").mkdir()
    script = f"""{START}
if os.fork() == 0:
    sys.exit()
os.wait()
print(flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) as first:
        first.stdout.readline()
        run_python("-c", START)
        assert len(list(read_only.glob("clplan-*"))) == 2
        first.kill()
    assert first.returncode == -signal.SIGKILL
    run_python("-c", START)
    assert list(read_only.glob("clplan-*")) == [mine]
