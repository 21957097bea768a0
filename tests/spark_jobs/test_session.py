"""The Spark session: isolation from other local users, and errors from executors."""

from pathlib import Path

import psutil
import pytest

from footfall_core.errors import FootfallError, InputError, StorageFullError
from spark_jobs.session import create_parallel_map, open_spark_session


def test_spark_session_authenticates_with_secret_outside_command_line(spark):
    context = spark.sparkContext
    assert context.getConf().get("spark.authenticate") == "true"
    hadoop = context._jvm.org.apache.hadoop
    credentials = hadoop.security.UserGroupInformation.getCurrentUser().getCredentials()
    secret = bytes(credentials.getSecretKey(hadoop.io.Text("sparkCookie"))).decode()
    assert len(secret) >= 32
    assert secret not in " ".join(psutil.Process(context._gateway.proc.pid).cmdline())


def test_spark_session_keeps_blocks_in_private_directory(spark):
    local_directory = Path(spark.sparkContext._temp_dir).parents[1]  # of spark-ID/pyspark-ID
    assert list(local_directory.glob("blockmgr-*"))
    assert local_directory.stat().st_mode & 0o777 == 0o700


@pytest.mark.usefixtures("spark")
def test_spark_session_raises_executor_error_with_its_class():
    def raise_chained_error(message):
        raise StorageFullError(message) from InputError("the cause")

    with pytest.raises(FootfallError) as error, open_spark_session() as session:
        create_parallel_map(session)(raise_chained_error, ["Free disk space."])
    assert error.type is StorageFullError
    assert str(error.value) == "Free disk space."
