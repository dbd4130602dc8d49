"""Resident kernels. Only a GPU runs their PTX, so here the steps that one is given are launched
one by one: from its own arguments and constants, and with each phase backwards."""

import itertools
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import planner as pl
from benchmarks.decoders import random_llama
from calibration.residence import resident_ns
from examples.generate_text import generated, planned
from kernels_cl.errors import KernelError
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.resident import steps
from kernels_cl.resident.linking import SLOTS, Form, linked
from kernels_cl.runtime.session import Session
from planner.scheduling.drafts import Drafts
from tests.helpers import MADE_UP_GPU
from tests.planner.models import Steady, use_models

PTX = b"""
.version 8.5
.target sm_90, texmode_independent
.address_size 64

.const .align 4 .b8 table[4] = {1, 0, 0, 0};
.func (.param .b32 func_retval0) helper() { st.param.b32 [func_retval0], 1; ret; }
// A comment with a brace {
.entry one(
	.param .u64 .ptr .global .align 4 one_param_0,
	.param .align 8 .b8 one_param_1[32],
	.param .u64 .ptr .global .align 4 one_param_2
)
.reqntid 128, 1, 1
{
	.reg .b32 %r<6>;
	.reg .b64 %rd<7>;
	.shared .align 4 .u32 one_$_count;
	.shared .align 16 .b8 one_$_sums[512];
	ld.param.u64 %rd1, [one_param_0];
	ld.param.u64 %rd2, [one_param_2];
	ld.param.u32 %r1, [one_param_1+8];
	mov.b64 %rd3, one_param_1;
	add.s64 %rd4, %rd3, 24;
	ld.param.v2.u32 {%r2, %r3}, [%rd4+-8];
	ld.param.s32 %rd5, [%rd4];
	add.s64 %rd6, %rd3, 4;
	ld.param.u32 %r4, [%rd6];
	add.s64 %rd6, %rd6, 4;
	add.s64 %rd1, %rd1, %rd5;
	mov.b32 %r2, %envreg3;
	mov.u32 %r3, %ctaid.x;
	mov.u32 %r4, %ntid.x;
	ld.global.nc.u32 %r5, [%rd1];
	st.shared.v4.u32 [one_$_sums+16], {%r1, %r2, %r3, %r5};
	bar.sync 0;
	ld.const.u32 %r5, [table];
	st.global.u32 [%rd2], %r5;
	ret;
}
.metadata_section { .metadata 0 { "cl_kernel_attributes", "one" } }
\0"""
SCALARS = np.int32([0, 1, 2, 3, 4, 5, -2, 7]).tobytes()
LAUNCH = Launch(Kernel("one", "one.cl", "float32"), 1, 128, ("x", SCALARS, "out"))
GENERAL, SPECIAL = Form.of(LAUNCH, None, ()), Form.of(LAUNCH, frozenset([(1, 5)]), {"x"})


def test_a_body_takes_its_group_its_buffers_and_its_memory_from_the_frame():
    text = linked([(GENERAL, PTX)] * 2, steps=5, buffers=3).decode()
    body = text[text.index("FORM1:") : text.index("RAN:")]
    for line in (
        "ld.shared.u64 %rd2, [pointers+8];",
        "ld.param.u32 %r1, [form1_1+8];",
        "mov.u32 %r3, %own_group;",
        "mov.u32 %r4, 128;",
        "ld.global.u32 %r5, [%rd1];",
        "[pool+16+16]",
        "bar.sync 1, 128;",
        "[table_1]",
        "bra RAN;",
        "\tst.global.u32 [%rd2], %r5;",
    ):
        assert line in body
    assert [text.count(x) for x in (".version", ".entry", "helper_0", "pool[528]")] == [1] * 4


def test_a_body_has_the_scalars_that_stay_as_numbers_and_streams_its_weights():
    text = linked([(SPECIAL, PTX)], steps=1, buffers=2).decode()
    for line in (
        "mov.b32 %r1, 0x2;",
        "mov.b32 %r2, 0x4;",
        "ld.param.u32 %r3, [%rd4+-4];",
        "mov.b64 %rd5, 0xfffffffffffffffe;",
        "ld.param.u32 %r4, [%rd6];",
        "ld.global.cs.u32 %r5, [%rd1];",
    ):
        assert line in text


