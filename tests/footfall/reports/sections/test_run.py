"""The report on a run."""

import csv
import shutil

import footfall
from footfall.reports.sections import run as run_sections
from tests.helpers.logs import FORMAT_1
from tests.helpers.reports import render_report


def test_report_shows_only_evaluations_of_current_weights(multi_behavior_dataset, tmp_path):
    run_directory = tmp_path / "run"
    report_file = tmp_path / "run.html"
    settings = {"model": "gru4rec", "width": 8, "window": 4, "batch": 512, "learning_rate": 0.02}
    footfall.train(multi_behavior_dataset, out=run_directory, epochs=2, **settings)
    assert "has not been evaluated" in render_report(run_directory, report_file)

    ndcg = footfall.evaluate(run_directory)["metrics"]["ndcg@10"]
    report = render_report(run_directory, report_file)
    assert f">{ndcg:.4f}<" in report
    assert "has not converged" in report
    assert "Training loss" in report

    footfall.train(multi_behavior_dataset, out=run_directory, epochs=6, **settings)
    assert "has not been evaluated" in render_report(run_directory, report_file)


def test_report_shows_published_values_only_for_unmasked_full_test_split(monkeypatch, tmp_path):
    monkeypatch.setattr(run_sections, "get_published_value", lambda *_: 0.5)
    run_directory = shutil.copytree(FORMAT_1 / "sasrec+bar", tmp_path / "run")

    def count_published_values(**options):
        footfall.evaluate(run_directory, dataset=FORMAT_1 / "dataset", **options)
        cells = csv.DictReader(render_report(run_directory, tmp_path / "run.csv").splitlines())
        return sum(cell["published"] == "0.5" for cell in cells)

    assert count_published_values(split="validation") == 0
    assert count_published_values(exclude="seen") == 0
    assert count_published_values(cases=3) == 0
    assert count_published_values() > 0
