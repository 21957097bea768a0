"""The training loop, which is the same at every world size."""

import contextlib
import math
from functools import cached_property

import torch
from torch import Tensor

from footfall_core.dataset.reader import Dataset
from footfall_core.errors import DivergenceError, quote
from footfall_core.progress import Progress, ProgressCallback, ignore_progress
from footfall_core.storage.lease import Lease
from trainers.distributed import DistributedContext
from trainers.evaluation.evaluator import Evaluator
from trainers.evaluation.new_items import find_test_start
from trainers.inference.ranker import Ranker
from trainers.inference.scorer import ModelScorer
from trainers.models.base import Model
from trainers.runs.create import TrainJob
from trainers.runs.records import NEW_ITEM_SCORE, EpochRecord, TrainerState
from trainers.runs.run import Run
from trainers.runs.stopping import get_stop_reason, has_reached_time_limit
from trainers.runs.warm_start_checks import open_source_run
from trainers.seeding import RngStream, derive_seed, seed_device
from trainers.training.checkpointer import Checkpointer
from trainers.training.data_loading import create_data_loader
from trainers.training.memory import check_memory, translate_out_of_memory
from trainers.training.metrics_logger import MetricsLogger
from trainers.training.throughput import ThroughputMeter
from trainers.training.train_module import TrainModule
from trainers.training.warm_start import load_source_weights

_MAX_PENDING_LOSSES = 64  # bounds the number of steps that the host runs ahead of a GPU
_MAX_LOSS_RATIO = 2  # an epoch has diverged if its loss exceeds this multiple of max(first epoch's loss, 1)
_MAX_PROGRESS_INTERVAL_SECONDS = 1


def train_run(job: TrainJob, distributed: DistributedContext, on_progress: ProgressCallback) -> None:
    """Train each network of a run from its newest checkpoint, and write the result.

    Every rank must call it. Only rank 0 calls `on_progress`.
    """
    if not distributed.is_rank_zero:
        on_progress = ignore_progress
    run = Run(job.run_directory)
    dataset = run.open_dataset(job.dataset_directory)
    if run.spec.build:
        check_memory(run.spec, run.settings, run.catalog, distributed)
        dataset.verify_shards(distributed.rank, distributed.world_size)
    states: dict[str, TrainerState] = {}
    cuda_devices = [distributed.device] if distributed.device.type == "cuda" else []
    with (
        translate_out_of_memory(run.settings),
        torch.random.fork_rng(cuda_devices),  # one worker runs in the caller's process
        torch.enable_grad(),
    ):
        for network, build_model in run.spec.get_builders(run.settings, run.catalog).items():
            seed_device(torch.device("cpu"), derive_seed(run.settings.seed, RngStream.PARAMETERS))
            model = build_model()
            if run.spec.per_domain and model.domains:
                on_progress(f"The network for {quote(run.catalog.domains[model.domains[0]])}:")
            # No variable holds the trainer, so its tables are freed before the next network's are created.
            states[network] = Trainer(
                run, network, model, dataset, job.lease, distributed, on_progress
            ).train()
    if distributed.is_rank_zero:
        job.lease.check()
        run.write_result(states)
        for network, state in states.items():
            run.open_checkpoints(network).delete_all_except(state.required_steps)


