"""Progress as log records, when standard error is not a terminal."""

from types import SimpleNamespace

from footfall_core import progress
from footfall_core.progress import Progress, ProgressReporter


def test_reporter_logs_remaining_time_once_a_minute(monkeypatch, capsys):
    times = iter([0, 30, 60, 90])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(times)))
    reporter = ProgressReporter()
    for completed in (20, 30, 40, 50):
        reporter(Progress("epoch 1", completed, 100, "loss 2.5"))
    reporter("Stopped.")
    assert capsys.readouterr().err == "epoch 1: 40%, 03:00 left  loss 2.5\nStopped.\n"
