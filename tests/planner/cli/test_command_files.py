"""The files that commands read and write."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import planner as pl
from tests.helpers import invoke
from tests.planner.onnx.building import model_of

pytestmark = pytest.mark.usefixtures("calibrated")

X, IDS = np.float32([0.1, 2]), np.int64([1, 300])
QUICK = ("--device", "cpu", "--effort", "estimate")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """It is the current folder, and the home folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    text = """(float[2] x, int64[2] ids, float[2] w) => (float[2] y, int64[2] z)
        { y = Mul(x, w) z = Neg(ids) }"""
    model = model_of(text, w=np.float32([1, 1]))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    Path("w.csv").write_text("m,n,k\n2,3,4\n")
    np.savez("in.npz", x=X, ids=IDS)
    np.save("ids.npy", IDS)
    return tmp_path


def run(*inputs, model="m.onnx"):
    invoke("run", model, *(f"--input={each}" for each in inputs), "--output", "out.npz", *QUICK)
    with np.load("out.npz") as results:
        return {name: results[name].tolist() for name in results}


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("report w.csv", "w.csv"),
        ("explain ~/w.csv", "w.csv"),
        ("explain m.onnx", "m.onnx"),
        ("explain m.onnx", "w.bin"),
        ("report m.onnx", "w.bin"),
        ("report m.onnx --input ids=ids.npy", "ids.npy"),
        ("run m.onnx --input in.npz", "in.npz"),
    ],
)
def test_no_command_writes_over_its_input(command, victim, link):
    before = Path(victim).read_bytes()
    if link:
        link(victim, "other.npz")
    with pytest.raises(pl.PlannerError, match=f"would write over the input .*{victim}"):
        invoke(*command.split(), "--output", "other.npz" if link else f"~/{victim}")
    assert Path(victim).read_bytes() == before


@pytest.mark.parametrize(
    ("function", "file", "log"),
    [
        (pl.report, "w.csv", "~/w.csv"),
        (pl.report, "~/m.onnx", "w.bin"),
        (pl.from_onnx, "~/m.onnx", "m.onnx"),
        (pl.from_onnx, "m.onnx", Path("w.bin")),
    ],
)
def test_nor_does_a_log(function, file, log):
    with pytest.raises(pl.PlannerError, match=r"log=.* would write over the input"):
        function(file, log=log)


def test_outputs_and_logs_may_be_in_the_home_folder():
    invoke("explain", "w.csv", "--output", "~/out.csv", *QUICK)
    pl.from_onnx("m.onnx", effort="estimate", log="~/log.jsonl")
    assert "matmul" in Path("out.csv").read_text()
    assert Path("log.jsonl").exists()


def test_an_output_that_cant_be_written_is_found_before_the_work(monkeypatch):
    os.symlink("nowhere/out.csv", "dangling.csv")
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    for output, words in (("dangling.csv", "folder that exists"), ("new.csv", "no permission")):
        with pytest.raises(pl.PlannerError, match=words):
            invoke("report", "missing.csv", "--output", output)


def test_every_output_is_a_member_without_a_path():
    members = {"../o": "o_2", "o": "o", "/o": "o_3", "o.npy": "o.npy_2", "..": "output"}
    members |= {"C:\\a\\b": "C_a_b", "a\0b": "a_b", "y:0": "y:0", "allow_pickle": "allow_pickle"}
    model = model_of("(int64[2] x) => (int64[2] y) { y = Neg(x) }")
    del model.graph.output[:]
    for number, name in enumerate(members):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(number), name))
        model.graph.output.add(name=name)
    onnx.save(model, "names.onnx")
    expected = {member: number for number, member in enumerate(members.values())}
    assert run("ids.npy", model="names.onnx") == expected


def test_inputs_as_people_save_them():
    Path("lr=0.1").mkdir()
    np.save("lr=0.1/x.npy", np.float64([0.1, 2]))
    np.save("big.npy", X.astype(">f4"))
    np.save("short.npy", IDS.astype(np.int32))
    np.savez_compressed("one.npz", IDS.astype(float))
    np.savez("lr=0.1/all.npz", x=X, ids=IDS, w=[1, 1], labels=[7])
    for inputs in (
        ["in.npz"],
        ["lr=0.1/all.npz"],
        ["x=lr=0.1/x.npy", "ids=~/short.npy"],
        ["x=big.npy", "ids=one.npz"],
        ["x=in.npz", "ids=in.npz"],
    ):
        assert run(*inputs) == {"y": X.tolist(), "z": [-1, -300]}
    assert run("in.npz", "w=ids.npy")["y"] == [X[0], 600]
    assert "A whole call" in invoke("report", "m.onnx", "--input", "x=lr=0.1/x.npy", *QUICK).stdout
    onnx.save(model_of("(float[2] x) => (float[2] y) { y = Neg(x) }"), "one.onnx")
    assert run("lr=0.1/x.npy", model="one.onnx") == {"y": (-X).tolist()}


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": [1e39, 0]}, r"'x' is float64, and the model takes float32.*1e\+39"),
        ({"x": [1e-60, 0]}, "can't hold its value 1e-60"),
        ({"x": [2**24 + 1, 0]}, "can't hold its value 16777217"),
        ({"x": [1j, 0]}, "'x' is complex128"),
        ({"ids": [1.5, 0]}, "'ids' is float64.*1.5"),
        ({"ids": np.uint64([2**63, 0])}, "'ids' is uint64"),
        ({"W": X}, "holds x, ids, W, and the model takes x, ids"),
    ],
)
def test_inputs_that_dont_fit(arrays, words):
    np.savez("in.npz", **{"x": X, "ids": IDS} | arrays)
    with pytest.raises(pl.PlannerError, match=words):
        run("in.npz")


def test_archives_that_hold_no_arrays():
    with zipfile.ZipFile(other := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "text")
    for data in (b"", Path("in.npz").read_bytes()[:-30], other.getvalue()):
        Path("bad.npz").write_bytes(data)
        with pytest.raises(pl.PlannerError, match=r"isn't a whole \.npy or \.npz"):
            run("bad.npz")
