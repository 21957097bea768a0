"""The progress file after an interrupted write."""

import json

from footfall_core.storage.path import StoragePath
from trainers.training.metrics_logger import MetricsLogger


def test_metrics_logger_removes_truncated_line(tmp_path):
    (tmp_path / "progress.jsonl").write_text('{"step": 1}\n{"ste')
    metrics_logger = MetricsLogger(StoragePath.from_uri(tmp_path), "main", resumed_step=1)
    metrics_logger.log("train", 2, {"loss": 0.5})
    metrics_logger.close()
    lines = (tmp_path / "progress.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [1, 2]
