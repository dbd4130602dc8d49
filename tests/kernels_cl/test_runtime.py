import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pyopencl as cl
import pytest

import planner as pl
from calibration.families import families_of
from kernels_cl import Kernel, Launch
from kernels_cl.errors import KernelError
from kernels_cl.home import device_folder
from kernels_cl.registry import operations
from kernels_cl.runtime import binaries, discovery, probe
from kernels_cl.runtime.avx512 import with_avx512
from kernels_cl.runtime.child_compiler import Build
from kernels_cl.runtime.compile_ahead import compile_ahead
from kernels_cl.runtime.probe import Probe
from tests.helpers import MADE_UP_GPU, clplan, run_python


class FakeDevice(SimpleNamespace):
    __hash__ = object.__hash__
    __eq__ = object.__eq__


def fake_platform(name, version, *kinds):
    platform = FakeDevice(name=name, version=version)
    sizes = (
        "max_compute_units max_clock_frequency global_mem_size max_mem_alloc_size local_mem_size"
    )
    sizes += " global_mem_cache_size max_work_group_size native_vector_width_float double_fp_config"
    devices = [
        FakeDevice(
            name=f"{name} {kind}",
            type=getattr(cl.device_type, kind),
            platform=platform,
            driver_version=version,
            max_work_item_sizes=[16],
            extensions="",
            host_unified_memory=False,
            **dict.fromkeys(sizes.split(), 16),
        )
        for kind in kinds
    ]
    platform.get_devices = lambda: devices
    return platform


def survey_of(monkeypatch, platforms, broken=()):
    def tried(handle, identity, fresh):
        return Probe(
            "a test kernel aborted the process" if handle.platform in broken else None, 32, 16
        )

    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    monkeypatch.setattr(discovery, "probe", tried)
    return discovery._survey.__wrapped__()


OLD, NEW = fake_platform("PoCL", "3.9", "CPU"), fake_platform("PoCL", "3.10", "CPU")
CARDS = fake_platform("Cards", "1", "GPU", "GPU")


def test_a_cpu_counts_once_and_ids_ignore_the_order_of_platforms(monkeypatch):
    twin = fake_platform("Cards", "1", "GPU", "GPU")
    for platforms in ([OLD, CARDS, NEW], [NEW, CARDS, twin, OLD]):
        found = [
            (each.info.id, each.info.driver) for each in survey_of(monkeypatch, platforms).working
        ]
        assert found == [("cpu:0", "PoCL 3.10"), ("gpu:0", "Cards 1"), ("gpu:1", "Cards 1")]


def test_the_next_runtime_takes_over_from_a_broken_one(monkeypatch):
    survey = survey_of(monkeypatch, [OLD, NEW], broken=[NEW])
    assert [each.info.driver for each in survey.working] == ["PoCL 3.9"]
    assert "PoCL 3.10, a test kernel aborted" in survey.failures[0]


@pytest.mark.parametrize("other", ["Intel(R) OpenCL", "rusticl"])
def test_a_pocl_that_works_keeps_the_cpu_unless_another_is_named(monkeypatch, other):
    def driver(**options):
        (found,) = survey_of(monkeypatch, [rival, pocl], **options).working
        return found.info.driver

    pocl, rival = fake_platform(probe.POCL, "3.0", "CPU"), fake_platform(other, "2026", "CPU")
    assert (driver(), driver(broken=[pocl])) == (f"{probe.POCL} 3.0", f"{other} 2026")
    monkeypatch.setenv("PYOPENCL_CTX", other[:5])
    assert driver() == f"{other} 2026"


def test_the_compilers_vector_width_caps_the_reported_one(monkeypatch):
    assert survey_of(monkeypatch, [OLD]).working[0].info.vector_bytes == 32


def test_no_runtime_names_the_command_that_installs_one(monkeypatch):
    with pytest.raises(pl.PlannerError, match=r"(?s)No OpenCL runtime was found.*install"):
        survey_of(monkeypatch, []).require()


@pytest.mark.parametrize(
    ("failure", "linker", "lasts"),
    [
        ("error: unknown target CPU 'generic'", "ld", True),
        ("a test kernel aborted the process", None, True),
        ("a test kernel didn't finish in 120 s", "ld", False),
    ],
)
def test_only_a_failure_that_lasts_is_stored(monkeypatch, tmp_path, failure, linker, lasts):
    (device,) = fake_platform(probe.POCL, "3.0", "CPU").get_devices()
    results = iter([Probe(), Probe(failure), Probe(None, 32), Probe(None, 64)])
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    monkeypatch.setattr(probe, "_probe_in_child", lambda *_: next(results))
    monkeypatch.setattr(shutil, "which", lambda _: linker)
    assert probe.probe(device, "it") == probe.probe(device, "it") == Probe()
    assert probe.probe(device, "it", fresh=True) == Probe(failure)
    assert probe.probe(device, "it") == (Probe(failure) if lasts else Probe(None, 32))
    monkeypatch.setattr(shutil, "which", lambda _: "another linker")
    assert probe.probe(device, "it") == Probe(None, 32 if lasts else 64)


def test_two_devices_of_one_runtime_both_count(cpu):
    if "Language 3." not in cpu.driver:
        pytest.skip("the setting is PoCL 3's")
    script = "import planner; print(*(d.id for d in planner.devices() if d.kind == 'cpu'))"
    assert run_python("-c", script, POCL_DEVICES="pthread pthread").stdout.split() == [
        "cpu:0",
        "cpu:1",
    ]


