"""Measurements for the peers' scripts. It runs in their virtual environments, which may have Python 3.11."""

import resource
import time


class ThroughputMixin:
    """The hook of a Lightning callback that measures the CPU time and the labels after a warmup.

    It is a mixin because RePlay and RecTools import `Callback` from different packages.
    """

    def __init__(self, warmup_step_count):
        self.step_count = -warmup_step_count  # after the warmup
        self.label_count = 0
        self.seconds = 0.0
        self._start_time = None

    def count_labels(self, batch):
        raise NotImplementedError

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_index):
        self.step_count += 1
        if self.step_count == 0:
            self._start_time = time.process_time()
        elif self.step_count > 0:
            self.label_count += self.count_labels(batch)
            self.seconds = time.process_time() - self._start_time


# The arguments of Lightning's `Trainer` for training on the CPU without any output.
TRAINER_OPTIONS = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def get_peak_memory_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
