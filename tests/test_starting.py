"""Starting where PoCL fails, with stand-ins for the 900 MB of Intel's runtime and for pip."""

import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pyopencl as cl
import pytest

from kernels_cl.runtime import discovery, intel
from tests.helpers import ROOT, clplan, run_python

pytestmark = pytest.mark.skipif(not intel.OFFERED, reason="the extra is for x86-64 Linux")

OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
PIP = shlex.join([sys.executable, "-m", "pip", "install", "intel-opencl-rt", "intel-cmplr-lib-rt"])


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Hides the real extra and the real pip. The extra counts once lib/libintelocl.so is listed."""
    folder = tmp_path / "lib" / "python" / "site-packages"
    for name in intel.PACKAGES:
        about = folder / f"{name.replace('-', '_')}-2026.dist-info"
        about.mkdir(parents=True)
        (about / "METADATA").write_text(f"Name: {name}\nVersion: 2026\n")
        (about / "RECORD").touch()
    (folder / "pip.py").write_text("import sys; print('pip', *sys.argv[1:])")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path / "store"))
    for name in ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture
def library(site):
    (site / "intel_opencl_rt-2026.dist-info" / "RECORD").write_text("../../libintelocl.so,,\n")
    (site / "../../libintelocl.so").touch()
    return site / "../../libintelocl.so"


@pytest.fixture
def extra(library):
    """Oclgrind's driver under Intel's name."""
    if not OCLGRIND.exists():
        pytest.skip("needs Oclgrind: apt-get install oclgrind")
    library.unlink()
    library.symlink_to(OCLGRIND)


@pytest.fixture
def no_linker(site, tmp_path, monkeypatch):
    """And no driver of the system's, so that only the embedded PoCL is left, and fails."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("OPENCL_VENDOR_PATH", str(tmp_path))


def test_the_extra_is_what_the_command_installs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    names = [each.split(">")[0] for each in project["optional-dependencies"]["intel"]]
    assert tuple(names) == intel.PACKAGES


@pytest.mark.parametrize("command", ["devices", "doctor"])
def test_a_failed_pocl_is_an_error_that_gives_the_command(no_linker, command):
    done = clplan(command)
    said = done.stdout + done.stderr
    assert done.returncode == 1
    assert PIP in map(str.strip, said.splitlines())
    assert all(words in said for words in ("a test kernel", "clplan[intel]", "proprietary"))
    assert "apt-get install" in said
    assert "Traceback" not in said


def test_the_extra_is_found_with_no_variable_and_by_the_probes_child(no_linker, extra):
    done = clplan("devices")
    assert "simulator:0" in done.stdout, done.stderr
    assert "Portable Computing Language" in done.stderr


def test_a_child_finds_its_device_among_more_platforms(extra):
    """The parent loads the drivers before clplan can add one."""
    script = """
import pyopencl as cl
from kernels_cl.runtime.probe import address_of
print(*address_of(cl.get_platforms()[-1].get_devices()[0]), sep="\\n")
"""
    address = run_python("-c", script).stdout.splitlines()
    script = """
import sys
from kernels_cl.runtime.probe import device_at, runtime_of
print(runtime_of(device_at(*sys.argv[1:]).platform))
"""
    assert run_python("-c", script, *address).stdout.splitlines() == address[:1]


@pytest.mark.parametrize(
    ("given", "seen"),
    [
        ({}, {"OCL_ICD_FILENAMES": "{}"}),
        ({"OCL_ICD_FILENAMES": "mine.so"}, {"OCL_ICD_FILENAMES": "mine.so:{}"}),
        ({"OCL_ICD_VENDORS": "mine.icd"}, {"OCL_ICD_VENDORS": "mine.icd"}),
    ],
)
def test_the_extra_joins_other_drivers_and_yields_to_the_users(library, monkeypatch, given, seen):
    def loaders():
        return {name: value for name, value in os.environ.items() if name.startswith("OCL_ICD_")}

    during = {}
    monkeypatch.setattr(cl, "get_platforms", lambda: during.update(loaders()) or [])
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    discovery.attempts()
    assert during == {name: value.format(library) for name, value in seen.items()}
    assert loaders() == given


def test_doctor_says_why_the_extra_doesnt_load(no_linker, library):
    said = " ".join(clplan("doctor").stdout.split())
    assert "clplan[intel]: Its driver can't be loaded" in said
    assert f"{PIP} --force-reinstall" in said


def test_make_adds_the_extra_where_pocl_fails(no_linker):
    done = run_python("-m", "tools.cpu_runtime")
    assert done.returncode == 0, done.stderr
    why, notice, pip = done.stdout.splitlines()
    assert "Portable Computing Language" in why
    assert "proprietary" in notice
    assert pip == "pip install intel-opencl-rt intel-cmplr-lib-rt --quiet"


def test_make_adds_nothing_where_a_runtime_works(cpu):
    done = run_python("-m", "tools.cpu_runtime", PIP_NO_INDEX="1")
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(("target", "last"), [("demo", "clplan demo"), ("test", "pytest")])
def test_make_looks_for_a_runtime_first(target, last):
    command = ["make", "--dry-run", "--no-print-directory", target]
    *_, first, second = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert (first.split()[-1], last in second) == ("tools.cpu_runtime", True)