def test_a_bad_pyopencl_ctx_is_named():
    assert "PYOPENCL_CTX='nothing'" in clplan("devices", PYOPENCL_CTX="nothing").stderr


@pytest.mark.usefixtures("calibrated")
def test_a_forked_child_gets_an_error_that_names_spawn():
    script = """
import multiprocessing, numpy as np, planner as pl
x = np.ones((4, 4), "float32")
plan = pl.plan(np.matmul, x, x, device="cpu")
plan(x, x)
def work(_): return plan(x, x)
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map_async(work, [0]).get(60)
"""
    assert (
        "PlannerError: OpenCL was in use before this process was forked"
        in run_python("-c", script).stderr
    )


def test_an_unwritable_store_and_cache_still_run(tmp_path):
    blocked = tmp_path / "file"
    blocked.touch()
    script = "import planner as pl; print(pl.matmul([[2.0]], [[3.0]]))"
    done = run_python("-c", script, XDG_CACHE_HOME=f"{blocked}/a", CLPLAN_HOME=f"{blocked}/b")
    assert done.stdout.strip() == "[[6.]]", done.stderr
    assert done.stderr.count("Can't write to the store") == 1


def kernel_from(folder, name, body, header=""):
    folder.mkdir(exist_ok=True)
    (folder / "mine.h").write_text(header)
    path = folder / f"{name}.cl"
    path.write_text(f'#include "mine.h"\nkernel void {name}(global float *out) {{ {body} }}')
    return Kernel(name, path, "float32")


def test_a_key_covers_source_headers_and_options(tmp_path):
    first = kernel_from(tmp_path / "a", "k", "")
    others = [
        kernel_from(tmp_path / "b", "k", "out[0] = 1;"),
        kernel_from(tmp_path / "c", "k", "", header="// edited"),
        replace(first, defines=(("N", 1),)),
        replace(first, revision=1),
    ]
    assert len({each.key for each in (first, *others)}) == 5
    assert kernel_from(tmp_path / "d", "k", "").key == first.key


def test_two_kinds_of_cpu_share_nothing_in_the_drivers_cache(tmp_path, cpu):
    if "Portable" not in cpu.driver:
        pytest.skip("the cache is PoCL's")
    script = """
import dataclasses, os, pathlib, sys, planner as pl
from kernels_cl import Kernel, Launch
from kernels_cl.runtime.session import Session, session_of
cpu = next(each for each in pl.devices() if each.kind == "cpu")
queue = session_of(cpu).queue
launch = Launch(Kernel("k", pathlib.Path(sys.argv[1]), "float32"), 1, 1, (None,))
for features in ("aaaa", "aaaa", "bbbb"):
    session = Session(dataclasses.replace(cpu, instruction_set=features), queue)
    session.bind(launch, {}).enqueue(queue).wait()
    print(len(list(pathlib.Path(os.environ["POCL_CACHE_DIR"]).rglob("k.so"))))
"""
    source = kernel_from(tmp_path, "k", "").path
    done = run_python("-c", script, str(source), POCL_CACHE_DIR=str(tmp_path / "pocl"))
    assert done.stdout.split() == ["1", "1", "2"], done.stderr


def test_compiling_ahead_survives_a_bad_kernel_and_a_crash(tmp_path, session):
    bodies = {"fine": "out[0] = 1;", "bad": "nonsense", "wild": "out[1L << 60] = 1;", "after": ""}
    kernels = {name: kernel_from(tmp_path, name, body) for name, body in bodies.items()}
    builds = [Build(Launch(kernel, 1, 1, ("out",)), {"out": 4}) for kernel in kernels.values()]
    ended = {build.launch.kernel.name: why for build, why in compile_ahead(session, builds)}
    assert (ended["fine"], ended["after"]) == (None, None)
    assert "nonsense" in ended["bad"]
    assert "ended the process" in ended["wild"]
    assert session.has_binary(kernels["fine"])
    with pytest.raises(KernelError, match=r"(?s)failed to build.*nonsense"):
        session.program(kernels["bad"])


def test_a_damaged_binary_never_reaches_the_driver(tmp_path, cpu):
    kernel = kernel_from(tmp_path, "damaged", "")
    binaries.save(cpu, kernel, b"machine code")
    assert binaries.load(cpu, kernel) == b"machine code"
    (path,) = Path(device_folder(cpu)).glob("binaries/damaged.*")
    path.write_bytes(path.read_bytes()[:-1])
    assert binaries.load(cpu, kernel) is None


def test_only_kernels_that_work_out_of_line_are_told_of_avx512():
    """Others would pass wide vectors in one way, and be called in another."""
    device = replace(MADE_UP_GPU, kind="cpu", vector_bytes=32, hidden_avx512=True)
    work = [(each, dtype) for each in operations() for dtype in ("float32", "float16")]
    builds = [x for family in families_of(work, device) for x in family.builds.values()]
    told = {
        x.launch.kernel for x in builds if with_avx512(x.launch.kernel) != x.launch.kernel.source
    }
    assert {"blocked", "cpu_direct", "cpu_depthwise", "cpu_tiled"} < {each.entry for each in told}
    for kernel in told:
        body = kernel.source[kernel.source.rindex("kernel ") :]
        assert kernel.dtype == "float32"
        assert dict(kernel.defines)["WIDTH"] < 16 or not re.search(r"\bvec\b|activate", body)
