"""`clplan cache import`, `export` and `clear` lose nothing that they weren't asked to."""

import contextlib
import functools
import json
import math
import operator
import shutil
import sqlite3
from dataclasses import replace

import pytest

import planner as pl
from calibration import microbenchmarks, store, verdicts
from calibration.decisions import DecisionCache
from kernels_cl import Kernel
from kernels_cl.home import device_folder
from kernels_cl.host import host_device
from kernels_cl.runtime import binaries
from tests.helpers import MADE_UP_GPU as GPU
from tests.helpers import ROOT, invoke

STORED = ROOT / "tests" / "stored" / "1"
KERNEL = Kernel("dots", ROOT / "examples" / "stencil.cl", "float32")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """It has the model `k`, its 12 samples, a decision and a timing."""
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path / "store"))
    monkeypatch.setattr("planner.cli.cache._devices", lambda _: [GPU])
    shutil.copytree(STORED / "devices", tmp_path / "store" / "devices")
    return device_folder(GPU)


@pytest.fixture
def entry():
    return json.loads((STORED / "export.json").read_text())["content"][GPU.fingerprint]


@pytest.fixture
def take(tmp_path):
    def take(entry):
        document = {"format": "clplan export", "version": 1, "content": {GPU.fingerprint: entry}}
        (tmp_path / "in.json").write_text(json.dumps(document))
        invoke("cache", "import", tmp_path / "in.json")

    return take


def contents(folder):
    return {each: each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def everything():
    cache = DecisionCache(GPU)
    return store.load_profile(GPU), store.load_samples(GPU), cache.decisions(), cache.timings()


def test_the_export_of_a_stopped_calibration_takes_nothing_away(entry, take):
    before = everything()
    entry["profile"] |= {"kernels": {}, "sgemm": None, "busy": "very"}
    entry["profile"]["figures"]["dispatch_ns"] = 1.0
    entry["samples"]["k"] = entry["samples"]["k"][:3]
    entry["samples"]["k"][0][2] = [9.0]
    take(entry | {"decisions": [], "timings": []})
    assert everything() == before


@pytest.mark.parametrize(("keys", "theirs"), [("abc", True), ("k", True), ("", False)])
def test_the_figures_are_those_of_most_models(entry, take, keys, theirs):
    before, samples, *_ = everything()
    model = entry["profile"]["kernels"]["k"] | {"fixed_s": 1.0}
    entry["profile"] |= {"kernels": dict.fromkeys(keys, model), "sgemm": None}
    entry["profile"]["figures"]["dispatch_ns"] = 1.0
    take(entry | {"samples": dict.fromkeys(keys, entry["samples"]["k"][:2])})
    after = store.load_profile(GPU)
    taken = dict.fromkeys(keys, replace(before.kernels["k"], fixed_s=1.0))
    assert (after.kernels, after.sgemm) == (before.kernels | taken, before.sgemm)
    assert (after.figures.dispatch_ns == 1.0) is theirs
    assert store.load_samples(GPU).keys() == {"k", *keys}
    assert store.load_samples(GPU)["k"] == samples["k"]


def test_stale_figures_dont_replace_current_ones(entry, take):
    profile = store.load_profile(GPU)
    figures = replace(profile.figures, measured_with=microbenchmarks.version(GPU))
    store.save_profile(replace(profile, figures=figures))
    take(entry)
    assert store.load_profile(GPU).figures == figures


def test_the_hosts_profile_is_imported_too(tmp_path, monkeypatch):
    profile = replace(store.load_profile(GPU), device=host_device())
    store.save_profile(profile)
    monkeypatch.setattr("planner.cli.cache._devices", lambda _: [host_device()])
    for command in (["export", tmp_path / "x"], ["clear"], ["import", tmp_path / "x"]):
        invoke("cache", *command)
    assert store.load_profile(host_device()) == profile


def test_imported_timings_push_out_none(entry, take):
    (ours,) = DecisionCache(GPU).timings()
    ((problem, launches, _),) = entry["timings"]
    take(entry | {"timings": [(problem, launches, n) for n in range(20_000)]})
    timings = DecisionCache(GPU).timings()
    assert (len(timings), timings[0], timings[-1].wall_s) == (20_000, ours, 19_999)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("profile",), {}),
        (("profile", "figures", "dispatch_ns"), "fast"),
        (("profile", "figures", "threads"), 0),
        (("profile", "figures", "peak_gflops"), {}),
        (("profile", "figures", "bandwidth", 1), [1.0]),
        (("profile", "kernels", "k", "fixed_s"), math.nan),
        (("profile", "kernels", "k", "spreads"), [0.1]),
        (("samples", "k", 0), [0]),
        (("samples", "k", 0, 0), math.inf),
        (("samples", "k", 0, 2), []),
        (("decisions", 0, 2), "\ud800"),
        (("timings", 0, 1), []),
        (("timings", 0, 2), math.nan),
    ],
    ids=ascii,
)
def test_a_half_valid_export_changes_nothing(folder, entry, take, place, value):
    before = contents(folder)
    functools.reduce(operator.getitem, place[:-1], entry)[place[-1]] = value
    with pytest.raises(pl.PlannerError, match="isn't a whole clplan export"):
        take(entry)
    assert contents(folder) == before


