"""`ray job submit` to a two-node cluster with S3 storage, and the job scripts in cluster/deploy."""

import json
import os
import shlex
import subprocess
import sys

import fsspec
import pytest

import footfall
from spark_jobs import prepare
from tests.cluster.commands import TIMEOUT_SECONDS
from tests.cluster.two_node_cluster import JOB_SETTINGS, RAY_EXECUTABLE, S3TrainingRun
from tests.helpers.cli import run_cli
from tests.helpers.processes import REPOSITORY_ROOT, start_process, wait_until
from tests.helpers.worker import read_run_outcome

pytestmark = pytest.mark.cluster_fault


def create_script_inputs(source, directory_uri):
    """Write a raw log and a domain file under `directory_uri`, and return a job script's variables."""
    # The bar recipe needs many purchases per user and item, and rec15 needs items that are never on sale.
    size = {"users": 1000, "items": 400} if source == "rec15" else {"users": 150, "items": 80}
    footfall.generate(out=f"{directory_uri}/raw", source=source, rows=40_000, **size)
    with fsspec.open(f"{directory_uri}/domains.csv", "w") as stream:
        stream.write("category,domain\n")
        stream.writelines(f"{category},{'AB'[category % 2]}\n" for category in range(1, 11))
    return {
        "RAW": f"{directory_uri}/raw",
        "OUT": f"{directory_uri}/out",
        "DOMAINS": f"{directory_uri}/domains.csv",
        "WORKERS": "1",  # the other tests of this module cover two
        "TRAIN_SETTINGS": "epochs=1 width=8 batch=4096",
        "SWEEP_SETTINGS": "models=recent,gru4rec seeds=0 epochs=1 width=8 batch=4096",
        "SPARK_MASTER": "local[2]",
        "SPARK_OPTIONS": "--conf spark.ui.enabled=false --conf spark.sql.shuffle.partitions=2",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
    }


def run_script(source, stage, variables):
    script = REPOSITORY_ROOT / "cluster/deploy" / f"{source}.sh"
    process = subprocess.run([script, stage], env=os.environ | variables, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout


def assert_runs_are_evaluated(output, variables):
    assert "sasrec+bar on test" in output
    assert "ds-hrnn on test" in output
    assert len(footfall.inspect(f"{variables['OUT']}/ds-hrnn-data")["domains"]) == 2


# This test precedes those of `two_node_cluster`, whose teardown would kill a Spark JVM that started later.
@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize("source", ["tmall", "rec15"])
def test_script_commands_prepare_train_and_evaluate(source, tmp_path, monkeypatch):
    """Record the script's submissions and execute them in this process. The test of ub.sh submits them."""
    command_file = tmp_path / "commands"
    stub_directory = tmp_path / "bin"
    stub_directory.mkdir()
    for name in ("spark-submit", "ray"):
        stub = stub_directory / name
        stub.write_text(f'#!/usr/bin/env bash\necho "$(printf \'%q \' "$@")" >> {command_file}\n')
        stub.chmod(0o755)
    variables = create_script_inputs(source, tmp_path) | {
        "PATH": f"{stub_directory}{os.pathsep}{os.environ['PATH']}",
        "RAY_ADDRESS": "unused",
    }
    for stage in ("prepare", "train"):  # the sweeps are the same in every script
        run_script(source, stage, variables)

    output = ""
    for arguments in map(shlex.split, command_file.read_text().splitlines()):
        if "spark_jobs/prepare.py" in arguments:
            monkeypatch.setattr(sys, "argv", arguments[arguments.index("spark_jobs/prepare.py") :])
            prepare.main()
        else:
            result = run_cli(arguments[arguments.index("footfall") + 1 :])
            assert result.exit_code == 0, result.stderr
            output += result.stdout
    assert_runs_are_evaluated(output, variables)


def test_elastic_job_continues_after_node_loss(two_node_cluster, s3_uri, multi_domain_dataset, tmp_path):
    run = S3TrainingRun(s3_uri, multi_domain_dataset, "ds-hrnn", min_workers=1, epochs=1)
    with two_node_cluster.submit_job(*run.arguments) as job:
        run.wait_for_step(job, 5)
        assert len(two_node_cluster.find_train_workers()) == 2
        two_node_cluster.kill_worker_node()
        try:
            assert job.wait_for_exit() == 0, job.read_log()
            assert "on 1 worker." in job.read_log()
            rejection_log = two_node_cluster.run_job("check", "--workers", 2, expected_exit_code=1)
        finally:
            two_node_cluster.add_worker_node()
    assert "workers=2 with {CPU: 1} per worker: the cluster's capacity is 1 worker." in rejection_log

    footfall.train(multi_domain_dataset, model="ds-hrnn", out=tmp_path, **JOB_SETTINGS | {"epochs": 1})
    (actual_epoch,) = read_run_outcome(run.uri).epochs
    (expected_epoch,) = read_run_outcome(tmp_path).epochs
    assert actual_epoch["targets"] == expected_epoch["targets"]
    assert actual_epoch["loss"] == pytest.approx(expected_epoch["loss"], rel=1e-4)

    evaluation_log = two_node_cluster.run_job("evaluate", run.uri, "--workers", 2, "--json")
    distributed_result, _ = json.JSONDecoder().raw_decode(
        evaluation_log, evaluation_log.index('{\n  "model"')
    )
    assert distributed_result == footfall.evaluate(run.uri)


def test_cluster_check_passes_and_cleans_up(two_node_cluster, s3_uri):
    log = two_node_cluster.run_job("check", "--workers", 2, "--storage", s3_uri)
    assert log.count("\nok ") == 15, log
    assert "FAILED" not in log, log
    assert fsspec.filesystem("s3").du(s3_uri) == 0


def test_job_times_out_on_busy_cluster(two_node_cluster):
    sleep_command = ["sleep", str(2 * TIMEOUT_SECONDS)]

    def find_sleep_processes():
        processes = two_node_cluster.find_processes(" ".join(sleep_command))
        return [process for process in processes if os.path.basename(process.info["cmdline"][0]) == "sleep"]

    submit_command = [RAY_EXECUTABLE, "job", "submit", "--address", two_node_cluster.address]
    with start_process([*submit_command, "--entrypoint-num-cpus", 1, "--", *sleep_command]):
        wait_until(find_sleep_processes, TIMEOUT_SECONDS)
        try:
            log = two_node_cluster.run_job("check", "--workers", 2, "wait_seconds=1", expected_exit_code=1)
        finally:
            find_sleep_processes()[0].kill()
    assert "Error: The cluster did not start 2 workers in 1 s" in log


def test_ub_script_submits_every_stage(two_node_cluster, s3_uri):
    variables = create_script_inputs("ub", s3_uri) | {"RAY_ADDRESS": two_node_cluster.address}
    assert_runs_are_evaluated(run_script("ub", "all", variables), variables)
    page = fsspec.filesystem("s3").cat(f"{variables['OUT']}/report.html").decode()
    for text in ("BAR against its competitors", "Cold start", "gru4rec †"):
        assert text in page
