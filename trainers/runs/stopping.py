"""The conditions that end a network's training."""

from trainers.runs.records import TrainerState
from trainers.settings import TrainSettings


def has_converged(state: TrainerState, settings: TrainSettings) -> bool:
    return not state.divergence and len(state.epochs) - state.best_epoch >= settings.patience


def has_reached_time_limit(state: TrainerState, settings: TrainSettings) -> bool:
    return settings.minutes is not None and state.total_seconds >= 60 * settings.minutes


def get_stop_reason(state: TrainerState, settings: TrainSettings) -> str | None:
    """Return why training stops at `state`, or None if it continues."""
    if state.divergence:
        return f"training diverged: {state.divergence}"
    if has_converged(state, settings):
        return "validation stopped improving"
    if len(state.epochs) >= settings.epochs:
        return f"reached the limit epochs={settings.epochs}"
    is_validated = any(epoch.step == state.step for epoch in state.validated_epochs)
    if is_validated and has_reached_time_limit(state, settings):
        return f"reached the limit minutes={settings.minutes:g}"
    return None
