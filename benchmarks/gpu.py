"""Check and time the GPU path on generated batches. It needs no Spark, Ray, TorchRec or dataset.

python -m benchmarks.gpu
"""

import itertools
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.harness import TableRow
from benchmarks.peers.plain_sasrec import PlainSasRec
from footfall_core.text_table import format_table
from trainers.data.catalog import ItemCatalog
from trainers.data.jagged import JaggedSequences
from trainers.distributed import DistributedContext, retain_freed_memory
from trainers.models.registry import MODELS
from trainers.ops.cross_entropy.api import softmax_cross_entropy
from trainers.ops.cross_entropy.chunked import chunked_logsumexp
from trainers.ops.cross_entropy.kernel import LogSumExpKernel
from trainers.ops.cross_entropy.triton_kernels import triton_logsumexp
from trainers.training.cuda_graph import capture_graph
from trainers.training.train_module import StepResult, TrainModule

ITEM_COUNTS = (3_000, 30_000, 300_000)
BATCH_COUNT = 20
WINDOWS_PER_BATCH = 128
WINDOW = 50
MEAN_WINDOW_LENGTH = 29  # of the batches with variable lengths
EMBEDDING_DIM = 64
_ROUND_COUNT = 5
_ROUND_SECONDS = 0.2

LossFunction = Callable[[Tensor, Tensor, Tensor], Tensor]  # of queries, item embeddings and labels


def measure_milliseconds(function: Callable[[], object]) -> float:
    """Return the median time of a call over `_ROUND_COUNT` rounds, after one warmup round."""
    seconds_per_call = []
    call_count = 20
    for _ in range(1 + _ROUND_COUNT):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(call_count):
            function()
        torch.cuda.synchronize()
        seconds_per_call.append((time.perf_counter() - start) / call_count)
        call_count = max(int(_ROUND_SECONDS / seconds_per_call[-1]), 5)
    return 1000 * median(seconds_per_call[1:])


def check_relative_error(description: str, error: float, tolerance: float) -> None:
    if not error <= tolerance:  # also rejects NaN
        sys.exit(f"{description} has a relative error of {error:.2g}, above the tolerance of {tolerance}.")


def compute_plain_loss(queries: Tensor, item_embeddings: Tensor, labels: Tensor) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16):  # has no effect on float64
        return F.cross_entropy(queries @ item_embeddings.T, labels, reduction="sum")


def compute_kernel_loss(
    kernel: LogSumExpKernel, queries: Tensor, item_embeddings: Tensor, labels: Tensor
) -> Tensor:
    positive_logits = (queries * item_embeddings.index_select(0, labels)).sum(1)
    loss_weights = torch.ones_like(positive_logits)
    return softmax_cross_entropy(
        queries, item_embeddings, positive_logits, loss_weights, matmul_dtype=torch.bfloat16, kernel=kernel
    )


def compute_loss_and_gradients(
    loss_function: LossFunction, queries: Tensor, item_embeddings: Tensor, labels: Tensor
) -> list[Tensor]:
    inputs = [queries.detach().requires_grad_(), item_embeddings.detach().requires_grad_()]
    loss = loss_function(*inputs, labels)
    return [loss.detach(), *torch.autograd.grad(loss, inputs)]


def time_losses() -> Iterator[TableRow]:
    """Time each loss, forward and backward, as a CUDA graph, which excludes the kernel launch overhead."""
    loss_functions = {
        "plain": compute_plain_loss,
        "chunked": partial(compute_kernel_loss, chunked_logsumexp),
        "fused": partial(compute_kernel_loss, triton_logsumexp),
    }
    yield "items", "plain ms", "chunked ms", "fused ms", "over plain", "over chunked", "fused error"
    for item_count in ITEM_COUNTS:
        queries = torch.randn(WINDOWS_PER_BATCH * WINDOW, EMBEDDING_DIM, device="cuda") / 2
        item_embeddings = torch.randn(item_count, EMBEDDING_DIM, device="cuda") / 2
        labels = torch.randint(item_count, (len(queries),), device="cuda")
        expected_outputs = compute_loss_and_gradients(
            compute_plain_loss, queries.double(), item_embeddings.double(), labels
        )
        errors = {}
        milliseconds = {}
        for name, loss_function in loss_functions.items():
            compute_outputs = partial(
                compute_loss_and_gradients, loss_function, queries, item_embeddings, labels
            )
            errors[name] = max(
                ((actual - expected).norm() / expected.norm()).item()
                for actual, expected in zip(compute_outputs(), expected_outputs, strict=True)
            )
            check_relative_error(f"The {name} loss or a gradient at {item_count:,} items", errors[name], 0.01)
            milliseconds[name] = measure_milliseconds(capture_graph(compute_outputs))
        durations = [f"{duration:.3f}" for duration in milliseconds.values()]
        speedups = [f"{milliseconds[name] / milliseconds['fused']:.1f}x" for name in ("plain", "chunked")]
        yield item_count, *durations, *speedups, f"{errors['fused']:.0e}"


