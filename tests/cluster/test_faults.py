"""Commands and jobs that are interrupted, or whose processes, nodes and storage fail."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time

import psutil
import pytest
import torch

import footfall
from footfall_core.process import terminate_child_processes
from tests.cluster.commands import (
    TIMEOUT_SECONDS,
    MonitoredCommand,
    format_overrides,
    get_result_mtimes,
    write_study,
)
from tests.cluster.two_node_cluster import JOB_SETTINGS, S3TrainingRun
from tests.helpers.processes import FOOTFALL_COMMAND, start_process, wait_until
from tests.helpers.worker import read_run_outcome, run_in_process_group, train_run
from trainers.runs.checkpoints import METADATA_FILENAME

pytestmark = pytest.mark.cluster_fault

S3_OUTAGE_SECONDS = 20


def read_losses(run_directory):
    return [json.loads(line)["loss"] for line in (run_directory / "metrics.jsonl").read_text().splitlines()]


def test_sigint_cleans_up_and_run_resumes_on_one_worker(multi_behavior_dataset, tmp_path):
    settings = JOB_SETTINGS | {
        "batch": 256,
        "dropout": 0,
        "device": "cpu",
        "epochs": 10**6,
        "patience": 10**6,
    }
    run_directory = tmp_path / "run"
    arguments = ["train", multi_behavior_dataset, "--model", "sasrec+bar", "--out", run_directory]
    command = MonitoredCommand(tmp_path)
    with command.start(*arguments, "--workers", 2, *format_overrides(settings)) as process:
        metrics_file = run_directory / "metrics.jsonl"
        wait_until(lambda: metrics_file.exists() or process.poll() is not None, TIMEOUT_SECONDS)
        assert process.poll() is None, command.read_output()
        private_directory = command.find_private_directory()
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does on Ctrl-C
        assert process.wait(120) == 130, command.read_output()
        assert not command.find_processes()
    assert private_directory, "no directory with mode 700 contains Ray's temporary directory"
    assert not private_directory.exists()
    assert "Traceback" not in command.read_output()

    settings["epochs"] = len(read_losses(run_directory)) + 2
    reference_directory = tmp_path / "reference"
    for output_directory in (run_directory, reference_directory):
        footfall.train(multi_behavior_dataset, model="sasrec+bar", out=output_directory, **settings)
    assert read_losses(run_directory) == pytest.approx(read_losses(reference_directory), rel=1e-4)


@pytest.mark.usefixtures("in_process_grids")
def test_killed_sweep_resumes_without_repeating_trials(multi_behavior_dataset, tmp_path):
    settings = {"width": 8, "window": 4, "batch": 128, "epochs": 3}
    study_file = write_study(tmp_path, models=["gru4rec", "sasrec"], seeds=[0, 1, 2], settings=settings)
    sweep_directory = tmp_path / "sweep"
    log_file = tmp_path / "log"
    command = [*FOOTFALL_COMMAND, "sweep", study_file, multi_behavior_dataset, "--out", sweep_directory]
    with (
        terminate_child_processes(),
        log_file.open("w") as stream,
        start_process(command, stderr=stream, stdout=subprocess.DEVNULL) as process,
    ):
        wait_until(
            lambda: len(get_result_mtimes(sweep_directory)) >= 3 or process.poll() is not None,
            TIMEOUT_SECONDS,
        )
        os.killpg(process.pid, signal.SIGKILL)
    initial_mtimes = get_result_mtimes(sweep_directory)
    assert 3 <= len(initial_mtimes) < 6, log_file.read_text()

    resumed = footfall.sweep(study_file, multi_behavior_dataset, out=sweep_directory)
    reference = footfall.sweep(study_file, multi_behavior_dataset, out=tmp_path / "reference")
    assert resumed["datasets"][0]["tables"] == reference["datasets"][0]["tables"]
    assert initial_mtimes.items() <= get_result_mtimes(sweep_directory).items()


def suspend_workers(cluster, run, during_checkpoint):
    """Suspend and return both workers, while the newest checkpoint is uncommitted or else committed."""
    workers = cluster.find_train_workers()
    assert len(workers) == 2
    directory = run.checkpoints.directory
    for _ in range(500):
        for worker in workers:
            worker.suspend()
        time.sleep(0.05)  # lets in-flight S3 requests complete
        is_committed = (directory / directory.list_names()[-1] / METADATA_FILENAME).exists()
        if is_committed != during_checkpoint:
            return workers
        resume_processes(workers)
        time.sleep(0.003)
    raise AssertionError(f"the workers were never suspended with {during_checkpoint=}")


def resume_processes(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.resume()


def has_exited(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def inject_fault(component, workers, cluster, s3_server, rng):
    """Fail `component` while `workers` are suspended, and resume them. Only an S3 outage keeps them alive."""
    if component == "s3":
        with s3_server.simulate_outage():
            resume_processes(workers)
            time.sleep(S3_OUTAGE_SECONDS)
        return
    if component == "worker":
        workers[rng.randrange(2)].kill()
    elif component == "node":
        cluster.kill_worker_node()
        cluster.add_worker_node()
    else:
        for process in cluster.find_processes("python -m footfall train"):
            if "job submit" not in " ".join(process.info["cmdline"]):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    resume_processes(workers)
    wait_until(lambda: all(map(has_exited, workers)), TIMEOUT_SECONDS)


# Ray keeps a killed driver's resource request for three minutes, so no elastic job may follow it.
def test_training_is_bit_identical_after_worker_node_driver_and_s3_faults(
    two_node_cluster, s3_server, s3_uri, multi_behavior_dataset, tmp_path
):
    run = S3TrainingRun(s3_uri, multi_behavior_dataset, "sasrec+bar", dropout=0.2)
    faults = [
        (component, during_checkpoint)
        for component in ("worker", "node", "driver")
        for during_checkpoint in (False, True)
    ]
    faults.append(("s3", True))
    rng = random.Random(0)
    rng.shuffle(faults)
    step = 0
    logs = ""
    for _ in range(3):  # one submission, and one more after each driver fault
        with two_node_cluster.submit_job(*run.arguments) as job:
            component = None
            while faults and component != "driver":
                run.wait_for_step(job, step + rng.randint(2, 6))
                component, during_checkpoint = faults.pop()
                workers = suspend_workers(two_node_cluster, run, during_checkpoint)
                step = run.checkpoints.list_steps()[-1]
                inject_fault(component, workers, two_node_cluster, s3_server, rng)
                if component != "s3":
                    step = run.checkpoints.list_steps()[-1]
            has_failed = job.wait_for_exit() != 0
            assert has_failed == (component == "driver"), job.read_log()
            # After a failure, `ray job submit` repeats the end of the log.
            logs += job.read_log().partition("last available logs")[0]
    assert not has_failed
    assert not faults
    assert logs.count("A worker failed") == 4, logs
    assert logs.count("Resuming from step") == 6, logs

    reference_directory = tmp_path / "reference"
    reference_arguments = {
        "dataset_directory": multi_behavior_dataset,
        "model": "sasrec+bar",
        "run_directory": reference_directory,
        "dropout": 0.2,
        **JOB_SETTINGS,
    }
    run_in_process_group(2, tmp_path / "process-group", [(train_run, reference_arguments)])
    actual = read_run_outcome(run.uri)
    expected = read_run_outcome(reference_directory)
    torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=0)
    assert actual.epochs == expected.epochs
