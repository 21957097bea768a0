"""Measure a sweep's overhead: its wall time against the total training time of 20 trials of 30 seconds.

python -m benchmarks.sweep
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.datasets import prepare_dataset
from footfall_core.process import get_cpu_count
from trainers.runs.records import RESULT_FILENAME, RUN_FILENAME

STUDY = {"models": ["sasrec"], "seeds": list(range(20)), "settings": {"minutes": 0.5}}


def get_training_seconds(run_directory: Path) -> float:
    """Return the time from writing the run's record, before training, to writing its result."""
    return (run_directory / RESULT_FILENAME).stat().st_mtime - (run_directory / RUN_FILENAME).stat().st_mtime


def main() -> None:
    dataset_directory = prepare_dataset("ml-1m")
    with tempfile.TemporaryDirectory() as temporary_directory:
        study_file = Path(temporary_directory, "study.yaml")
        study_file.write_text(json.dumps(STUDY))
        output_directory = Path(temporary_directory, "sweep")
        arguments = ["sweep", study_file, dataset_directory, "--out", output_directory, "--json"]
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-m", "footfall", *arguments])
        wall_seconds = time.perf_counter() - start
        training_seconds = sum(map(get_training_seconds, (output_directory / "trials").iterdir()))
    trials = json.loads(output)["datasets"][0]["rows"][0]["seeds"]
    step_seconds = sum(trial["seconds"] for trial in trials)
    cpu_count = get_cpu_count()
    for description, seconds in (
        ("training with validation", training_seconds),
        ("steps only", step_seconds),
    ):
        ratio = wall_seconds * cpu_count / seconds
        print(f"{wall_seconds:.0f} s on {cpu_count} cores for {seconds:.0f} s of {description}: {ratio:.2f}x")


if __name__ == "__main__":
    main()
