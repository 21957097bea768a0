"""The exports and the dependencies of the public API."""

import inspect
import subprocess
import sys

import footfall
from footfall import results
from footfall_core import errors
from tests.helpers.logs import FORMAT_1

TRAIN_WITHOUT_DEPENDENCIES = """
import sys

sys.modules.update(ray=None, pyspark=None, torchrec=None, fbgemm_gpu=None)  # importing them now fails
import footfall

footfall.train(sys.argv[1], model="sasrec", out="run", tables="sharded", epochs=1)
"""


def test_train_on_one_worker_needs_no_ray_spark_or_torchrec(tmp_path):
    command = [sys.executable, "-c", TRAIN_WITHOUT_DEPENDENCIES, FORMAT_1 / "dataset"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "run/result.json").exists()


def test_package_exports_every_error_class():
    for name, error_class in inspect.getmembers(errors, inspect.isclass):
        if issubclass(error_class, footfall.FootfallError):
            assert name in footfall.__all__


def test_inspect_result_has_declared_keys():
    assert footfall.inspect(FORMAT_1 / "dataset").keys() == results.DatasetSummary.__required_keys__
