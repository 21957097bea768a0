"""Resuming from one network's checkpoints, saving new ones, and deleting those that are no longer needed."""

from footfall_core.errors import DivergenceError, FootfallError, StorageUnavailableError
from footfall_core.progress import ProgressCallback
from footfall_core.storage.lease import Lease
from trainers.runs.records import TrainerState
from trainers.runs.run import Run
from trainers.training.train_module import TrainModule


class Checkpointer:
    """Every rank must call `resume`, `save` and `require_finite_weights` in the same order."""

    def __init__(
        self, run: Run, network: str, train_module: TrainModule, lease: Lease, on_progress: ProgressCallback
    ) -> None:
        self._run = run
        self._network = network
        self._train_module = train_module
        self._distributed = train_module.distributed
        self._lease = lease
        self._on_progress = on_progress
        self._store = run.open_checkpoints(network)
        # A finished run that trains further still serves its previous result, until it writes a new one.
        self._served_steps = {run.read_result().networks[network].best.step} if run.has_result() else set()
        self._previous_steps: set[int] = set()  # those that the previous checkpoint's state requires

    def has_checkpoints(self) -> bool:
        return bool(self._store.list_steps())

    def resume(self) -> TrainerState:
        """Load the newest checkpoint that every rank can read, and delete any later ones.

        Returns:
            The checkpoint's state, or the initial state if there is no checkpoint.
        """
        steps = self._distributed.broadcast_object(
            self._store.list_steps() if self._distributed.is_rank_zero else []
        )
        state = self._load_newest_readable(steps)
        if self._distributed.is_rank_zero:
            self._store.delete_all_except({step for step in steps if step <= state.step} | self._served_steps)
        self._distributed.barrier()
        self._previous_steps = state.required_steps
        return state

    def save(self, state: TrainerState) -> None:
        self.require_finite_weights(state.step)
        self._lease.check()
        files = self._store.write(state.step, self._train_module.get_checkpoint_groups(), self._distributed)
        if self._distributed.is_rank_zero:
            self._lease.check()
            self._store.commit(state, files)
            self._run.write_metrics(self._network, state)
            # The previous checkpoint remains as a fallback, in case the new one is damaged.
            self._store.delete_all_except(state.required_steps | self._previous_steps | self._served_steps)
            self._previous_steps = state.required_steps
        # Rank 0 deletes uncommitted checkpoint directories, so no rank may start the next save until then.
        self._distributed.barrier()

    def require_finite_weights(self, step: int) -> None:
        """Raise `DivergenceError` on every rank if a weight overflowed, as it can with a finite loss."""
        weights = self._train_module.get_weights()
        is_finite = all(shards.values.sum().isfinite() for shards in weights.values())
        if not all(self._distributed.all_gather_object(is_finite)):
            raise DivergenceError(f"the weights became nan or inf by step {step:,}")

    def _load_newest_readable(self, steps: list[int]) -> TrainerState:
        tensors = self._train_module.state_dict()
        errors: list[FootfallError] = []
        for step in reversed(steps):
            local_error = None
            try:
                state = self._store.load(step, tensors)
            except StorageUnavailableError:
                raise  # the checkpoint may be intact, and a fallback would delete it
            except FootfallError as error:
                local_error = error
            errors = [error for error in self._distributed.all_gather_object(local_error) if error]
            if not errors:
                self._report_resume(state)
                return state
            self._on_progress(f"Falling back to an earlier checkpoint: {errors[0]}")
        if errors:
            raise errors[0]
        return TrainerState()

    def _report_resume(self, state: TrainerState) -> None:
        world_size = self._distributed.world_size
        workers = "1 worker" if world_size == 1 else f"{world_size} workers"
        self._on_progress(
            f"Resuming from step {state.step:,}, after {len(state.epochs)} complete epochs, on {workers}."
        )
