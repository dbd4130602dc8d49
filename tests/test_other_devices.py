"""Devices and drivers that aren't here, played by the CPU's runtime with the GPU's kernels."""

import json
import logging
import os
from dataclasses import replace

import numpy as np
import pyopencl as cl
import pytest

import planner as pl
from calibration import health
from calibration.verdicts import verdicts_of
from costmodels.reported import ReportedCostModel
from kernels_cl import needs
from kernels_cl.home import home
from kernels_cl.matmul.examples import dense_product
from kernels_cl.offers import applicable
from kernels_cl.runtime import child_compiler, discovery, launching, queries
from kernels_cl.runtime import session as sessions
from kernels_cl.runtime.link import Link
from planner.cli import demo_programs
from tests.helpers import MADE_UP_GPU, assert_close, invoke, wide
from tools import dependencies

pytestmark = pytest.mark.filterwarnings("ignore::costmodels.PlannerWarning")
SMALL_GPU = replace(MADE_UP_GPU, many_registers=False, local_bytes=2**15, max_group_size=256)


@pytest.fixture
def gpu(session, monkeypatch, tmp_path):
    """Makes the machine's one device a GPU with these traits."""
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))

    def make(**traits):
        info = replace(SMALL_GPU, **{"compute_units": 4, **traits})
        found = discovery.Found(info, session.queue.device, True)
        monkeypatch.setattr(discovery, "_survey", lambda: discovery.Survey((found,), ()))
        monkeypatch.setattr(
            health, "attempts", lambda fresh: [discovery.Attempt("It", "gpu", found)]
        )
        monkeypatch.setattr(sessions, "_sessions", {})
        monkeypatch.setattr(queries, "spill_bytes", lambda *_: 0)
        return info

    return make


@pytest.fixture
def miscompile(monkeypatch):
    """The driver builds one text as another, here and not in a child."""

    def make(text, other):
        monkeypatch.setattr(sessions, "cautious", lambda source: source.replace(text, other))
        monkeypatch.setattr(child_compiler.ChildCompiler, "failure_of", lambda *_: None)

    return make


@pytest.fixture
def launched(monkeypatch):
    """The name, the items and the group size of each launch. `most` limits a kernel's groups."""

    class Launched(list):
        most = 2**20

    seen, enqueue = Launched(), cl.enqueue_nd_range_kernel

    def counted(queue, kernel, items, group, *rest):
        seen.append((kernel.function_name, *items, *group))
        return enqueue(queue, kernel, items, (3,) if group[0] > seen.most else group, *rest)

    monkeypatch.setattr(launching, "submitter", lambda *_: None)
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", counted)
    return seen


def planned(function, *arrays, **options):
    return pl.plan(function, *arrays, effort="estimate", **options)


def count(x, y):
    return (x > y).sum(-1)


WRONG_CHOICE = "CONVERT(mask, SIGNED) ? yes : no", "no"
WRONG_SLICES = "for (int slice = 1; slice < SLICES", "for (int slice = 2; slice < SLICES"


def test_a_miscompiled_generated_kernel_is_refused_with_the_drivers_name(gpu, miscompile, normal):
    device, x = gpu(untested=True), normal(70, 90)
    miscompile(*WRONG_CHOICE)
    for _ in range(2):
        with pytest.raises(
            pl.PlannerError, match=r"with none 1\.0: one failed a check.*NumPy gives"
        ):
            planned(count, x, x)
    assert len(verdicts_of(device).failed) == 1
    assert np.array_equal(planned(lambda x: x + 1, x)(x), x + 1)


def test_a_miscompiled_tile_gives_way_to_another(gpu, miscompile, normal, caplog):
    gpu(untested=True)
    miscompile(*WRONG_SLICES)
    a, b = normal(32, 64), normal(64, 32)
    with caplog.at_level(logging.WARNING):
        assert_close(planned(np.matmul, a, b)(a, b), np.matmul(*wide(a, b)))
    assert "failed a check" in caplog.text
    for name in ("tiled_16x16x64_4x4x16", "tiled_32x32x32_4x4x4", "tiled_64x32x16_4x4x2"):
        with pytest.raises(pl.PlannerError, match="failed a check"):
            planned(np.matmul, a, b, pin={0: name})


def test_a_verdict_is_stored_and_covers_other_shapes_and_scalars(gpu, launched, normal):
    gpu(untested=True)
    planned(lambda x: np.tanh(x) * 2, normal(5, 7))
    assert launched
    launched.clear()
    planned(lambda x: np.tanh(x) * 3, normal(1000))
    assert not launched


