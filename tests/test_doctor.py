"""`clplan doctor` on machines that are broken in each way."""

from dataclasses import replace

import pytest

from calibration import health, store
from kernels_cl.runtime import discovery
from kernels_cl.runtime.probe import Probe
from tests.helpers import clplan, invoke


def said():
    result = invoke("doctor")
    return result.exit_code, " ".join(result.stdout.split())


@pytest.fixture
def probed(calibrated, monkeypatch):
    """With the result of the real probe, which takes a second."""
    tried = discovery.attempts()
    monkeypatch.setattr(health, "attempts", lambda fresh: tried)


def test_a_sound_machine(calibrated):
    done = clplan("doctor")
    assert "cpu:0: " in done.stdout
    assert "problem  cpu:0" not in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 100


def test_a_path_isnt_split_at_its_hyphens(monkeypatch):
    path = "/home" + "/my-data" * 9
    finding = health.Finding("note", "store", f"Nothing can be kept in {path} for now.")
    monkeypatch.setattr(health, "findings", lambda: [finding])
    assert path in said()[1]


def test_no_runtime_and_an_entry_whose_driver_is_gone(monkeypatch, tmp_path):
    (tmp_path / "gone.icd").write_text("libgone.so.1\n")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setattr(discovery, "_listed", list)
    status, text = said()
    assert status == 1
    assert "No OpenCL runtime (ICD) was found" in text
    assert " ".join(discovery.remedy().split()) in text
    assert "libgone.so.1" in text


def test_no_linker(calibrated, tmp_path, monkeypatch, cpu):
    if "Portable" not in cpu.driver:
        pytest.skip("only PoCL needs a linker")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(discovery, "probe", lambda *_: Probe("a test kernel aborted the process"))
    status, text = said()
    assert status == 1
    assert "needs a linker" in text
    assert "apt-get install binutils" in text


def test_a_cpu_that_the_runtime_doesnt_know(monkeypatch):
    failure = Probe("a test kernel failed: error: unknown target CPU 'generic'")
    monkeypatch.setattr(discovery, "probe", lambda *_: failure)
    status, text = said()
    assert status == 1
    assert "older than this CPU" in text
    assert " ".join(discovery.remedy().split()) in text


def test_a_store_that_cant_be_written(probed, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path / "file" / "store"))
    status, text = said()
    assert status == 1
    assert "is read-only" in text
    assert "export CLPLAN_HOME=" in text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda p: None, "There is none"),
        (lambda p: replace(p, device=replace(p.device, driver="old 1.0")), "it is for old 1.0"),
        (lambda p: replace(p, figures=replace(p.figures, measured_with="")), "another clplan"),
        (
            lambda p: replace(p, kernels={n: k for n, k in p.kernels.items() if "dots" not in n}),
            "incomplete for matmul float32",
        ),
    ],
)
def test_a_missing_or_stale_profile(calibrated, probed, new_store, change, words):
    if profile := change(calibrated.profile):
        store.save_profile(profile)
    status, text = said()
    assert status == 1
    assert words in text
    assert "clplan calibrate --device cpu:0" in text