def generate_batches(item_count: int, mean_length: int | None) -> list[JaggedSequences]:
    """Generate windows of Zipf-distributed items, with geometric lengths or all of full length."""
    rng = np.random.default_rng(0)
    batches = []
    for _ in range(BATCH_COUNT):
        if mean_length:
            lengths = rng.geometric(1 / mean_length, WINDOWS_PER_BATCH).clip(max=WINDOW)
        else:
            lengths = np.full(WINDOWS_PER_BATCH, WINDOW)
        embedding_indices, labels = (item_count ** rng.random((2, lengths.sum()))).astype(np.int64) - 1
        behaviors = np.zeros_like(labels)
        columns = {
            "embedding_index": embedding_indices,
            "behavior": behaviors,
            "label": labels,
            "label_behavior": behaviors,
        }
        batches.append(JaggedSequences(columns, lengths))
    return batches


def create_train_module(item_count: int, device: str, **overrides: object) -> TrainModule:
    # With replicated tables, `sasrec` reads only these fields, and no item file.
    manifest = SimpleNamespace(
        behaviors=["view"],
        target="view",
        domains=[SimpleNamespace(name="all", start=0, trained=item_count)],
        counts=SimpleNamespace(sequences=0, train_events={}),
    )
    spec = MODELS["sasrec"]
    settings = spec.settings_class.resolve({"softmax": "fused", "cuda_graphs": True}, overrides)
    torch.manual_seed(0)
    model = spec.get_builders(settings, ItemCatalog(manifest, None, []))["main"]()
    return TrainModule(model, settings, DistributedContext.single_process(device))


def run_step(train_module: TrainModule, windows: JaggedSequences, step: int) -> StepResult:
    return train_module.train_step(train_module.collate(windows, step), step)


def check_steps() -> None:
    """Compare the losses of steps with CUDA graphs and the fused kernel to those of steps on the CPU."""
    item_count = ITEM_COUNTS[0]
    batches = generate_batches(item_count, MEAN_WINDOW_LENGTH)
    losses = {}
    for device in ("cuda", "cpu"):
        train_module = create_train_module(item_count, device, dropout=0, optimizer="sgd", learning_rate=0.05)
        losses[device] = np.array(
            [run_step(train_module, windows, step).loss.item() for step, windows in enumerate(batches)]
        )
    check_relative_error("A step's loss", np.abs(losses["cuda"] / losses["cpu"] - 1).max(), 1e-3)


def create_plain_step(
    item_count: int, batches: list[JaggedSequences], use_bf16: bool
) -> Callable[[], object]:
    model = PlainSasRec(item_count).cuda()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    padded_batches = []
    for windows in batches:
        inputs_and_labels = np.zeros((2, WINDOWS_PER_BATCH, WINDOW), np.int64)
        values = np.stack([windows["embedding_index"], windows["label"]]) + 1  # index 0 is padding
        inputs_and_labels[:, windows.sequence_indices, windows.positions] = values
        padded_batches.append(torch.from_numpy(inputs_and_labels).pin_memory())
    batch_iterator = itertools.cycle(padded_batches)

    def run_plain_step() -> None:
        torch.backends.cuda.matmul.allow_tf32 = True
        optimizer.zero_grad()
        inputs, labels = next(batch_iterator).cuda(non_blocking=True)
        model(inputs, labels, use_bf16).backward()
        optimizer.step()
        torch.backends.cuda.matmul.allow_tf32 = False

    return run_plain_step


def create_footfall_step(item_count: int, batches: list[JaggedSequences]) -> Callable[[], object]:
    train_module = create_train_module(item_count, "cuda")
    batch_iterator = itertools.cycle(batches)
    steps = itertools.count()
    return lambda: run_step(train_module, next(batch_iterator), next(steps))


def time_steps() -> Iterator[TableRow]:
    """Time steps from batches in host memory. The plain model uses the faster of TF32 and bf16."""
    yield "items", "targets", "plain ms", "Footfall ms", "speedup"
    for item_count, mean_length in itertools.product(ITEM_COUNTS, (None, MEAN_WINDOW_LENGTH)):
        batches = generate_batches(item_count, mean_length)
        plain_ms = min(
            measure_milliseconds(create_plain_step(item_count, batches, use_bf16))
            for use_bf16 in (False, True)
        )
        footfall_ms = measure_milliseconds(create_footfall_step(item_count, batches))
        label_count = sum(windows.event_count for windows in batches) // len(batches)
        speedup = plain_ms / footfall_ms
        yield item_count, label_count, f"{plain_ms:.2f}", f"{footfall_ms:.2f}", f"{speedup:.1f}x"


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU.")
    retain_freed_memory()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    check_steps()
    for benchmark in (time_losses, time_steps):
        print(f"\n{format_table(list(benchmark()))}", flush=True)


if __name__ == "__main__":
    main()
