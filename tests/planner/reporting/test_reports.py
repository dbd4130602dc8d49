"""Summaries, drift, and the forms that reports take."""

import base64
import io
import itertools
import json
import re
from xml.etree import ElementTree

import pandas as pd
import pytest

import planner as pl
from planner.choosing.places import places_of
from planner.choosing.race import Race
from planner.reporting import drift, measurements, page, summaries
from planner.reporting.frames import PROFILE_COLUMNS, REPORT_COLUMNS
from tests.helpers import clplan, invoke
from tests.planner.onnx.building import EXPORTS

pytestmark = pytest.mark.usefixtures("calibrated")

NAMES = ["=HYPERLINK(1)", "<script>alert(1)</script> & $x^$", "", "\x1b[31mlong " * 30]


def steps_of(ratios, **columns):
    """Each was predicted at 1 s, between 0.8 and 1.25."""
    frame = pd.DataFrame({"measured_s": ratios, "error": [1 / each - 1 for each in ratios]})
    usual = {"op": "matmul", "strategy": "tiled", "device": "gpu:0", "decided_by": "model"}
    usual |= {"source": "calibrated", "predicted_s": 1.0, "low_s": 0.8, "high_s": 1.25}
    return frame.assign(**usual | columns)


def test_the_summary_by_operation_and_strategy():
    steps = steps_of(
        [1.0, 0.5, 1.25, 4.0],
        op=["matmul"] * 3 + ["reduce"],
        strategy=["tiled", "tiled", "skinny", "group"],
        decided_by=["model", "cache", "measured", "pinned"],
        loss=[0.0, 0.2, 0.1, 0.0],
    )
    summary = summaries.summary(steps).set_index(["op", "strategy"])
    assert summary["steps"].to_dict() == {
        ("matmul", "skinny"): 1,
        ("matmul", "tiled"): 2,
        ("matmul", "all"): 3,
        ("reduce", "group"): 1,
        ("all", "all"): 4,
    }
    assert summary.loc["matmul", "tiled"].tolist() == pytest.approx(
        [2, 0.5, 0.9, 0.5, 0.5, 0, 0.5, 0.1, 0.2]
    )
    assert summaries.misses(steps)["measured_s"].tolist() == [4.0, 0.5, 1.25, 1.0]


@pytest.mark.parametrize(
    ("ratios", "source", "drifted"),
    [
        ([1.5, 1.6, 1.4, 1.0], "calibrated", True),
        ([0.5, 0.6, 0.7], "calibrated", True),
        ([0.5, 2, 0.5, 2, 1], "calibrated", False),
        ([2, 2], "calibrated", False),
        ([2, 2, 2], "uncalibrated", False),
    ],
)
def test_drift_is_many_misses_on_one_side(ratios, source, drifted):
    rows = [drift.Launches(*places_of("host"), ())] * len(ratios)
    said = drift.drift_of_steps(steps_of(ratios, source=source), rows)
    assert ("clplan calibrate" in (said or "")) == drifted


@pytest.fixture
def workload(tmp_path):
    path = tmp_path / "named.csv"
    pd.DataFrame({"name": NAMES, "m": [20, 30, 40, 50], "n": 33, "k": 47}).to_csv(path, index=False)
    return path


def test_the_command_says_when_the_machine_has_drifted(workload, monkeypatch):
    monkeypatch.setattr("planner.workloads.plans.time_steps", lambda runner, arrays: [[1.0]])
    assert "clplan calibrate --force" in " ".join(invoke("report", workload).stdout.split())
    assert "has drifted" in invoke("report", workload, "--format", "csv").stderr


def test_an_exhaustive_report_says_what_each_pick_lost(workload, monkeypatch):
    def raced(bench, problem, options):
        return Race({each.name: [2.0 if each is options[-1] else 3.0] for each in options})

    monkeypatch.setattr(measurements, "race_options", raced)
    report = pl.report(workload, exhaustive=True, device="cpu", effort="estimate")
    assert set(report.steps) == {*PROFILE_COLUMNS, "best_kernel", "loss", "name", *REPORT_COLUMNS}
    assert report.steps["loss"].tolist() == [0.5] * 4
    assert (report.steps["best_kernel"] != report.steps["kernel"]).all()
    assert tuple(report.summary) == summaries.SUMMARY_COLUMNS + summaries.LOSS_COLUMNS
    assert report.steps["best_kernel"][0][:8] in str(report).partition("Worst misses")[0]
    assert any(re.match(r"Pinning .* to \w+ would save", line) for line in report.advice)


def test_a_loss_inside_the_noise_is_none(workload, monkeypatch):
    def raced(bench, problem, options):
        rival_s = next(timings) if len(options) == 2 else 2.0
        return Race({each.name: [rival_s if each is options[-1] else 3.0] for each in options})

    timings = itertools.cycle([2.7, 3.1, 2.9])
    monkeypatch.setattr(measurements, "race_options", raced)
    report = pl.report(workload, exhaustive=True, device="cpu", effort="estimate")
    assert report.steps["loss"].tolist() == [0] * 4
    assert (report.steps["best_kernel"] == report.steps["kernel"]).all()
    assert "faster kernel" not in str(report)


def test_names_stay_text(workload, tmp_path):
    names = [each.strip() for each in NAMES]
    rows = json.loads(invoke("explain", workload, "--format", "json").stdout)
    assert [row["name"] for row in rows] == names
    text = invoke("report", workload, "--format", "csv").stdout
    assert pd.read_csv(io.StringIO(text))["name"][0] == f"'{NAMES[0]}"
    invoke("report", workload, "--output", tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; &amp; $x^$" in text
    assert text.count("<script") == 1


def test_the_page_of_a_model_holds_its_five_pictures_and_loads_nothing(tmp_path):
    report = pl.report(EXPORTS / "unet_script.onnx", shapes={"batch": 1}, effort="estimate")
    report.save_html(tmp_path / "page.html")
    text = (tmp_path / "page.html").read_text()
    sources = re.findall(r'(?:src|href)="([^"]*)"', text)
    assert len(sources) == 5
    for source in sources:
        drawn = ElementTree.fromstring(
            base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"))
        )
        assert len(list(drawn.iter())) > 50
    assert "/spread/ConvTranspose" in text


def test_without_matplotlib_a_page_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr(page.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(pl.PlannerError, match=r"clplan\[plot\]"):
        invoke("report", "no such file.csv", "--output", tmp_path / "page.html")


def test_tables_fit_100_columns(workload, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    model = (EXPORTS / "vit_script.onnx", "--shape", "batch=1", "--effort", "estimate")
    for arguments in (
        ("report", workload, "--exhaustive"),
        ("explain", workload),
        ("report", *model),
        ("explain", *model),
        ("devices",),
        ("cache", "show"),
    ):
        text = invoke(*arguments).stdout
        assert 20 < max(map(len, text.splitlines())) <= 100, text
        assert "\x1b" not in text


def test_a_terminal_without_unicode_gets_its_table(workload, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "koi8_r")
    done = clplan("explain", workload)
    assert (done.returncode, done.stdout.count(" ?s")) == (0, 4), done.stderr


def test_a_plan_is_a_table_in_a_notebook_and_reports_on_itself(plan, normal):
    x = normal(8, 8)
    planned = plan(lambda x: (x @ x).sum(0), x)
    assert planned._repr_html_().count("<tr") == 3
    assert "A whole call" in str(planned.report(x))
    assert planned.report(x).summary["op"].tolist() == ["matmul", "reduce", "all"]
    assert plan(lambda x: x[:0], x).report(x).summary.empty
