"""The pages in a real browser, which takes Chromium and its driver."""

import json
import shutil

import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.helpers import invoke
from tests.planner.onnx.building import EXPORTS

pytestmark = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromedriver")

NAMES = [
    "<script>document.title = 'ran'</script>",
    '<img src=x onerror="document.title = `ran`"> & $x^$',
    "/encoder" + "/a_long_scope_with_no_break" * 12 + "/MatMul",
    "卷积 layer 10",
    "卷积 layer 9",
]
QUICK = ("--effort", "estimate")
CUT_OFF = """return [...document.querySelectorAll("html, .table, td, th, dd, li, pre")]
    .filter(x => x.scrollWidth > x.clientWidth + 1).map(x => x.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "disable-dev-shm-usage", "window-size=1280,900"):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as driver:
        yield driver


@pytest.fixture
def opened(browser, calibrated, tmp_path):
    def opened(*command):
        (path := tmp_path / "page.html").write_text(invoke(*command, "--format", "html").stdout)
        browser.get(path.as_uri())
        assert browser.execute_script("return innerWidth") <= 1280
        assert browser.execute_script(CUT_OFF) == []
        assert browser.execute_script("return performance.getEntriesByType('resource')") == []
        assert browser.execute_script("return [...document.images].every(x => x.naturalWidth)")
        assert browser.get_log("browser") == []
        return browser

    return opened


@pytest.fixture
def workload(tmp_path):
    sizes = {"name": NAMES, "m": [700, 3, 200, 40, 5], "n": 330, "k": 470}
    pd.DataFrame(sizes).to_csv(tmp_path / "w.csv", index=False)
    return tmp_path / "w.csv"


def texts(within, selector):
    return [each.text for each in within.find_elements(By.CSS_SELECTOR, selector)]


def test_a_models_report_explains_before_it_grades(opened):
    model = EXPORTS / "vit_script.onnx", "--shape", "batch=2", *QUICK
    page = opened("report", *model, "--exhaustive")
    assert texts(page, "dt") == ["Inputs", "Time", "Throughput", "Memory", "Device"]
    assert texts(page, "h3")[:3] == ["By operation", "By layer", "Slowest steps"]
    sections = texts(page, "h2")
    assert sections[:2] == ["Where the time goes", "Advice"]
    assert sections.pop(3) == "Predicted against measured"
    page = opened("explain", *model, "--why", "--device", "h200")
    assert texts(page, "h2") == [*sections, "Why"]
    assert "measured" not in texts(page, "dd")[1]


@pytest.mark.parametrize("command", ["report", "explain"])
def test_names_stay_text_and_tables_sort(opened, workload, command):
    page = opened(command, workload, *QUICK)
    table = page.find_elements(By.TAG_NAME, "table")[-1]
    assert (page.title, texts(table, "td:first-child")) == ("w.csv", NAMES)

    def sorted_by(heading):
        table.find_element(By.XPATH, f".//button[text()='{heading}']").click()
        return texts(table, "td:first-child")

    # In microseconds and milliseconds, the texts would sort otherwise.
    rows = json.loads(invoke("explain", workload, *QUICK, "--format", "json").stdout)
    quickest = [row["name"] for row in sorted(rows, key=lambda row: row["predicted_s"])]
    assert sorted_by("predicted") == quickest[::-1]
    assert sorted_by("predicted") == quickest
    assert sorted_by("name")[-2:] == [NAMES[4], NAMES[3]]


def test_a_sweep_and_a_comparison_are_pages_too(opened, workload, tmp_path):
    over = "--over", "batch=1,64,4096", "--device", "cpu", "--device", "h200"
    assert len(texts(opened("sweep", EXPORTS / "vit_script.onnx", *over), "figcaption")) == 3
    invoke("report", workload, *QUICK, "--output", run := tmp_path / "run.json")
    assert texts(opened("compare", run, run), "td:first-child") == NAMES
