"""The settings that all models share. docs/settings.md is generated from their docstrings."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from footfall_core.settings import Settings
from footfall_core.types import Device

MAX_WINDOW = 4096
MAX_BLOCKS = 256
MAX_REPLICATED_ITEMS = 50_000  # above this item count, `tables` defaults to sharded
SAMPLED_VALIDATION_CASES = 10_000  # the default of `validation_cases` above that item count
# Increases when a default changes. A run or a sweep keeps the version that it started with.
DEFAULTS_VERSION = 2

BatchSize = Annotated[int, Field(gt=0, le=1 << 24)]
BlockCount = Annotated[int, Field(gt=0, le=MAX_BLOCKS)]
DropoutProbability = Annotated[float, Field(ge=0, le=0.95)]
EmbeddingDim = Annotated[int, Field(gt=0, le=4096, multiple_of=4)]
WindowLength = Annotated[int, Field(gt=0, le=MAX_WINDOW)]


class WorkerSettings(Settings):
    """The workers that run a job."""

    workers: PositiveInt = 1
    """The world size. One worker runs in the calling process, and more run under Ray Train."""
    min_workers: PositiveInt | None = None
    """The smallest world size to start or continue with. By default `workers`."""
    threads: PositiveInt | None = None
    """CPU threads of each worker. By default the cores divided by `workers`, or 1 on a cluster."""
    device: Device = "auto"
    """`auto` uses a GPU for each worker if there is any."""
    restarts: NonNegativeInt = 10
    """How often the workers restart after a failure."""
    wait_seconds: PositiveFloat = 600
    """The timeout for the cluster to schedule the workers."""

    @model_validator(mode="after")
    def _validate_worker_range(self) -> Self:
        if (self.min_workers or 1) > self.workers:
            raise ValueError(f"min_workers={self.min_workers} must be at most workers={self.workers}")
        return self


# These affect how a run executes and not its identity, so a resumed run may change them.
OPERATIONAL_SETTINGS = frozenset(
    {
        *WorkerSettings.model_fields,
        "epochs",
        "minutes",
        "checkpoint_seconds",
        "log_seconds",
        "softmax",
        "cuda_graphs",
    }
)


class TrainSettings(WorkerSettings):
    """The defaults are the BAR paper's, except `batch`: here one window has many labels."""

    width: EmbeddingDim = 64
    """The dimension of item embeddings and hidden states."""
    window: WindowLength = 50
    """The maximum number of input events for a prediction."""
    window_mode: Literal["all-positions", "per-target"] = "all-positions"
    """Train on every position of a window in one pass, or create a window for each label."""
    dropout: DropoutProbability = 0.2
    """The default is 0.5 on the `ub`, `tmall` and `rec15` sources, as in the BAR paper."""
    behavior_count: PositiveInt | None = None
    """Use only this many behaviors: the target and the most frequent others. By default all."""

    tables: Literal["replicated", "sharded"] = "replicated"
    """The storage and loss of the embedding tables. The default is `sharded` above 50,000 items."""
    initial_std: PositiveFloat = 0.01
    """The standard deviation of the tables' initial values."""
    negatives: Annotated[int, Field(gt=0, le=1 << 20)] = 1024
    """Negatives for each sampled softmax in a step."""
    batch: BatchSize = 2048
    """Labels in a step, over all ranks."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """With `adam`, sharded tables use row-wise Adagrad."""
    learning_rate: PositiveFloat = 0.001
    """For all parameters except sharded tables."""
    weight_decay: NonNegativeFloat = 0
    """The L2 coefficient of all trainable parameters except sharded tables."""
    averaging: NonNegativeFloat = 0
    """The time constant, in epochs, of the moving average that is validated and served. 0 disables it."""
    table_learning_rate: PositiveFloat = 0.05
    """For sharded tables."""
    precision: Literal["auto", "float32", "bf16"] = "auto"
    """The dtype of the softmax's matmuls. `auto` is bf16 on a GPU, except for replicated `footfall`."""
    softmax: Literal["chunked", "fused"] = "chunked"
    """The loss kernel on a GPU: PyTorch operations or Triton."""
    cuda_graphs: bool = False
    """Capture the forward and backward passes in a CUDA graph."""
    criterion: Literal["targets", "new-items"] = "targets"
    """The validation cases that select the best epoch. The default is `new-items` with the `full` recipe."""
    patience: PositiveInt = 20
    """Stop after this many epochs without improvement. With `full`, a small log has a higher default."""
    validation_cases: PositiveInt | None = None
    """Validate on a fixed sample of this size. By default all cases, or 10,000 above 50,000 items."""
    lanes: Annotated[int, Field(gt=0, le=4096)] = 24
    """The number of logical data shards. Each lane belongs to one rank, so `workers` should divide it."""
    seed: NonNegativeInt = 0
    """Determines the initial weights, batches, negatives and dropout masks."""

    epochs: PositiveInt = 200
    """The maximum number of epochs. A run that reaches it is reported as not converged."""
    minutes: PositiveFloat | None = None
    """The maximum training time of each network. It validates and stops in the middle of an epoch."""
    checkpoint_seconds: NonNegativeFloat = 600
    """The interval between checkpoints. One is also written after each epoch."""
    log_seconds: NonNegativeFloat = 10
    """The interval between the points of the training metrics."""

    @model_validator(mode="after")
    def _validate_lane_count(self) -> Self:
        if self.workers > self.lanes:
            raise ValueError(
                f"workers={self.workers} must be at most lanes={self.lanes}. Set lanes={self.workers} or more"
            )
        return self


class PerTargetSettings(TrainSettings):
    """For a model that is not causal, and so needs a window for each label."""

    window_mode: Literal["per-target"] = "per-target"
    batch: BatchSize = 128


class DomainModelSettings(TrainSettings):
    """The DS-HRNN paper's defaults."""

    width: EmbeddingDim = 100
    dropout: DropoutProbability = 0
    weight_decay: NonNegativeFloat = 1e-5
    batch: BatchSize = 256
    initial_std: PositiveFloat = 0.1  # the paper gives none; on validation data 0.1 learns faster than 0.01
