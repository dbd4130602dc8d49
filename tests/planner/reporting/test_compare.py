"""`compare`: matching rows, verdicts beyond the noise, files as people keep them, and CI."""

import io
import json

import pandas as pd
import pytest

import planner as pl
from planner.reporting.text import as_csv
from tests.helpers import ROOT, invoke

OLD = ROOT / "tests" / "stored" / "1"


def run(*rows):
    """Each row is a name, a key, seconds and a spread."""
    frame = pd.DataFrame(rows, columns=["name", "key", "measured_s", "spread"])
    return frame.assign(op="matmul", kernel="tiled")


def outcome(tmp_path, before, after, *options):
    for name, frame in (("a.json", before), ("b.json", after)):
        frame.to_json(tmp_path / name, orient="records")
    return invoke("compare", tmp_path / "a.json", tmp_path / "b.json", *options)


def test_rows_are_matched_by_name_and_problem_and_judged_beyond_their_noise():
    before = run(
        *[("a", "m1", 1.0, 0.01), ("a", "m1", 2.0, 0.01), ("b", "m1", 1.0, 0.4)],
        *[("c", "m2", 1.0, 0.0), ("", "1×3 NHWC float32", 1.0, 0.0)],
    )
    after = run(
        *[("", "1×3 tf32", 1.01, 0.0), ("b", "m1", 1.3, 0.01), ("a", "m1", 1.3, 0.01)],
        *[("a", "m1", 1.0, 0.01), ("c", "m3", 1.0, 0.0)],
    )
    table = pl.compare(before, after)
    assert table["verdict"].fillna("").tolist() == ["same", "same", "slower", "faster", "", ""]
    assert table["change"][:4].tolist() == pytest.approx([0.01, 0.3, 0.3, -0.5])
    alone = table[4:][["key", "before_s", "after_s"]].fillna({"before_s": 0, "after_s": 0})
    assert alone.values.tolist() == [["m3", 0, 1], ["m2", 1, 0]]


@pytest.mark.parametrize(
    ("seconds", "spread", "status"), [(1.6, 0.05, 1), (1.08, 0.0, 0), (1.3, 0.5, 0), (0.5, 0.0, 0)]
)
def test_the_command_fails_only_past_the_limit_and_the_noise(tmp_path, seconds, spread, status):
    before = run(("a", "m1", 1.0, 0.01), ("gone", "m1", 1.0, 0.0))
    after = run(("a", "m1", seconds, spread), ("new", "m1", 9.0, 0.0))
    done = outcome(tmp_path, before, after, "--fail-over", 10)
    assert (done.exit_code, "over 10% slower" in done.stderr) == (status, bool(status))
    assert "1 only after, 1 only before" in done.stdout
    assert outcome(tmp_path, before, after).exit_code == 0


def test_a_gate_with_nothing_to_compare_doesnt_pass(tmp_path):
    with pytest.raises(pl.PlannerError, match="No row has a partner"):
        outcome(tmp_path, run(("a", "m1", 1, 0)), run(("a", "m2", 1, 0)), "--fail-over", 10)


@pytest.mark.parametrize(
    "saved",
    [
        lambda x: as_csv(x).encode(),
        lambda x: as_csv(x).replace("\n", "\r\n").encode("utf-16"),
        lambda x: (x.to_csv(sep=";", decimal=",", index=False) + ";;;;;\n").encode("cp1252"),
        lambda x: x.to_csv(sep="\t").encode("utf-8-sig"),
        lambda x: x.to_json(orient="records", force_ascii=False, indent=2).encode("utf-16"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    names = ["=SUM(1)", "NA", "007", "", 'a,"b";c']
    steps = run(*[(name, "2×3 add,exp", 1.5e-5 * (n + 1), 0.02) for n, name in enumerate(names)])
    (tmp_path / "run").write_bytes(saved(steps))
    pd.testing.assert_frame_equal(pl.compare(tmp_path / "run", steps), pl.compare(steps, steps))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no column op"),
        ("op,key,predicted_s\nmatmul,m1,1\n", "has no column measured_s"),
        ("op,key,measured_s\nmatmul,m1,3 ms\n", "'3 ms' as measured_s in its row 1"),
        ('[{"op": "matmul", "key": "m1", "measured_s": 0}]', "must be seconds, above 0"),
        ('[{"op": "matmul", "key"', "isn't the JSON or the CSV of a report"),
        ('{"format": "clplan export"}', "isn't the JSON or the CSV of a report"),
    ],
)
def test_another_file_is_refused(tmp_path, content, message):
    (tmp_path / "run").write_text(content)
    with pytest.raises(pl.PlannerError, match=message):
        pl.compare(tmp_path / "run", tmp_path / "run")


@pytest.mark.parametrize("old", ["report.json", "report.csv"])
def test_a_report_of_the_first_release_is_compared_with_a_new_one(calibrated, tmp_path, old):
    new = pl.report(OLD / "workload.csv", effort="estimate", device="cpu")
    assert set(new.steps["version"]) == {pl.__version__}
    assert set(new.steps["driver"]) == {calibrated.info().driver}
    assert (new.steps["spread"] >= 0).all()
    assert pd.to_datetime(new.steps["date"]).notna().all()
    assert pl.compare(OLD / old, new)["verdict"].notna().tolist() == [True] * 4
    new.steps.to_csv(tmp_path / "new.csv")
    done = invoke("compare", OLD / old, tmp_path / "new.csv")
    assert f"Before: not recorded\nAfter: {calibrated.info().name}" in done.stdout
    as_json = invoke("compare", OLD / old, OLD / old, "--format", "json").stdout
    assert {row["verdict"] for row in json.load(io.StringIO(as_json))} == {"same"}