@pytest.mark.parametrize(
    "program",
    [
        lambda x: (x - x.mean(-1, keepdims=True)).sum(-1) + x[:, 0],
        lambda x: np.floor(np.exp(x) * 1e3) // 7,
        lambda x: np.tan(x * 1e4) / np.log(x),
        lambda x: x[0][(np.abs(x) * 1e3).astype(int) % 9],
        lambda x: (x * 3).astype("float16").argmin(0) ** (x[0] > 0),
    ],
)
def test_a_sound_driver_passes_on_awkward_formulas(gpu, miscompile, normal, program):
    device = gpu(untested=True)
    miscompile("", "")
    planned(program, normal(6, 9))
    assert verdicts_of(device).passed
    assert not verdicts_of(device).failed


def test_a_compiler_that_aborts_takes_only_a_child(gpu, monkeypatch, tmp_path, normal):
    (tmp_path / "aborting.py").write_text("import os, sys\nsys.stdin.buffer.read(1)\nos.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(child_compiler, "_WORKER", "aborting")
    gpu(untested=True)
    with pytest.raises(pl.PlannerError, match=r"none 1\.0.*ended the process"):
        planned(np.exp, normal(9))


def test_calibration_checks_what_it_samples(gpu, quick_sampling, monkeypatch):
    device, build = gpu(compute_units=2), cl.Program
    monkeypatch.setattr("calibration.calibrate.compile_missing", lambda *_: (0, {}))
    monkeypatch.setattr("calibration.calibrate._with_sgemm", lambda profile, *_: profile)
    wrong = "#define STORE(value, p) (*(p) = (value))", "#define STORE(value, p) (*(p) = 7)"
    monkeypatch.setattr(cl, "Program", lambda context, x: build(context, x.replace(*wrong)))
    with pytest.warns(pl.PlannerWarning, match="pixels.* gave a result wrong by"):
        assert not pl.calibrate(
            device, op="pool2d", dtype="float32", progress=False
        ).profile.kernels


def test_doctor_says_works_only_of_right_results(gpu, miscompile):
    gpu(untested=True)
    miscompile(*WRONG_CHOICE)
    assert "It works" not in invoke("doctor").stdout
    (finding,) = (each for each in health.findings() if each.subject == "gpu:0")
    assert (finding.status, "where NumPy gives" in finding.detail) == ("problem", True)


def test_a_driver_that_ends_loops_gets_none_that_long(gpu):
    gpu(most_turns=65_535)
    a = pl.Spec((64, 2**24), "float32")
    with pytest.raises(pl.PlannerError, match=r"none 1\.0 ends loops"):
        planned(lambda a: a @ a.T, a)


@pytest.mark.parametrize("untested", [False, True])
@pytest.mark.parametrize(
    "program",
    [np.exp, lambda x: x.sum(), lambda x: pl.max_pool2d(x, 1), lambda x: x[0, 0] @ x[0, 1]],
)
def test_a_kernel_that_the_driver_limits_gets_smaller_groups(
    gpu, launched, miscompile, monkeypatch, normal, program, untested
):
    device, x, launched.most = gpu(untested=untested), normal(1, 2, 128, 128), 128
    miscompile("", "")
    limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
    monkeypatch.setattr(queries, "_asked", lambda _, query, device: 128 * (query == limit))
    plan = planned(program, x)
    assert_close(plan(x), planned(program, *wide(x), device="host")(*wide(x)))
    assert launched[-1][2] <= 128
    assert needs.needs_of(device).misfits
    assert "the driver allows it 128" in planned(program, x).candidates(0).to_string()


def test_a_kernel_that_spills_is_priced_so(gpu, monkeypatch):
    device, spec = gpu(), pl.Spec((256, 256), "float32")
    first = planned(np.matmul, spec, spec)
    monkeypatch.setattr(queries, "spill_bytes", lambda *_: 512)
    first(*[np.ones(spec.shape, "float32")] * 2)
    monkeypatch.setattr(needs, "_known", {})
    assert list(needs.needs_of(device).spill_bytes.values()) == [512]
    assert planned(np.matmul, spec, spec).explain()["kernel"][0] != first.explain()["kernel"][0]


def test_a_long_launch_is_cut_for_a_watchdog(gpu, launched, normal):
    a, b = normal(700, 300), normal(300, 500)
    for watchdog in (False, True):
        gpu(watchdog=watchdog, compute_units=1, clock_mhz=1, name=f"GPU {watchdog}")
        plan = planned(lambda a, b: np.abs(a @ b) ** 0.5, a, b)
        launched.clear()
        assert_close(plan(a, b) ** 2, np.abs(np.matmul(*wide(a, b))))
        tiles = [items for name, items, _ in launched if name == "tiled"]
        assert len(tiles) > 10 if watchdog else len(tiles) == 1


def test_shared_memory_is_lent_once_and_only_where_aligned(gpu, monkeypatch, normal):
    gpu(shared_memory=True)
    x, lent, lend = normal(4100), [], Link.lend
    monkeypatch.setattr(Link, "lend", lambda *a, **o: lent.append(a[1]) or lend(*a, **o))
    plan = planned(np.subtract, x[:4096], x[:4096])
    for first, second, loans in ((0, 0, 2), (0, 4, 2), (1, 2, 1)):
        a, b = x[first:][:4096], x[second:][:4096]
        lent.clear()
        assert np.array_equal(plan(a, b), a - b)
        assert len(lent) == loans


def test_a_result_is_flushed_before_its_event_is_seen(cpu, monkeypatch, normal):
    plan, flushed, flush = planned(np.exp, normal(9), device=cpu), [], cl.CommandQueue.flush
    x = plan.put(normal(9))
    plan(x)
    monkeypatch.setattr(cl.CommandQueue, "flush", lambda queue: flushed.append(flush(queue)))
    assert plan(x).events
    assert flushed


def test_many_folds_fit_a_small_local_memory(gpu, normal):
    def program(x):
        return x.sum(1) + x.min(1) * x.max(1) + x.argmax(1) + x.argmin(1) + x.prod(1)

    gpu()
    x = normal(7, 300, dtype="float64")
    plan = planned(program, x)
    assert_close(plan(x), program(x), "float64")
    for bound in plan._engine.executable.launches:
        query = cl.kernel_work_group_info.LOCAL_MEM_SIZE
        assert bound.kernel.get_work_group_info(query, plan.put(x).queue.device) <= 2**15


def test_a_small_gpu_has_large_and_narrow_tiles_and_no_more_of_them():
    problem = dense_product("float32", 4096, 4096, 4096)
    small, roomy = ({x.tile.name for x in applicable(problem, y)} for y in (SMALL_GPU, MADE_UP_GPU))
    assert {"tiled_128x64x8_8x4", "tiled_128x16x8_4x4"} <= small
    assert len(small) <= len(roomy)


def test_a_tile_that_isnt_offered_can_be_pinned():
    spec, name = pl.Spec((512, 512), "float32"), "tiled_128x64x16_8x8"
    plan = planned(np.matmul, spec, spec, device=ReportedCostModel(SMALL_GPU), pin={0: name})
    assert plan.explain()["kernel"][0] == name


def test_without_float64_the_advice_works(gpu, normal):
    gpu(float64=False)
    x = normal(50)
    for refused in (lambda x: (x > 0).mean(), lambda x: x / np.sqrt(64)):
        with pytest.raises(pl.PlannerError, match=r"mean\(dtype=np.float32\), and math.sqrt"):
            planned(refused, x)
        assert_close(planned(refused, x, device=["gpu", "host"])(x), refused(x), "float64")
    assert_close(planned(lambda x: (x > 0).mean(dtype=np.float32), x)(x), (x > 0).mean())
    assert_close(pl.jit(lambda x, scale: x / scale)(x, 8.0), x / 8)


def test_intels_execution_units_are_counted_in_cores(monkeypatch):
    class Arc:
        max_compute_units, extensions, int_ptr = 512, "cl_intel_device_attribute_query", 1

    def answer(device, query, size, value, _):
        value._obj.value = {0x4254: 16}[query]

    monkeypatch.setattr(queries, "driver_function", lambda name: answer)
    counted = replace(SMALL_GPU, compute_units=512)
    corrected = counted.with_units(queries.units_of(Arc()))
    assert (corrected.compute_units, corrected.fingerprint) == (32, counted.fingerprint)


@pytest.mark.parametrize(("host", "has_pocl"), [("linux-gnu", True), ("linux-musl", False)])
def test_pocls_wheel_is_asked_for_only_with_glibc(monkeypatch, host, has_pocl):
    monkeypatch.setattr(dependencies.sysconfig, "get_config_var", lambda name: f"x86_64-pc-{host}")
    dependencies.Dependencies("", {"dependencies": ["numpy"]}).update(metadata := {})
    assert [each[:4] for each in metadata["dependencies"]] == ["nump", *["pocl"] * has_pocl]


def test_a_checkup_has_nothing_of_the_users(own_store, cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(demo_programs, "_BATCH_SIZES", (1,))
    (path,) = home().glob(f"devices/{cpu.fingerprint}/profile.json")
    stored = json.loads(path.read_text())
    kernels = stored["content"]["kernels"]
    kernels["secret.float32.0123456789ab"] = next(iter(kernels.values()))
    path.write_text(json.dumps(stored))

    file = tmp_path / "checkup.json"
    result = invoke("checkup", str(file), "--device", "cpu", "--op", "pool2d", "--dtype", "float32")
    assert result.exit_code == 0, result.output
    (found,) = json.loads(file.read_text())["devices"]
    assert {row["failures"] for row in found["verify"]} == {0}
    assert found["profile"]["kernels"].keys() < kernels.keys()
    assert len(found["profile"]["kernels"]) > 50
    assert "secret" not in file.read_text()
    assert min(row["measured_s"] for row in found["benchmark"]) > 0
    assert str(tmp_path) not in file.read_text()
