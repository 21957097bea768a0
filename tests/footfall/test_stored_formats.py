"""Datasets, runs and sweeps that a release stored still open, give the same results, and resume.

The files in `stored/format-1/expected` contain the results of that release. Never regenerate them.
"""

import json
import math
import shutil

import pyarrow as pa
import pytest

import footfall
from tests.helpers.logs import FORMAT_1, create_multi_domain_log, open_dataset, read_sequences_by_user
from tests.helpers.run_files import read_epochs, read_files, read_json
from trainers.models.registry import resolve_settings
from trainers.runs import create
from trainers.runs.checkpoints import CheckpointStore
from trainers.runs.records import EpochRecord
from trainers.seeding import RngStream, create_rng
from trainers.settings import OPERATIONAL_SETTINGS

EXPECTED_RUNS = read_json(FORMAT_1 / "expected/runs.json")
EXPECTED_DEFAULTS = read_json(FORMAT_1 / "expected/defaults.json")
EXPECTED_SEEDS = read_json(FORMAT_1 / "expected/seeds.json")
EXPECTED_STUDIES = read_json(FORMAT_1 / "expected/sweep.json")
HISTORY = pa.table(read_json(FORMAT_1 / "expected/history.json"))
# Warm starts from `footfall-replicated` stored this value under run format 1.
SOURCE_FINGERPRINT = "cc17942df0171df11228dddfca320d9790fbd5a4a40e29b6793ddda967b75cc2"
STREAMS_BY_STORED_LABEL = {
    "deal": RngStream.ROW_GROUP_ASSIGNMENT,
    "windows": RngStream.WINDOWS,
    "negatives": RngStream.NEGATIVES,
    "dropout": RngStream.DROPOUT,
    "layers": RngStream.PARAMETERS,
    "table input": f"{RngStream.TABLE} input",
    "table output": f"{RngStream.TABLE} output",
    "halves": RngStream.VALIDATION_SPLIT,
}


def copy_run(name, tmp_path):
    """Copy a stored run, and make its relative URIs absolute, as the release wrote them."""
    run_directory = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    record = read_json(run_directory / "run.json")
    record["dataset_uri"] = str(FORMAT_1 / record["dataset_uri"])
    if record["origin"]:
        record["origin"]["uri"] = str(copy_run(record["origin"]["uri"], tmp_path))
    (run_directory / "run.json").write_text(json.dumps(record))
    return run_directory


def resume_run(name, tmp_path, epochs):
    """Repeat the train command of a run that `copy_run` copied, with another limit on epochs."""
    command = EXPECTED_RUNS[name]
    return footfall.train(
        FORMAT_1 / command["dataset"],
        out=tmp_path / name,
        model=command["model"],
        from_run=command["from"] and tmp_path / command["from"],
        final=command["final"],
        **command["settings"] | {"epochs": epochs},
    )


def assert_metrics_match(actual, expected):
    """Allow another CPU to swap two nearly tied items, which can move one case across a cutoff."""
    for name, value in expected.items():
        tolerance = 0.03 if "@" in name else 5e-4
        assert actual[name] == pytest.approx(value, abs=tolerance), name


def list_seed_metrics(dataset_result):
    (table,) = dataset_result["tables"]
    return [value for row in table["cells"] for cell in row for value in cell["seeds"]]


def test_stored_dataset_contains_its_log():
    actual = [
        (user, *event)
        for user, sequence in read_sequences_by_user(FORMAT_1 / "dataset").items()
        for event in zip(sequence["item"], sequence["behavior"], sequence["time"], strict=True)
    ]
    expected = [
        (row["user"], row["item"], row["behavior"], row["time"] * 10**6)
        for row in create_multi_domain_log(40).to_pylist()
    ]
    assert sorted(actual) == sorted(expected)
    assert footfall.inspect(FORMAT_1 / "dataset")["domains"] == {"sale": 32, "stock": 64}


