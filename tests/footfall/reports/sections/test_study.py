"""The report on a sweep, in every format and in a browser."""

import base64
import csv
import re
import shutil
import statistics
from xml.etree import ElementTree

import pyarrow as pa
import pytest

import footfall
from cluster.sweeps.tune_executor import TuneExecutor
from tests.helpers.logs import create_multi_domain_log
from tests.helpers.reports import render_report

HTML_DOMAIN = "<script>alert(1)</script>"
FORMULA_DOMAIN = r"=a_b & 5% | $x$ \y"
DOMAIN_NAMES = {"sale": HTML_DOMAIN, "stock": FORMULA_DOMAIN}
SMALL_SETTINGS = {"width": 8, "window": 4, "batch": 512, "epochs": 2, "seeds": [0, 1]}
BROWSER_COMMANDS = ("chromium", "chromium-browser", "google-chrome")


def run_trials_in_process(executor, title, tasks):
    """Replace `TuneExecutor.run_trials`, which tests/cluster covers."""
    for task in tasks:
        task.trial.evaluate_test_split(task.trial.train({}), {})


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("sweep")


@pytest.fixture(scope="module", autouse=True)
def main_study(prepare_dataset, sweep_directory):
    """Run two studies on domains whose names need escaping, and return the result of `ds-hrnn-main`."""
    events = [
        row | {"domain": DOMAIN_NAMES[row["domain"]]} for row in create_multi_domain_log(60).to_pylist()
    ]
    dataset = prepare_dataset(pa.Table.from_pylist(events), recipe="ds-hrnn")
    coefficients = {"supplementary": [0, 0.1], "regularizer": [0, 0.1]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TuneExecutor, "run_trials", run_trials_in_process)
        footfall.sweep(
            "ds-hrnn-coefficients", dataset, out=sweep_directory, vary=coefficients, **SMALL_SETTINGS
        )
        return footfall.sweep(
            "ds-hrnn-main", dataset, out=sweep_directory, models="covi,rnn-ms,recent", **SMALL_SETTINGS
        )


@pytest.fixture
def browser_page():
    from playwright.sync_api import sync_playwright

    executable_path = next(filter(None, map(shutil.which, BROWSER_COMMANDS)), None)
    if executable_path is None:
        pytest.skip("Chromium is not on the PATH")
    arguments = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=arguments).new_page()


def test_html_is_self_contained_and_escapes_domain_names(browser_page, sweep_directory, tmp_path):
    report_file = tmp_path / "report.html"
    encoded_charts = re.findall(r"svg\+xml;base64,([^\"]+)", render_report(sweep_directory, report_file))
    unexpected_events = []
    requested_urls = []
    for event_name in ("pageerror", "console", "dialog"):
        browser_page.on(event_name, lambda event: unexpected_events.append(event))
    browser_page.on("request", lambda request: requested_urls.append(request.url))
    browser_page.goto(report_file.as_uri())

    headers = browser_page.locator("thead th").all_inner_texts()
    assert {f"{name} recall@10" for name in DOMAIN_NAMES.values()} <= set(headers)
    assert browser_page.locator("script").count() == 0
    loaded_image_count = browser_page.evaluate(
        "[...document.images].filter(image => image.naturalWidth).length"
    )
    assert loaded_image_count == len(encoded_charts) > 5
    for width in (1400, 360):
        browser_page.set_viewport_size({"width": width, "height": 800})
        assert browser_page.evaluate("document.documentElement.scrollWidth") <= width
    assert unexpected_events == []
    assert [url for url in requested_urls if not url.startswith("data:")] == [report_file.as_uri()]

    charts = [ElementTree.fromstring(base64.b64decode(chart)) for chart in encoded_charts]
    assert set(DOMAIN_NAMES.values()) <= {text for chart in charts for text in chart.itertext()}


def test_latex_escapes_domain_names(sweep_directory, tmp_path):
    latex = render_report(sweep_directory, tmp_path / "tables.tex")
    assert r"=a\_b \& 5\% \textbar{} \$x\$ \textbackslash{}y recall@10" in latex
    assert r"\textless{}script\textgreater{}alert(1)" in latex
    assert latex.isascii()


def test_markdown_escapes_domain_names(sweep_directory, tmp_path):
    markdown = render_report(sweep_directory, tmp_path / "tables.md")
    assert r"=a\_b \& 5% \| \$x\$ \\y recall@10" in markdown
    assert "<script>" not in markdown


def test_csv_escapes_domain_names(sweep_directory, tmp_path):
    rows = csv.reader(render_report(sweep_directory, tmp_path / "tables.csv").splitlines())
    values = [value for row in rows for value in row]
    assert f"'{FORMULA_DOMAIN} recall@10" in values
    assert not any(value.startswith("=") for value in values)


def test_results_highlight_top_two_and_omit_p_values_if_capped(main_study, sweep_directory, tmp_path):
    expected_means = {}
    experiments = main_study["datasets"][0]["rows"]
    for label, experiment in zip(("covi †", "rnn-ms †", "recent"), experiments, strict=True):
        results = [
            footfall.evaluate(sweep_directory / "trials" / trial["run"]) for trial in experiment["seeds"]
        ]
        assert len(results) == 2
        expected_means[label] = statistics.mean(
            result["slices"][f"domain:{HTML_DOMAIN}"]["mrr"] for result in results
        )
    cells = {
        cell["row"]: cell
        for cell in csv.DictReader(render_report(sweep_directory, tmp_path / "tables.csv").splitlines())
        if cell["table"] == "Results" and cell["column"] == f"{HTML_DOMAIN} mrr"
    }
    assert {label: float(cell["value"]) for label, cell in cells.items()} == pytest.approx(expected_means)
    ascending_labels = sorted(expected_means, key=expected_means.get)
    assert [cells[label]["mark"] for label in ascending_labels] == ["", "second", "best"]
    assert {cell["p"] for cell in cells.values()} == {""}