@pytest.mark.skipif(not shutil.which("ptxas"), reason="NVIDIA's assembler isn't installed")
def test_the_assembler_takes_it(tmp_path):
    (tmp_path / "all.ptx").write_bytes(linked([(GENERAL, PTX), (SPECIAL, PTX)], 5, 3))
    subprocess.run(["ptxas", "-arch=sm_90", "all.ptx"], cwd=tmp_path, check=True)
    assert (tmp_path / "elf.o").stat().st_size


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"%envreg3", b"%envreg9"), (b"bar.sync 0", b"bar.sync 2"), (b".entry", b"\x01ELF")],
)
def test_what_the_frame_cant_stand_in_for_is_refused(old, new):
    with pytest.raises(KernelError, match="PTX"):
        linked([(GENERAL, PTX.replace(old, new))], steps=1, buffers=2)


@pytest.fixture
def runs(monkeypatch):
    """The number of phases in each launch of a resident kernel."""
    phases = []

    def kernel_in(session, given, entry):
        arguments = {}
        put = arguments.__setitem__
        return SimpleNamespace(set_arg=put, _set_arg_buf=put, given=(session, arguments, *given))

    def as_written(form, n, given):
        if not form.constants[n]:
            return given
        varies = [(n, at // 4) in form.varying for at in range(len(given))]
        return bytes(
            x if own else y for x, y, own in zip(given, form.constants[n], varies, strict=True)
        )

    def enqueue(part, queue, wait_for):
        session, arguments, forms, count, buffers = part.kernel.given
        _, table, codes, groups, *rest = (arguments[n] for n in range(len(arguments)))
        others, launches = iter(rest[buffers:]), []
        for (form, kernel), number in zip(forms, np.frombuffer(groups, np.uint32), strict=True):
            kinds = enumerate(form.is_buffer)
            own = ["" if x else as_written(form, n, next(others)) for n, x in kinds]
            launches.append(Launch(kernel, int(number), form.group_size, own))
        session.link.read(table, rows := np.empty((count, SLOTS), np.uint16))
        numbers = list(itertools.accumulate(code >> 7 for code in codes))
        phases.append(numbers[-1])
        for step in sorted(range(count), key=lambda step: (numbers[step], -step)):
            launch = launches[codes[step] & 127]
            slots = iter(rows[step])
            own = [rest[next(slots)] if isinstance(x, str) else x for x in launch.arguments]
            named = {str(n): x for n, x in enumerate(own) if hasattr(x, "int_ptr")}
            own = tuple(str(n) if str(n) in named else x for n, x in enumerate(own))
            event = session.bind(replace(launch, arguments=own), named).enqueue(queue, wait_for)
        return event

    monkeypatch.setattr(steps, "_WARP", 1)
    monkeypatch.setattr(steps, "linked", lambda *given: given)
    monkeypatch.setattr(Session, "kernel_in", kernel_in)
    monkeypatch.setattr(Session, "binary_of", lambda _, kernel: kernel)
    monkeypatch.setattr(steps._Part, "enqueue", enqueue)
    return phases


def model(info, resident_ns=1e3, launch_s=1e-6):
    figures = {"dispatch_ns": 5e3, "resident_ns": resident_ns, "meeting_ns": 1e3, "queues": 1}
    return Steady(info, launch_s, **figures)


def smoothed(u, turns=60):
    for _ in range(turns):
        u = u.copy()
        u[1:-1] = (u[2:] + u[:-2]) / 2
    return u


@pytest.mark.parametrize(("parts", "sees_changes"), [(1, True), (2, True), (1, False)])
def test_a_decoder_gives_the_same_bits(runs, monkeypatch, parts, sees_changes):
    """Also where a scalar changes that was taken for a constant."""
    monkeypatch.setattr(steps, "_MANY_BUFFERS", 0 if parts > 1 else 1000)
    if not sees_changes:
        monkeypatch.setattr(Drafts, "far_from", lambda _, form, sizes: sizes)
    config, arrays = random_llama((48, 64, 6, 3, 1), 100, True, "float32")
    found = []
    for start_ns in (0, 1e3):
        use_models(monkeypatch, lambda info, ns=start_ns: model(info, ns))
        plan = planned(config, arrays, effort="estimate")
        found.append((list(itertools.islice(generated(plan, [5, 6, 7]), 70)), plan.state()))
        assert len(runs) == 70 * parts * bool(start_ns)
    np.testing.assert_equal(*found)
    assert sum(runs[-parts:]) < len(plan.at(new=1, past=72).explain()) - 6

    with pytest.raises(pl.PlannerError, match="100"):
        plan(plan.put(np.array([100])))
    np.testing.assert_equal(plan.state(), found[0][1])


def test_a_device_with_memory_of_its_own_gives_the_same_tokens(runs, monkeypatch, session):
    use_models(monkeypatch, model)
    made, found = random_llama((48, 64, 6, 3, 1), 100, True, "float32"), []
    for shares_memory in (True, False):
        monkeypatch.setattr(session.link, "shares_memory", shares_memory)
        plan = planned(*made, effort="estimate")
        found.append((list(itertools.islice(generated(plan, [5, 6, 7]), 20)), plan.state()))
    np.testing.assert_equal(*found)


def test_tokens_have_one_code_with_most_scalars_in_it(runs, monkeypatch):
    use_models(monkeypatch, model)
    plan = planned(*random_llama((48, 64, 6, 3, 1), 100, True, "float32"), effort="estimate")
    tokens, codes = generated(plan, [5, 6, 7]), set()

    def noted(forms, *counts):
        for form, _ in forms:
            assert len(form.varying) < sum(map(len, form.constants)) / 4 / 3
            words = (np.frombuffer(x, np.int32) for x in form.constants)
            fixed = [
                (x, (n, at) in form.varying) for n, y in enumerate(words) for at, x in enumerate(y)
            ]
            codes.add((form.name, *(None if varies else x for x, varies in fixed)))
        return forms, *counts

    next(tokens)
    monkeypatch.setattr(steps, "linked", noted)
    next(tokens)
    first = set(codes)
    assert len(list(itertools.islice(tokens, 200))) == 200
    assert codes == first


def test_a_second_text_links_and_binds_nothing(runs, monkeypatch):
    use_models(monkeypatch, model)
    plan = planned(*random_llama((48, 64, 6, 3, 1), 100, True, "float32"), effort="estimate")
    first = list(itertools.islice(generated(plan, [5, 6, 7]), 70))
    monkeypatch.setattr(steps, "linked", lambda *_: pytest.fail("It was linked again."))
    assert list(itertools.islice(generated(plan, [5, 6, 7]), 70)) == first


def test_a_fixed_plan_takes_new_arrays_and_is_profiled_by_step(runs, monkeypatch, normal):
    use_models(monkeypatch, model)
    plan = pl.plan(smoothed, u := normal(300), effort="estimate")
    for given in (u, plan.put(u[::-1].copy()), 2 * u):
        np.testing.assert_array_equal(plan(given), smoothed(np.asarray(given)))
    assert len(runs) == 3
    assert "one resident kernel" in repr(plan)
    assert plan.profile(u)["measured_s"].gt(0).all()


@pytest.mark.parametrize(
    ("turns", "figures", "stays"),
    [
        (60, {}, True),
        (20, {}, False),
        (60, {"resident_ns": 0}, False),
        (60, {"launch_s": 1e-4}, False),
    ],
)
def test_only_many_short_launches_stay(turns, figures, stays):
    plans = [
        pl.plan(lambda u: smoothed(u, turns), pl.Spec(300), device=model(MADE_UP_GPU, **each))
        for each in (figures, figures | {"resident_ns": 0})
    ]
    assert ("resident" in repr(plans[0])) == stays == (plans[0].predicted_s < plans[1].predicted_s)


@pytest.mark.parametrize(("rows", "stays"), [(1, True), (256, False)])
def test_products_that_keep_the_units_busy_dont_stay(rows, stays):
    def chain(x, w):
        for _ in range(60):
            x = x @ w.T
        return x

    plan = pl.plan(chain, pl.Spec((rows, 512)), pl.Spec((512, 512)), device="h200")
    assert ("resident" in repr(plan)) == stays


@pytest.mark.parametrize("device", ["h100", "h200"])
def test_one_step_that_is_fastest_on_tensor_cores_doesnt_keep_the_rest_from_staying(device):
    specs = pl.Spec((2048, 4), "float16"), pl.Spec((65536, 2048), "float16")
    assert "resident" in repr(pl.plan(lambda u, w: smoothed(u).T @ w.T, *specs, device=device))


def test_a_driver_that_refuses_it_leaves_the_launches_and_a_warning(monkeypatch, normal):
    monkeypatch.setattr(steps, "_WARP", 1)
    monkeypatch.setattr(Session, "binary_of", lambda *_: b"\x7fELF\xff")
    use_models(monkeypatch, model)
    plan = pl.plan(smoothed, u := normal(300), effort="estimate")
    with pytest.warns(pl.PlannerWarning, match="aren't one kernel .* isn't PTX"):
        np.testing.assert_array_equal(plan(u), smoothed(u))


@pytest.mark.parametrize("opens", [True, False])
def test_calibration_offers_it_only_if_it_is_right(runs, monkeypatch, session, opens):
    monkeypatch.setattr("calibration.residence.Turn", lambda form, _: steps.Turn(form, opens))
    own = Session(replace(session.info, tensor_cores="mma"), session.queue)
    assert bool(resident_ns(own, session.queue.finish)) == opens
