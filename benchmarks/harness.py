"""The benchmarks' working directory, the peers' virtual environments, and subprocess measurements."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

BENCHMARKS_DIRECTORY = Path(__file__).parent
REPOSITORY_ROOT = BENCHMARKS_DIRECTORY.parent
WORKING_DIRECTORY = Path(os.environ.get("FOOTFALL_BENCHMARKS", REPOSITORY_ROOT / ".benchmarks")).resolve()
SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}

Metrics = dict[str, float]
TableRow = tuple[object, ...]


class PeerRequirements(NamedTuple):
    python: str
    packages: list[str]


# RecBole and RecTools do not install on current Python versions.
PEER_REQUIREMENTS = {
    "replay": PeerRequirements(sys.executable, ["replay-rec[torch]==0.22.0", "pyspark==4.3.0", "psutil"]),
    "rectools": PeerRequirements("python3.11", ["rectools[torch]==0.19.0", "pyarrow==23.0.1"]),
    "recbole": PeerRequirements("python3.11", ["recbole==1.2.1", "numpy<2", "pandas<3", "pyarrow==23.0.1"]),
}


def create_parser(description: str | None, benchmark_names: Iterable[str]) -> argparse.ArgumentParser:
    """Create a parser whose `names` argument selects from `benchmark_names`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", choices=list(benchmark_names), help="by default all")
    return parser


def get_data_directory() -> Path:
    if "FOOTFALL_DATA" not in os.environ:
        sys.exit("Set FOOTFALL_DATA to the directory of the public logs: see docs/development.md.")
    return Path(os.environ["FOOTFALL_DATA"]).resolve()


def install_peer(name: str) -> Path:
    """Create the peer's virtual environment unless it exists, and return its Python executable."""
    venv_directory = WORKING_DIRECTORY / name
    marker_file = venv_directory / "installed"
    if not marker_file.exists():
        python, packages = PEER_REQUIREMENTS[name]
        torch_requirement = f"torch=={version('torch').partition('+')[0]}"  # the same version as Footfall's
        subprocess.run([python, "-m", "venv", venv_directory], check=True)
        pip = venv_directory / "bin/pip"
        subprocess.run([pip, "install", "--quiet", torch_requirement, *packages], check=True)
        marker_file.touch()
    return venv_directory / "bin/python"


def run_script(python: Path | str, script: str, job: dict[str, Any], environment: dict[str, str]) -> Metrics:
    """Run a script that takes `job` as a JSON argument, and prints its metrics as a last line of JSON."""
    process = subprocess.run(
        # Without -P, modules such as benchmarks/datasets.py would shadow installed packages.
        [python, "-P", BENCHMARKS_DIRECTORY / script, json.dumps(job, default=str)],
        env=os.environ | environment,
        cwd=WORKING_DIRECTORY,
        capture_output=True,
        text=True,
    )
    if process.returncode:
        sys.exit(f"{script} failed:\n{process.stderr[-4000:]}")
    return json.loads(process.stdout.splitlines()[-1])
