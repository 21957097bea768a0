"""The memory check before training, and allocations that fail during it."""

import socket
from unittest.mock import Mock

import pytest
import torch

import footfall
from footfall_core.errors import ResourceError
from tests.helpers.models import CPU, STORED_DATASET, build_model, create_train_module
from trainers.distributed import DistributedContext
from trainers.models.registry import MODELS
from trainers.training import memory
from trainers.training.train_module import TrainModule


def test_train_rejects_oversized_model_before_allocating(tmp_path, monkeypatch):
    # The dense layer has 4096 * (4096 * 4096 + 3 * 16) float32 weights, which is 274.9 GB.
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 64 * 10**9)
    expected = r"at least 1,099\.\d GB .*parameters 274\.9 GB.* 64\.0 GB of CPU .*width=4096.*vertical=4096"
    with pytest.raises(ResourceError, match=expected):
        footfall.train(STORED_DATASET, model="caser", out=tmp_path, width=4096, vertical=4096, device="cpu")
    summary = footfall.train(STORED_DATASET, model="caser", out=tmp_path, width=4, window=4, epochs=1)
    assert summary["networks"]["main"]["epochs"] == 1


def test_check_memory_accepts_large_model_on_16_gb(monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 16 * 10**9)
    spec = MODELS["footfall"]
    model, _ = build_model("footfall", STORED_DATASET)
    memory.check_memory(spec, spec.settings_class(width=1024, blocks=8, window=4096), model.catalog, CPU)
    with pytest.raises(ResourceError, match=r"moving average .* Lower width=4096, blocks=16\."):
        memory.check_memory(spec, spec.settings_class(width=4096, blocks=16), model.catalog, CPU)


@pytest.mark.parametrize("name", ["footfall", "sasrec+bar", "mpf"])
@pytest.mark.parametrize("tables", ["replicated", "sharded"])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_count_state_bytes_matches_allocated_tensors(name, tables, optimizer):
    train_module = create_train_module(name, STORED_DATASET, tables=tables, optimizer=optimizer)
    allocated_bytes = train_module._gradients.nbytes
    for key, shards in train_module.state_dict().items():
        if not key.endswith((".step", ".step_count")):
            allocated_bytes += shards.values.nbytes
    sizes = memory.count_state_bytes(train_module.model, train_module.settings, world_size=1)
    assert sum(sizes.values()) == allocated_bytes


@pytest.mark.parametrize(("tables", "row_count"), [("replicated", 97), ("sharded", 25)])
def test_count_state_bytes_divides_only_sharded_tables(tables, row_count):
    model, settings = build_model("footfall", STORED_DATASET, tables=tables, width=8)
    assert memory.count_state_bytes(model, settings, world_size=4)["tables"] == row_count * 8 * 4


def test_get_memory_capacity_divides_host_among_its_workers(monkeypatch):
    hostnames = [socket.gethostname(), "other-host", socket.gethostname()]
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 600)
    monkeypatch.setattr(DistributedContext, "all_gather_object", lambda *_: hostnames)
    assert memory.get_memory_capacity(DistributedContext(CPU.device, rank=0, world_size=3)) == 300


@pytest.mark.parametrize(
    ("train_step", "expected_type", "expected_message"),
    [
        (
            lambda *_: torch.empty(2**60, dtype=torch.uint8),
            ResourceError,
            "out of memory.*batch=32, window=4",
        ),
        (lambda *_: bytearray(2**60), ResourceError, "out of memory.*batch=32, window=4"),
        (Mock(side_effect=torch.OutOfMemoryError("CUDA")), ResourceError, "out of memory.*batch=32"),
        (Mock(side_effect=RuntimeError("shape mismatch")), RuntimeError, "^shape mismatch$"),
    ],
    ids=["cpu-allocator", "python", "cuda", "other-error"],
)
def test_train_translates_only_allocation_failures(
    train_step, expected_type, expected_message, tmp_path, monkeypatch
):
    monkeypatch.setattr(TrainModule, "train_step", train_step)
    with pytest.raises(expected_type, match=expected_message):
        footfall.train(STORED_DATASET, out=tmp_path, width=4, window=4, batch=32)
