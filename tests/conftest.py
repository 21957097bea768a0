"""Shared fixtures: a Spark session, an S3 server, the public logs, small datasets and a trained run."""

import contextlib
import hashlib
import logging
import os
import secrets
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import footfall
from footfall_core.logs import LOGGER_NAME, configure_logging
from footfall_core.process import set_environment
from tests.helpers.logs import create_multi_behavior_log, create_multi_domain_log
from tests.helpers.processes import REPOSITORY_ROOT
from tests.helpers.s3 import S3Server
from tests.helpers.spark import SHORT_LIVED_JVM_ENVIRONMENT

# No test may contact another host, or use the developer's credentials or cluster.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test-secret-key",
    AWS_REGION="us-east-1",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    GLOO_SOCKET_IFNAME="lo",
    OMP_NUM_THREADS="1",
    RAY_AUTH_TOKEN=secrets.token_hex(32),  # Ray reads it once in a process
    RAY_worker_niceness="0",  # otherwise concurrent tests starve Ray's workers
)
for name in ("RAY_ADDRESS", "AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
    os.environ.pop(name, None)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

configure_logging()  # pytest adds root handlers, which would otherwise replace the output on standard error

# Path prefixes, slowest first. xdist assigns entire files in this order, so its workers finish together.
SLOW_TEST_PREFIXES = ("tests/cluster/", "tests/trainers/training/", "tests/spark_jobs/")
# The files that determine the contents of a dataset fixture.
DATASET_SOURCE_PATTERNS = (
    "footfall_core/**/*.py",
    "spark_jobs/**/*.py",
    "tests/conftest.py",
    "tests/helpers/logs.py",
    "pyproject.toml",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(prefix) for prefix in SLOW_TEST_PREFIXES])


@pytest.fixture
def caplog(caplog):
    """Also capture Footfall's records, which `configure_logging` does not forward to the root logger."""
    logger = logging.getLogger(LOGGER_NAME)
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def spark():
    from spark_jobs.session import open_spark_session  # the GPU tests run on machines without Spark

    with contextlib.ExitStack() as exit_stack:
        with set_environment(SHORT_LIVED_JVM_ENVIRONMENT):
            session = exit_stack.enter_context(open_spark_session())
        session.conf.set("spark.sql.shuffle.partitions", "2")
        yield session


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FOOTFALL_DATA"):
        pytest.skip("FOOTFALL_DATA is not set to a directory of the public logs")
    return Path(os.environ["FOOTFALL_DATA"])


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    search_path = f"{REPOSITORY_ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}"
    weed_path = shutil.which("weed", path=search_path)
    if weed_path is None:
        message = "SeaweedFS is not installed: see `make s3`"
        if os.environ.get("CI"):
            pytest.fail(message)
        pytest.skip(message)
    with S3Server(weed_path, tmp_path_factory.mktemp("s3")) as server:
        os.environ["AWS_ENDPOINT_URL"] = server.url
        yield server


@pytest.fixture
def s3_uri(s3_server):
    """Return the URI of an empty directory on the S3 server."""
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def prepare_dataset(spark, tmp_path_factory):
    """Return a function that prepares a log and returns the new dataset directory."""

    def prepare_log(log, **options):
        dataset_directory = tmp_path_factory.mktemp("dataset")
        footfall.prepare(log, out=dataset_directory, **options)
        return dataset_directory

    return prepare_log


@pytest.fixture(scope="session")
def multi_behavior_dataset(request):
    """Return a small dataset with a learnable pattern. See `create_multi_behavior_log`."""
    return load_cached_dataset(
        request,
        create_multi_behavior_log,
        recipe="bar",
        min_item_purchases=1,
        min_user_purchases=3,
        protocol="easier",
    )


@pytest.fixture(scope="session")
def multi_domain_dataset(request):
    """Return a small dataset that every model can train on. See `create_multi_domain_log`."""
    return load_cached_dataset(request, create_multi_domain_log, recipe="ds-hrnn")


@pytest.fixture(scope="session")
def multi_behavior_run(multi_behavior_dataset, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    footfall.train(
        multi_behavior_dataset,
        model="sasrec+bar",
        out=run_directory,
        width=16,
        window=8,
        batch=256,
        epochs=30,
        learning_rate=0.01,
    )
    return run_directory


def load_cached_dataset(request, create_log, **options):
    """Return a copy of a dataset fixture from pytest's cache. Only a cache miss starts Spark."""
    cache = getattr(request.config, "cache", None)  # absent with `-p no:cacheprovider`
    if cache is None:
        return request.getfixturevalue("prepare_dataset")(create_log(), **options)
    cached_directory = cache.mkdir("datasets") / f"{request.fixturename}-{compute_source_hash()}"
    if cached_directory.exists():
        dataset_directory = request.getfixturevalue("tmp_path_factory").mktemp("dataset")
        return shutil.copytree(cached_directory, dataset_directory, dirs_exist_ok=True)
    dataset_directory = request.getfixturevalue("prepare_dataset")(create_log(), **options)
    with tempfile.TemporaryDirectory(dir=cached_directory.parent) as temporary_directory:
        staged_directory = shutil.copytree(dataset_directory, Path(temporary_directory, "dataset"))
        with contextlib.suppress(OSError):  # another xdist worker cached it first
            staged_directory.rename(cached_directory)
    return dataset_directory


def compute_source_hash():
    digest = hashlib.sha256()
    for pattern in DATASET_SOURCE_PATTERNS:
        for path in sorted(REPOSITORY_ROOT.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
