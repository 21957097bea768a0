"""The spark-submit entry point."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import fsspec
import pytest

import footfall
from spark_jobs import pipeline, prepare
from tests.helpers.logs import read_sequences
from tests.helpers.processes import REPOSITORY_ROOT
from tests.helpers.spark import get_spark_home, start_standalone_cluster


def test_spark_submit_prepares_trainable_dataset_on_s3(prepare_dataset, s3_uri, tmp_path):
    (log_file,) = footfall.generate(out=tmp_path / "log", source="ub", rows=6000, items=100)
    lines = Path(log_file).read_bytes().splitlines(keepends=True)
    filesystem = fsspec.filesystem("s3")
    filesystem.pipe(f"{s3_uri}/raw/1.csv", b"".join(lines[:4000]))
    filesystem.pipe(f"{s3_uri}/raw/2.csv.gz", gzip.compress(b"".join(lines[4000:])))
    input_uri = f"{s3_uri}/raw".replace("s3:", "s3a:")
    dataset_uri = f"{s3_uri}/data"
    with start_standalone_cluster(tmp_path) as (master_url, environment):
        command = [get_spark_home() / "bin/spark-submit", "--master", master_url]
        command += ["--conf", "spark.ui.enabled=false", "--conf", "spark.sql.shuffle.partitions=2"]
        command += [REPOSITORY_ROOT / "spark_jobs/prepare.py", input_uri, "--out", dataset_uri, "--json"]
        command += ["--source", "ub", "--recipe", "next-item", "events_per_shard=3000", "chunk_bytes=50000"]
        result = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=900
        )
    assert result.returncode == 0, result.stdout + result.stderr[-1000:]
    output = result.stdout + result.stderr
    assert "Reading 2 files" in output
    assert "FutureWarning" not in output
    assert list((tmp_path / "work").glob("app-*")), "the job did not run on the cluster"
    summary = footfall.inspect(dataset_uri)
    # spark-submit merges the driver's stderr, which has the progress messages, into its stdout.
    assert json.loads(result.stdout[result.stdout.index("{\n") :]) == summary
    local_dataset = prepare_dataset(log_file, source="ub", recipe="next-item")
    assert read_sequences(dataset_uri) == read_sequences(local_dataset)
    assert not [name for name in filesystem.find(dataset_uri) if "staging" in name]
    manifest_text = filesystem.cat(f"{dataset_uri}/manifest.json").decode()
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in output + manifest_text

    hit_rates = {}
    for model in ("sasrec", "popular"):
        run_uri = f"{s3_uri}/{model}"
        footfall.train(
            dataset_uri, model=model, out=run_uri, width=16, batch=256, epochs=4, learning_rate=0.01
        )
        hit_rates[model] = footfall.evaluate(run_uri)["metrics"]["hr@10"]
    assert hit_rates["sasrec"] > 2 * hit_rates["popular"]
    footfall.recommend(f"{s3_uri}/sasrec", all_users=True, k=1, out=f"{s3_uri}/top.csv")
    assert filesystem.cat(f"{s3_uri}/top.csv").count(b"\n") == 1 + summary["users"]


def test_main_reports_footfall_error_without_traceback(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["prepare.py", "log.csv", "--recipe", "bra", "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match=r'^Error: Unknown recipe "bra"'):
        prepare.main()


def test_main_reports_redacted_os_error_without_traceback(tmp_path, monkeypatch):
    def raise_os_error(*_):
        raise PermissionError("cannot read https://user:secret@host/log.csv")

    monkeypatch.setattr(pipeline, "prepare_dataset", raise_os_error)
    monkeypatch.setattr(sys, "argv", ["prepare.py", "log.csv", "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match=r"^Error: cannot read https://host/log\.csv$"):
        prepare.main()


def test_modules_do_not_shadow_standard_library():
    # Python puts the directory of prepare.py on sys.path.
    module_names = {path.stem for path in Path(prepare.__file__).parent.iterdir()}
    assert not module_names & sys.stdlib_module_names
