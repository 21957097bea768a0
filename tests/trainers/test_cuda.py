"""One GPU against the CPU. These tests need no Spark, Ray or TorchRec."""

import pytest
import torch

import footfall
from tests.helpers.models import CPU, STORED_DATASET, TABLE_KINDS, TRAINABLE_MODELS
from tests.helpers.worker import run_steps
from trainers.distributed import DistributedContext
from trainers.models.registry import MODELS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
STEP_OPTIONS = {
    "step_count": 10,
    "batch": 30,
    "negatives": 16,
    "precision": "float32",
    "optimizer": "sgd",
    "learning_rate": 0.02,
    "table_learning_rate": 0.02,
}


@pytest.fixture(autouse=True)
def disable_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("tables", TABLE_KINDS)
@pytest.mark.parametrize(
    ("model_name", "softmax", "cuda_graphs"),
    [
        *((name, "chunked", cuda_graphs) for name in TRAINABLE_MODELS for cuda_graphs in (False, True)),
        *((name, "fused", True) for name in ("footfall", "sasrec+bar", "ds-hrnn")),
    ],
)
def test_gpu_steps_match_cpu_steps(model_name, softmax, cuda_graphs, tables):
    options = STEP_OPTIONS | {"tables": tables, "softmax": softmax, "cuda_graphs": cuda_graphs}
    actual = run_steps(DistributedContext.single_process("cuda"), STORED_DATASET, model_name, **options)
    expected = run_steps(CPU, STORED_DATASET, model_name, **options)
    assert actual.losses == pytest.approx(expected.losses, rel=1e-4)
    torch.testing.assert_close(
        actual.weights[-1], expected.weights[-1], rtol=0, atol=1e-4, check_device=False
    )


@pytest.mark.parametrize("tables", TABLE_KINDS)
@pytest.mark.parametrize("model_name", MODELS)
def test_resumed_gpu_run_has_same_scores_on_cpu(model_name, tables, tmp_path, monkeypatch):
    settings = {"tables": tables, "batch": 32, "learning_rate": 0.01}
    for epochs in (1, 2):
        footfall.train(STORED_DATASET, model=model_name, out=tmp_path, epochs=epochs, **settings)
    gpu_mrr = footfall.evaluate(tmp_path)["metrics"]["mrr"]
    gpu_scores = footfall.recommend(tmp_path, all_users=True, exclude="seen")["score"].to_pylist()

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert gpu_mrr == pytest.approx(footfall.evaluate(tmp_path)["metrics"]["mrr"], abs=5e-3)
    cpu_scores = footfall.recommend(tmp_path, all_users=True, exclude="seen")["score"].to_pylist()
    assert gpu_scores == pytest.approx(cpu_scores, abs=2e-3)


def test_cluster_check_passes_on_one_gpu():
    result = footfall.check(workers=1, device="cuda")
    assert [check for check in result["checks"] if not check["passed"]] == []
    assert result["devices"] == [torch.cuda.get_device_name()]