def test_stored_full_dataset_contains_its_events_and_times():
    sequences = read_sequences_by_user(FORMAT_1 / "full-dataset")
    assert len(sequences) == 48
    assert sum(len(sequence["item"]) for sequence in sequences.values()) == len(create_multi_domain_log(48))
    actual = [
        {"user": user, "item": item, "behavior": behavior, "time": time // 10**6}
        for user in ("u0", "u1", "u2")
        for item, behavior, time in zip(
            sequences[user]["item"][:6], sequences[user]["behavior"], sequences[user]["time"], strict=False
        )
    ]
    assert actual == HISTORY.to_pylist()


@pytest.mark.parametrize("model", ["sasrec+bar", "ds-hrnn"])
def test_stored_run_repeats_validation_metrics_and_resumes(model, tmp_path):
    run_directory = shutil.copytree(FORMAT_1 / model, tmp_path / "run")
    dataset_directory = FORMAT_1 / "dataset"
    (epoch,) = read_epochs(run_directory)
    result = footfall.evaluate(run_directory, split="validation", dataset=dataset_directory)
    assert result["metrics"]["mrr"] == pytest.approx(epoch["validation"]["mrr"], abs=1e-3)
    settings = read_json(run_directory / "run.json")["settings"] | {"epochs": 2}
    summary = footfall.train(dataset_directory, model=model, out=run_directory, **settings)
    assert summary["networks"]["main"]["epochs"] == 2


@pytest.mark.parametrize("name", [name for name, run in EXPECTED_RUNS.items() if "test" in run])
def test_stored_run_evaluates_to_same_metrics(name, tmp_path):
    actual = footfall.evaluate(copy_run(name, tmp_path), device="cpu")["metrics"]
    assert_metrics_match(actual, EXPECTED_RUNS[name]["test"])


@pytest.mark.parametrize("name", EXPECTED_RUNS)
def test_stored_run_recommends_same_items(name, tmp_path):
    expected = EXPECTED_RUNS[name]
    actual = footfall.recommend(copy_run(name, tmp_path), HISTORY, device="cpu", **expected["recommend"])
    assert actual["user"].to_pylist() == expected["users"]
    assert actual["item"].to_pylist() == expected["items"]
    assert actual["score"].to_pylist() == pytest.approx(expected["scores"], abs=1e-4)


@pytest.mark.parametrize("name", [name for name, run in EXPECTED_RUNS.items() if "resumed" in run])
def test_stored_run_resumes_to_same_loss(name, tmp_path):
    run_directory = copy_run(name, tmp_path)
    resume_run(name, tmp_path, epochs=2)
    epochs = read_epochs(run_directory)
    # Training again from step 0 would give the same losses, but other timings.
    first_seconds = [epoch["seconds"] for epoch in epochs if epoch["epoch"] == 1]
    assert first_seconds == [epoch["seconds"] for epoch in read_epochs(FORMAT_1 / name)]
    actual = {epoch["network"]: epoch for epoch in epochs if epoch["epoch"] == 2}
    expected = EXPECTED_RUNS[name]["resumed"]
    assert actual.keys() == expected.keys()
    for network, epoch in expected.items():
        assert actual[network]["targets"] == epoch["targets"]
        assert actual[network]["loss"] == pytest.approx(epoch["loss"], rel=1e-4)
        assert_metrics_match(actual[network]["validation"], epoch["validation"])


def test_stored_run_resumes_with_its_original_defaults(tmp_path, monkeypatch):
    """Defaults version 2 changed `criterion` and `patience`. The patch changes `weight_decay` in addition."""

    def resolve_with_changed_default(model, manifest, overrides, defaults_version):
        defaults = {"weight_decay": 0.5} if defaults_version > 1 else {}
        return resolve_settings(model, manifest, defaults | overrides, defaults_version)

    monkeypatch.setattr(create, "resolve_settings", resolve_with_changed_default)
    name = "footfall-replicated"
    new_settings = resume_run(name, tmp_path / "new", epochs=1)["settings"]
    run_directory = copy_run(name, tmp_path)
    resumed_settings = resume_run(name, tmp_path, epochs=2)["settings"]
    for setting, original_default in {"criterion": "targets", "patience": 5, "weight_decay": 0}.items():
        assert new_settings[setting] != original_default
        assert resumed_settings[setting] == original_default
    assert read_json(run_directory / "run.json")["defaults_version"] == 1
    actual = read_epochs(run_directory)[-1]
    expected = EXPECTED_RUNS[name]["resumed"]["main"]
    assert actual["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert actual["validation"].keys() == expected["validation"].keys()


def test_finished_stored_run_stays_at_format_1(tmp_path):
    run_directory = copy_run("footfall-replicated", tmp_path)
    expected = read_files(run_directory)
    resume_run("footfall-replicated", tmp_path, epochs=1)
    assert read_files(run_directory) == expected


def test_resumed_run_has_format_2_and_reads_both_checkpoint_versions(tmp_path, monkeypatch):
    name = "footfall-replicated"
    run_directory = copy_run(name, tmp_path)
    versions_at_write = []
    original_write = CheckpointStore.write

    def record_version(store, *arguments):
        versions_at_write.append(read_json(run_directory / "run.json")["format_version"])
        return original_write(store, *arguments)

    monkeypatch.setattr(CheckpointStore, "write", record_version)
    monkeypatch.setattr(EpochRecord, "score", 0)  # no epoch improves, so the stored checkpoint stays the best
    resume_run(name, tmp_path, epochs=2)
    summary = resume_run(name, tmp_path, epochs=3)
    assert versions_at_write == [2, 2]
    assert summary["networks"]["main"]["best_epoch"] == 1
    metadata_files = sorted(run_directory.glob("checkpoints/main/*/checkpoint.json"))
    assert [read_json(file).get("format_version") for file in metadata_files] == [None, 2]
    shutil.rmtree(run_directory / "scores")
    actual = footfall.evaluate(run_directory, device="cpu")["metrics"]
    assert_metrics_match(actual, EXPECTED_RUNS[name]["test"])


def test_stored_run_initializes_new_warm_start(tmp_path):
    source = copy_run("footfall-replicated", tmp_path)
    footfall.train(FORMAT_1 / "full-dataset", out=tmp_path / "warm", from_run=source, epochs=1, device="cpu")
    (actual,) = read_epochs(tmp_path / "warm")
    (expected,) = read_epochs(FORMAT_1 / "footfall-warm")
    assert actual["loss"] == pytest.approx(expected["loss"], rel=1e-4)
    assert read_json(tmp_path / "warm/run.json")["origin"]["fingerprint"] == SOURCE_FINGERPRINT


def test_stored_run_reports_its_stored_scores(tmp_path):
    footfall.report(copy_run("footfall-replicated", tmp_path), out=tmp_path / "report.md")
    hit_rate = EXPECTED_RUNS["footfall-replicated"]["test"]["hr@10"]
    assert f"{hit_rate:.4f}" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("study", EXPECTED_STUDIES)
def test_stored_sweep_reuses_every_trial(study, tmp_path, monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("a finished sweep must not start Ray"))
    expected = EXPECTED_STUDIES[study]
    sweep_directory = shutil.copytree(FORMAT_1 / "sweep", tmp_path / "sweep")
    arguments = (FORMAT_1 / f"{study}.yaml", FORMAT_1 / "full-dataset")
    trials = footfall.sweep(*arguments, out=sweep_directory, dry_run=True)["trials"]
    assert [(trial["run"], trial["done"]) for trial in trials] == [
        (trial["run"], True) for trial in expected["trials"]
    ]
    (actual,) = footfall.sweep(*arguments, out=sweep_directory)["datasets"]
    assert [row["chosen"] for row in actual["rows"]] == [row["chosen"] for row in expected["rows"]]
    assert list_seed_metrics(actual) == pytest.approx(list_seed_metrics(expected))


def test_stored_sweep_reports_its_results(tmp_path):
    footfall.report(FORMAT_1 / "sweep", out=tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text()
    for study in EXPECTED_STUDIES.values():
        for row in study["tables"][0]["cells"]:
            assert f"{row[0]['mean']:.4f}" in report


@pytest.mark.parametrize("defaults_version", [1, 2])
@pytest.mark.parametrize("model", EXPECTED_DEFAULTS)
def test_default_settings_match_release(model, defaults_version):
    """Trial names and resumed runs omit the defaults, so a changed default needs a new defaults version."""
    for case, differences in EXPECTED_DEFAULTS[model]["differences"].items():
        dataset_name, variant = case.split()
        manifest = open_dataset(FORMAT_1 / dataset_name).manifest
        large_domains = [domain.model_copy(update={"trained": 50_001}) for domain in manifest.domains]
        update = {"plain": {}, "ub": {"source": "ub"}, "large": {"domains": large_domains}}[variant]
        settings = resolve_settings(model, manifest.model_copy(update=update), {}, defaults_version)
        actual = settings.model_dump()
        expected = {"criterion": "targets"} | EXPECTED_DEFAULTS[model]["base"] | differences
        if defaults_version == 2 and manifest.recipe == "full" and model not in ("popular", "recent"):
            steps_per_epoch = math.ceil(sum(manifest.shards[0].targets) / expected["batch"])
            expected["criterion"] = "new-items"
            expected["patience"] = max(expected["patience"], min(math.ceil(250 / steps_per_epoch), 100))
        for name in expected.keys() - OPERATIONAL_SETTINGS:
            assert actual[name] == expected[name], (case, name)


@pytest.mark.parametrize("label", EXPECTED_SEEDS["draws"])
def test_rng_stream_draws_same_values(label):
    expected = EXPECTED_SEEDS["draws"][label]
    stream = STREAMS_BY_STORED_LABEL[label]
    assert stream == label
    assert (
        create_rng(7, stream, *expected["indices"]).integers(1 << 31, size=3).tolist() == expected["values"]
    )


def test_new_run_draws_same_weights_batches_and_dropout(tmp_path):
    expected = EXPECTED_SEEDS["run"]
    footfall.train(FORMAT_1 / "dataset", model=expected["model"], out=tmp_path, **expected["settings"])
    (actual,) = read_epochs(tmp_path)
    assert actual["loss"] == pytest.approx(expected["loss"], rel=1e-4)