class Trainer:
    """Trains one network until `get_stop_reason` returns a reason.

    Every time-based decision uses rank 0's clock, so that all ranks call the same collectives.
    """

    def __init__(
        self,
        run: Run,
        network: str,
        model: Model,
        dataset: Dataset,
        lease: Lease,
        distributed: DistributedContext,
        on_progress: ProgressCallback,
    ) -> None:
        self.run = run
        self.settings = run.settings
        self.dataset = dataset
        self.distributed = distributed
        self._on_progress = on_progress
        self.data_loader = create_data_loader(dataset, model, self.settings)
        self.train_module = TrainModule(model, self.settings, distributed, self.data_loader.steps_per_epoch)
        self.checkpointer = Checkpointer(run, network, self.train_module, lease, on_progress)
        self.state = self.checkpointer.resume()
        if run.record.origin and self.state.step == 0:
            reused_count = load_source_weights(self.train_module, open_source_run(run), network)
            new_count = run.catalog.item_count - reused_count
            on_progress(
                f"Warm start: {reused_count:,} items keep their embeddings, and {new_count:,} are new."
            )
        self._metrics_logger = MetricsLogger(run.directory, network, self.state.step)

    def train(self) -> TrainerState:
        """Return the final state. Raise `DivergenceError` if training diverges in the first epoch."""
        with contextlib.closing(self._metrics_logger):
            while not (stop_reason := get_stop_reason(self.state, self.settings)):
                try:
                    self._train_epoch()
                    self._end_epoch()
                except DivergenceError as error:  # every rank raises it at the same step
                    self._discard_diverged_epoch(symptom=str(error))
        self._on_progress(_format_stop_message(self.state, stop_reason, self.run.record.final))
        return self.state

    def _train_epoch(self) -> None:
        """Train until the end of the current epoch, or until the limit `minutes`."""
        state = self.state
        settings = self.settings
        distributed = self.distributed
        steps_per_epoch = self.data_loader.steps_per_epoch
        epoch_index = len(state.epochs)
        first_step = state.step - epoch_index * steps_per_epoch
        state.unfinished = None
        self.train_module.model.train()

        meter = ThroughputMeter(distributed)
        pending_losses: list[Tensor] = []  # on the device, since reading a loss synchronizes with a GPU
        progress_interval = min(settings.log_seconds, _MAX_PROGRESS_INTERVAL_SECONDS)
        last_step_time = last_save_time = last_progress_time = distributed.broadcast_time()
        loader = self.data_loader.iter_epoch(
            epoch_index, first_step, distributed.rank, distributed.world_size
        )
        for windows in meter.measure_data_wait(loader):
            batch = self.train_module.collate(windows, state.step)
            result = self.train_module.train_step(batch, state.step)
            pending_losses.append(result.loss)
            state.step += 1
            self._accumulate(meter, result.label_count, result.time - last_step_time)
            last_step_time = result.time
            if state.step % steps_per_epoch == 0 or has_reached_time_limit(state, settings):
                break

            should_log = meter.seconds >= settings.log_seconds and meter.label_count > 0
            should_save = result.time - last_save_time >= settings.checkpoint_seconds
            should_report = result.time - last_progress_time >= progress_interval and state.targets > 0
            if should_log or should_save or should_report or len(pending_losses) == _MAX_PENDING_LOSSES:
                self._flush_losses(pending_losses, meter)
            if should_log:
                self._log_metrics("train", meter.collect_metrics())
            if should_save:
                self.checkpointer.save(state)
                last_save_time = distributed.broadcast_time()
                last_step_time = last_save_time  # saving does not count as training time
            if should_report:
                self._report_step()
                last_progress_time = result.time

        self._flush_losses(pending_losses, meter)
        # A step's time is taken before the step has completed, so add the remainder of the last one.
        self._accumulate(meter, 0, distributed.broadcast_time() - last_step_time)
        if meter.label_count:
            self._log_metrics("train", meter.collect_metrics())

    def _accumulate(self, meter: ThroughputMeter, label_count: int, seconds: float) -> None:
        self.state.targets += label_count
        self.state.seconds += seconds
        meter.label_count += label_count
        meter.seconds += seconds

    def _flush_losses(self, pending_losses: list[Tensor], meter: ThroughputMeter) -> None:
        """Move the latest steps' losses to the totals. Raise `DivergenceError` if one is not finite."""
        first_step = self.state.step - len(pending_losses) + 1
        for step, loss in enumerate(torch.stack(pending_losses).tolist(), first_step):
            if not math.isfinite(loss):
                raise DivergenceError(f"the loss became {loss} at step {step:,}")
            self.state.loss += loss
            meter.loss_sum += loss
        pending_losses.clear()

    def _report_step(self) -> None:
        state = self.state
        steps_per_epoch = self.data_loader.steps_per_epoch
        title = f"epoch {len(state.epochs) + 1}"
        detail = f"loss {state.loss / state.targets:.4f}, {state.targets / state.seconds:,.0f} targets/s"
        self._on_progress(Progress(title, state.step % steps_per_epoch, steps_per_epoch, detail))

    def _end_epoch(self) -> None:
        """Validate and save a checkpoint, after a complete epoch or at the limit `minutes`."""
        state = self.state
        is_final = self.run.record.final
        is_complete = state.step % self.data_loader.steps_per_epoch == 0
        epoch_number = len(state.epochs) + 1
        mean_loss = state.loss / max(state.targets, 1)
        self.checkpointer.require_finite_weights(state.step)
        if state.epochs and is_complete and mean_loss > _MAX_LOSS_RATIO * max(state.epochs[0].loss, 1):
            raise DivergenceError(f"the loss rose to {mean_loss:.4g} in epoch {epoch_number}")

        metrics, sampled_case_count = ({}, None) if is_final else self._validate()
        epoch = EpochRecord(
            epoch=epoch_number,
            step=state.step,
            loss=mean_loss,
            targets=state.targets,
            seconds=state.seconds,
            validation=metrics,
            sampled_cases=sampled_case_count,
        )
        is_best = is_final or not state.epochs or epoch.score > state.best.score
        if is_complete:
            best_epoch = epoch_number if is_best else state.best_epoch
            self.state = TrainerState(step=state.step, epochs=[*state.epochs, epoch], best_epoch=best_epoch)
        else:
            state.unfinished = epoch
            state.unfinished_is_best = is_best
        self.checkpointer.save(self.state)
        self._log_metrics("validation", metrics)
        self._on_progress(_format_epoch_message(epoch, is_best))

    def _validate(self) -> tuple[dict[str, float], int | None]:
        """Return the validation metrics, and the sample size if they cover only a sample of the cases."""
        settings = self.settings
        model = self.train_module.model.eval()
        ranker = Ranker([ModelScorer(model, self.train_module.tables, settings.window)])
        evaluator = Evaluator(
            ranker,
            self.dataset,
            settings.seed,
            self.distributed,
            settings.validation_cases,
            self._on_progress,
        )
        with self.train_module.use_ema_weights():
            metrics, sampled_case_count = evaluator.validate()
            if settings.criterion == "new-items":
                metrics |= evaluator.validate_new_items(self._test_start, model.behaviors.tolist())
        return metrics, sampled_case_count

    @cached_property
    def _test_start(self) -> int:
        return find_test_start(self.dataset)

    def _log_metrics(self, group: str, metrics: dict[str, float]) -> None:
        if self.distributed.is_rank_zero:
            self._metrics_logger.log(group, self.state.step, metrics)

    def _discard_diverged_epoch(self, symptom: str) -> None:
        """End training at the last complete epoch, or raise `DivergenceError` if there is none."""
        epochs = self.state.epochs
        if not epochs:
            hint = "Lower learning_rate"
            if self.settings.tables == "sharded":
                hint += " and table_learning_rate"
            hint += " and train again"
            if self.checkpointer.has_checkpoints():
                hint += ", with a new --out: the existing checkpoints are kept"
            raise DivergenceError(f"Training diverged: {symptom}. {hint}.") from None
        self.state = TrainerState(
            step=epochs[-1].step, epochs=epochs, best_epoch=self.state.best_epoch, divergence=symptom
        )


def _format_epoch_message(epoch: EpochRecord, is_best: bool) -> str:
    fields = [f"epoch {epoch.epoch:>3}", f"loss {epoch.loss:.4f}"]
    if epoch.validation:
        validation = f"validation {epoch.criterion} {epoch.score:.4f}"
        if epoch.sampled_cases and epoch.criterion != NEW_ITEM_SCORE:
            validation += f" on a sample of {epoch.sampled_cases:,} cases"
        fields.append(validation)
    fields.append(f"{epoch.targets / epoch.seconds:,.0f} targets/s")
    if is_best and epoch.validation:
        fields.append("best")
    return "  ".join(fields)


def _format_stop_message(state: TrainerState, stop_reason: str, is_final: bool) -> str:
    if state.unfinished:
        message = f"Stopped in epoch {state.unfinished.epoch} ({stop_reason})."
    else:
        message = f"Stopped after epoch {len(state.epochs)} ({stop_reason})."
    return message if is_final else f"{message} The best was epoch {state.best.epoch}."