def test_a_locked_cache_isnt_taken_for_an_empty_one(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("calibration.decisions._WAIT_S", 0)
    with contextlib.closing(sqlite3.connect(folder / "tuning.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        for command in (["show"], ["export", tmp_path / "x"], ["import", STORED / "export.json"]):
            with pytest.raises(pl.PlannerError, match="holds the lock"):
                invoke("cache", *command)
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize("name", ["profile.json", "tuning.sqlite", "checks.json"])
def test_an_export_doesnt_go_over_the_stores_own_files(folder, tmp_path, monkeypatch, name):
    before = contents(folder)
    monkeypatch.setenv("HOME", str(folder))
    (tmp_path / "link").symlink_to(folder / name)
    for path in (folder / name, tmp_path / "link", f"~/{name}"):
        with pytest.raises(pl.PlannerError, match="store's own files"):
            invoke("cache", "export", path)
    assert contents(folder) == before
    assert "Exported" in invoke("cache", "export", folder / "mine.json").stdout


def test_an_export_to_standard_output_is_only_the_export(capfd, tmp_path):
    (tmp_path / "out").symlink_to("/dev/stdout")
    assert not invoke("cache", "export", tmp_path / "out").stdout
    assert json.loads(capfd.readouterr().out)["format"] == "clplan export"


def test_clearing_deletes_only_clplans_files(folder):
    theirs = ["tuning.sqlite.bak", "profile.json.old", "notes/a.txt", "binaries/mine.bin"]
    ours = ["checks.json", "tuning.2.damaged", "binaries/k.float32.0123456789ab.bin"]
    for name in (*theirs, *ours, "tuning.sqlite-journal"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    invoke("cache", "clear", "--decisions")
    kept = [*theirs, *ours, "profile.json", "samples.json"]
    assert contents(folder).keys() == {folder / name for name in kept}
    invoke("cache", "clear")
    assert contents(folder).keys() == {folder / name for name in theirs}


def test_clearing_goes_through_no_link(folder, tmp_path):
    elsewhere = shutil.copytree(folder, tmp_path / "elsewhere")
    (elsewhere / "k.float32.0123456789ab.bin").touch()
    before = contents(elsewhere)
    (folder / "binaries").symlink_to(elsewhere)
    (folder / "checks.json").unlink()
    (folder / "checks.json").symlink_to(elsewhere / "profile.json")
    invoke("cache", "clear")
    assert list(folder.iterdir()) == [folder / "binaries"]

    shutil.rmtree(folder)
    folder.symlink_to(elsewhere)
    for options in ([], ["--decisions"]):
        with pytest.raises(pl.PlannerError, match="is a link"):
            invoke("cache", "clear", *options)
    assert contents(elsewhere) == before


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """An export with a binary and a failed check. The store is then a new, empty one."""
    binaries.save(GPU, KERNEL, b"machine code")
    invoke("cache", "export", tmp_path / "plain.json")
    assert (
        "with 1 compiled" in invoke("cache", "export", tmp_path / "all.json", "--binaries").stdout
    )
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path / "worker"))
    return tmp_path / "all.json"


def test_binaries_travel_only_if_both_sides_ask(shipped):
    with pytest.raises(pl.PlannerError, match="has no binaries"):
        invoke("cache", "import", shipped.with_name("plain.json"), "--binaries")
    assert store.load_profile(GPU) is None
    assert "are code, and were left" in invoke("cache", "import", shipped).stdout
    assert binaries.load(GPU, KERNEL) is None
    invoke("cache", "import", shipped, "--binaries")
    assert binaries.load(GPU, KERNEL) == b"machine code"


def test_a_failed_check_travels_too(shipped):
    invoke("cache", "import", shipped)
    assert [each.reason for each in verdicts.verdicts_of(GPU).failed] == ["wrong by 0.5"]


@pytest.mark.parametrize(("old", "new"), [('"dots.', '"../../dots.'), ('": "Y2xw', '": "Z2xw')])
def test_a_binary_that_is_damaged_or_has_a_path_changes_nothing(shipped, tmp_path, old, new):
    assert old in shipped.read_text()
    shipped.write_text(shipped.read_text().replace(old, new))
    with pytest.raises(pl.PlannerError, match=r"its binary .* is damaged"):
        invoke("cache", "import", shipped, "--binaries")
    assert not contents(tmp_path / "worker")
