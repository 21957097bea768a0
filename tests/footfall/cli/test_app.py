"""The commands, called with the arguments that a user types."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.csv as pa_csv
import pyarrow.parquet as pq
import pytest

from tests.helpers.cli import run_cli
from tests.helpers.logs import FORMAT_1, create_multi_behavior_log


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def stored_paths(tmp_path_factory):
    """Return a dataset and a finished run, by their placeholder in a command line."""
    run_directory = shutil.copytree(FORMAT_1 / "sasrec+bar", tmp_path_factory.mktemp("stored") / "run")
    return {"DATA": FORMAT_1 / "dataset", "RUN": run_directory}


def run_command(command_line):
    return run_cli(command_line.split())


def check_output(command_line):
    """Return the standard output of a command that must succeed."""
    result = run_command(command_line)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.mark.usefixtures("spark")
def test_commands_convert_custom_log_to_recommendations():
    pa_csv.write_csv(create_multi_behavior_log().rename_columns({"user": "visitorid"}), "log.csv")
    summary = check_output("prepare log.csv columns.user=visitorid --source events --out data target=buy")
    assert summary == check_output("inspect data")
    assert json.loads(check_output("inspect data --json"))["users"] == 300
    assert "i" in check_output("inspect data --user u1").splitlines()[1]

    Path("small.yaml").write_text("width: 16\nwindow: 8\nbatch: 256\nlearning_rate: 1e-2\nepochs: 90\n")
    training = run_command("train data --model gru4rec+task --out run --config small.yaml epochs=12")
    assert training.exit_code == 0
    assert training.stderr.count("validation new-item score") == 12
    assert "protocol" in training.stdout
    assert "nothing masked" in check_output("evaluate run --split validation")
    assert json.loads(check_output("evaluate run --json"))["metrics"]["hr@10"] > 0.8

    assert "a final fit" in check_output("train data --from run --final --out serve")
    assert "is a final fit" in run_command("evaluate serve").stderr
    Path("allow.csv").write_text("item\ni1\ni2\ni3\n")
    Path("block.csv").write_text("item\ni2\n")
    check_output("recommend serve --all-users --allow allow.csv --block block.csv --out all.parquet")
    recommendations = pq.read_table("all.parquet")
    assert recommendations["rank"].to_pylist() == [1, 2] * 300
    assert set(recommendations["item"].to_pylist()) == {"i1", "i3"}

    shutil.rmtree("data")  # a finished run serves without its dataset
    Path("history.csv").write_text(
        "visitorid;item;behavior;time\n=1+1;i7;View;2\n=1+1;i6;view;1\n-5;i1;buy;1\n"
    )
    for _ in range(2):  # the second call replaces the output of the first
        check_output("recommend run --history history.csv --k 1 --out top.csv")
    with open("top.csv") as file:
        assert [row[:3] for row in csv.reader(file)] == [
            ["user", "item", "rank"],
            ["'=1+1", "i9", "1"],
            ["-5", "i3", "1"],
        ]


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("prepare absent.csv --out new", "absent.csv does not exist. Check the path"),
        ("prepare existing/notes.csv --out new", 'no column "item"'),
        ("prepare existing/notes.csv --out existing", "contains other files, such as notes.csv. Choose"),
        ("prepare existing/notes.csv --out new --source taobao", "Choose from: events, movielens"),
        ("prepare existing/notes.csv --out new colums.user=a", 'Unknown setting "colums"'),
        ("prepare existing/notes.csv --out new columns.usr=a", 'Did you mean "columns.user"?'),
        ("prepare existing/notes.csv --out new recipe=bar", "Pass it as --recipe"),
        ("inspect existing", "is not a dataset"),
        ("inspect DATA --user nobody", 'no user "nobody"'),
        ("train absent --model sasrec --out new", "does not exist. Create a dataset"),
        ("train DATA --model sasrek --out new", 'Unknown model "sasrek". Did you mean "sasrec"?'),
        ("train DATA --model sasrec --out new epoch=3", 'Unknown setting "epoch". Did you mean "epochs"?'),
        ("train DATA --model gru4rec --out new heads=2", 'Unknown setting "heads"'),
        ("train DATA --model sasrec --out new dropout=2", 'dropout cannot be "2"'),
        ("train DATA --model sasrec --out new epochs", "key=value"),
        ("train DATA --model sasrec --out new --workers 25", "Set lanes=25"),
        ("train DATA --model sasrec --out new --config absent.yaml", "absent.yaml does not exist"),
        ("train DATA --model sasrec --out existing", "contains other files"),
        ("train DATA --from existing --out new", "is not a run"),
        ("export RUN --out existing", "contains other files"),
        ("recommend RUN --all-users --block existing/notes.csv --out new.csv", 'no column "item"'),
        (
            "recommend RUN --history absent.csv --workers 2 --out new.csv",
            "workers applies only to all_users=True",
        ),
        ("evaluate DATA", "is not a run"),
        ("recommend RUN --out new.csv", "exactly one of"),
        ("recommend RUN --all-users --out new.txt", "must end in .csv or .parquet"),
        ("recommend RUN --all-users --out existing/notes.csv", "something other than recommendations"),
        ("recommend RUN --history absent.csv --out new.csv", "does not exist"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_nothing(
    stored_paths, tmp_path, command_line, expected_message
):
    notes_file = tmp_path / "existing/notes.csv"
    notes_file.parent.mkdir()
    notes_file.write_text("my,notes\n")
    result = run_cli([stored_paths.get(argument, argument) for argument in command_line.split()])
    assert result.exit_code == 1
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert expected_message in result.stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["existing", "notes.csv"]
    assert notes_file.read_text() == "my,notes\n"


def test_help_imports_no_heavy_dependency():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "footfall", "--help"], capture_output=True, text=True
    )
    assert "prepare" in process.stdout
    imported_modules = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert not imported_modules & {"torch", "pyspark", "ray", "pyarrow", "numpy", "pydantic"}
