"""The default log output, and a host application's control of it."""

import subprocess
import sys

import pytest

from tests.helpers.processes import REPOSITORY_ROOT

IMPORT = "import footfall_core.logs"
ROOT_AT_INFO = "logging.basicConfig(level='INFO', stream=sys.stdout, format='%(message)s')"
ROOT_AT_WARNING = ROOT_AT_INFO.replace("INFO", "WARNING")
ADD_HANDLER = "logging.getLogger('footfall').addHandler(logging.StreamHandler(sys.stdout))"
LOG_RECORDS = [
    "logging.getLogger('trainers.training').info('Reading %s', 'http://me:secret@host/a?token')",
    "logging.getLogger('footfall.api').warning('Skipped 50% of the rows')",
]
WARNING_OUTPUT = "Skipped 50% of the rows\n"
INFO_OUTPUT = "Reading http://host/a\n" + WARNING_OUTPUT


def run_statements(statements):
    """Return the stdout and stderr of a new interpreter, since logging configuration is process-wide."""
    command = [sys.executable, "-c", "\n".join(["import logging, sys", *statements])]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=True)
    return process.stdout, process.stderr


@pytest.mark.parametrize(
    ("setup", "expected_stdout", "expected_stderr"),
    [
        pytest.param([IMPORT], "", INFO_OUTPUT, id="default"),
        pytest.param([IMPORT, ROOT_AT_INFO], INFO_OUTPUT, "", id="root-handler"),
        pytest.param([IMPORT, ROOT_AT_WARNING], WARNING_OUTPUT, "", id="root-level-after-import"),
        pytest.param([ROOT_AT_WARNING, IMPORT], WARNING_OUTPUT, "", id="root-level-before-import"),
        pytest.param([ADD_HANDLER, IMPORT], INFO_OUTPUT, "", id="package-handler"),
        pytest.param([IMPORT, "logging.getLogger('footfall').setLevel('ERROR')"], "", "", id="silenced"),
        pytest.param(
            [IMPORT, ROOT_AT_WARNING, "logging.getLogger('footfall').setLevel('INFO')"],
            INFO_OUTPUT,
            "",
            id="package-level-overrides-root",
        ),
        pytest.param(
            [IMPORT, ROOT_AT_WARNING, *["footfall_core.logs.configure_logging()"] * 2],
            "",
            INFO_OUTPUT,
            id="cli",
        ),
    ],
)
def test_records_follow_host_configuration(setup, expected_stdout, expected_stderr):
    assert run_statements([*setup, *LOG_RECORDS]) == (expected_stdout, expected_stderr)


def test_host_records_are_not_redacted():
    stdout, _ = run_statements(
        [IMPORT, ROOT_AT_INFO, "logging.getLogger('app').info('http://host/a?page=2')"]
    )
    assert stdout == "http://host/a?page=2\n"
