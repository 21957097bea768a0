"""The schemas and security settings of the files in cluster/deploy."""

import json
import shlex
import tomllib
from pathlib import Path

import jsonschema
import kubernetes_validate
import ray
import yaml

from footfall_core.settings import parse_overrides
from tests.helpers.processes import REPOSITORY_ROOT
from trainers.models.registry import MODELS

DEPLOY_DIRECTORY = REPOSITORY_ROOT / "cluster/deploy"


def test_launcher_config_is_valid_and_authenticated():
    config = yaml.safe_load((DEPLOY_DIRECTORY / "ray-cluster.yaml").read_text())
    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(config, schema)
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_rayjob_is_valid_and_authenticated():
    job_spec = yaml.safe_load((DEPLOY_DIRECTORY / "rayjob.yaml").read_text())["spec"]
    cluster_spec = job_spec["rayClusterSpec"]
    for group in (cluster_spec["headGroupSpec"], *cluster_spec["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]}
        kubernetes_validate.validate(pod, kubernetes_validate.utils.latest_version(), strict=True)
    assert cluster_spec["authOptions"] == {"mode": "token"}
    assert cluster_spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert cluster_spec["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]

    arguments = shlex.split(job_spec["entrypoint"])
    overrides = parse_overrides(None, [argument for argument in arguments if "=" in argument])
    model = arguments[arguments.index("--model") + 1]
    world_size = arguments[arguments.index("--workers") + 1]
    settings = MODELS[model].settings_class.resolve(overrides, {"workers": world_size})
    assert settings.workers == cluster_spec["workerGroupSpecs"][0]["replicas"]


def test_docker_context_includes_every_package_and_data_file():
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["tool"]
    source_patterns = [f"{package}/**/*.py" for package in project["importlinter"]["root_packages"]]
    data_patterns = [
        f"{package}/{pattern}"
        for package, patterns in project["setuptools"]["package-data"].items()
        for pattern in patterns
    ]
    rules = (DEPLOY_DIRECTORY / "Dockerfile.dockerignore").read_text().splitlines()
    assert {f"!{pattern}" for pattern in (*source_patterns, *data_patterns)} <= set(rules)
