"""The Spark session: the caller's or spark-submit's if one exists, else a private local session."""

import contextlib
import os
import re
import signal
import sys
import tempfile
import threading
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from footfall_core import errors
from footfall_core.ingest.splits import MapFunction
from footfall_core.process import (
    get_cpu_count,
    get_memory_limit,
    get_python_path,
    set_environment,
    terminate_child_processes,
)
from spark_jobs.java import require_java

_JVM_OPTIONS = "-XX:+IgnoreUnrecognizedVMOptions -XX:+UseParallelGC -XX:+UseTransparentHugePages"
_LOG4J_CONFIG_URI = Path(__file__).absolute().with_name("log4j2.properties").as_uri()
_MAX_HEAP_MIB_PER_CPU = 4096
_EXECUTOR_PACKAGE_DIRECTORIES = (Path(__file__).parent, Path(errors.__file__).parent)
# Spark reports an executor's exception only as the text of its traceback.
_EXECUTOR_ERROR_PATTERN = re.compile(rf"{re.escape(errors.__name__)}\.(\w+Error): (.*)")

# By application id. Spark serves the archive from this directory for as long as the application runs.
_archive_directories: dict[str, tempfile.TemporaryDirectory[str]] = {}


@contextlib.contextmanager
def open_spark_session() -> Iterator[SparkSession]:
    """Yield a session whose executors can import `spark_jobs` and `footfall_core`.

    A FootfallError on an executor is raised again on the driver, with the same class and message.
    """
    # The job passes only Arrow data to Spark, so the pandas version is irrelevant.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
    with contextlib.ExitStack() as exit_stack:
        if SparkContext._active_spark_context is not None or "PYSPARK_GATEWAY_PORT" in os.environ:
            spark = SparkSession.builder.getOrCreate()
            _distribute_packages(spark.sparkContext)
        else:
            spark = exit_stack.enter_context(_open_local_session())
        try:
            yield spark
        except (PySparkException, Py4JError) as error:
            if executor_error := _parse_executor_error(str(error)):
                raise executor_error from None
            raise


def create_parallel_map(spark: SparkSession) -> MapFunction:
    """Return an equivalent of `map` that calls the function on the executors."""

    def parallel_map(function: Callable[[Any], Any], arguments: Sequence[Any]) -> list[Any]:
        if not arguments:
            return []
        task_count = min(len(arguments), 4 * spark.sparkContext.defaultParallelism)
        return spark.sparkContext.parallelize(arguments, task_count).map(function).collect()

    return parallel_map


def _parse_executor_error(traceback_text: str) -> errors.FootfallError | None:
    matches = _EXECUTOR_ERROR_PATTERN.findall(traceback_text)
    if not matches:
        return None
    class_name, message = matches[-1]  # a traceback lists an exception after its causes
    error_class: type[errors.FootfallError] = getattr(errors, class_name, errors.FootfallError)
    return error_class(message)


@contextlib.contextmanager
def _open_local_session() -> Iterator[SparkSession]:
    require_java()
    environment_variables = {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": get_python_path(),
    }
    interrupt_handler = signal.getsignal(signal.SIGINT)
    with (
        _use_private_local_directories(),
        set_environment(environment_variables),
        terminate_child_processes(),
    ):
        try:
            spark = SparkSession.builder.config(map=_create_local_config()).getOrCreate()
            if threading.current_thread() is threading.main_thread():
                # PySpark's handler calls into the JVM from inside the JVM call that it interrupts.
                signal.signal(signal.SIGINT, interrupt_handler)
            yield spark
        finally:
            _stop_jvm()


def _create_local_config() -> dict[str, Any]:
    cpu_count = get_cpu_count()
    heap_mib = min(get_memory_limit() // 3 // 2**20, _MAX_HEAP_MIB_PER_CPU * cpu_count)
    return {
        "spark.master": f"local[{cpu_count}]",
        "spark.app.name": "footfall",
        "spark.driver.memory": f"{heap_mib}m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": f"{_JVM_OPTIONS} -Dlog4j2.configurationFile={_LOG4J_CONFIG_URI}",
        # With a local master the JVM generates the secret, so it is in no command line or file.
        "spark.authenticate": "true",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": str(sys.stderr.isatty()).lower(),
        "spark.sql.shuffle.partitions": str(32 * cpu_count),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
        # At exactly this value, Spark does not recompute the batch's size after every row.
        "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
        "spark.sql.inMemoryColumnarStorage.compressed": "false",
        "spark.shuffle.file.buffer": "256k",
    }


@contextlib.contextmanager
def _use_private_local_directories() -> Iterator[None]:
    """Nest each of SPARK_LOCAL_DIRS in mode 700: Spark writes world-readable shuffle and cache files."""
    parent_directories = os.environ.get("SPARK_LOCAL_DIRS") or tempfile.gettempdir()
    with contextlib.ExitStack() as exit_stack:
        private_directories = []
        for parent_directory in filter(None, parent_directories.split(",")):
            os.makedirs(parent_directory, exist_ok=True)
            private_directory = tempfile.TemporaryDirectory(
                prefix="footfall-", dir=parent_directory, ignore_cleanup_errors=True
            )
            private_directories.append(exit_stack.enter_context(private_directory))
        with set_environment({"SPARK_LOCAL_DIRS": ",".join(private_directories)}):
            yield


def _stop_jvm() -> None:
    """Stop the session and its JVM, which `SparkSession.stop` leaves running until Python exits."""
    gateway: Any = SparkContext._gateway
    if gateway is None:
        return
    with contextlib.suppress(Py4JError, OSError):
        if session := SparkSession._instantiatedSession:
            session.stop()
    gateway.shutdown()
    gateway.proc.stdin.close()  # the JVM exits when its stdin closes
    gateway.proc.wait()
    SparkContext._gateway = None
    SparkContext._jvm = None
    SparkContext._active_spark_context = None
    SparkSession._instantiatedSession = None
    SparkSession._activeSession = None


def _distribute_packages(context: SparkContext) -> None:
    """Add an archive of the packages that tasks import to the executors' Python path."""
    if context.applicationId in _archive_directories:
        return
    archive_directory = tempfile.TemporaryDirectory(prefix="footfall-")
    _archive_directories[context.applicationId] = archive_directory
    archive_path = Path(archive_directory.name, "footfall.zip")
    with zipfile.ZipFile(archive_path, "w", strict_timestamps=False) as archive:
        for package_directory in _EXECUTOR_PACKAGE_DIRECTORIES:
            for module_path in package_directory.rglob("*.py"):
                archive.write(module_path, module_path.relative_to(package_directory.parent))
    context.addPyFile(str(archive_path))
