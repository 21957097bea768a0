"""`footfall check` detects a defect in distributed training."""

import itertools

import footfall
from trainers import cluster_check
from trainers.embeddings.sparse import SparseEmbeddingTable


def test_check_detects_wrong_table_learning_rate(monkeypatch):
    original_init = SparseEmbeddingTable.__init__
    table_indices = itertools.count()

    def init_with_wrong_learning_rate(self, *arguments):
        original_init(self, *arguments)
        if next(table_indices) == 3:  # the output table of the first distributed model
            self._learning_rate *= 2

    monkeypatch.setattr(SparseEmbeddingTable, "__init__", init_with_wrong_learning_rate)
    monkeypatch.setattr(cluster_check, "_MODEL_NAMES", ["sasrec+bar"])
    result = footfall.check(workers=1, device="cpu")
    failed_checks = [outcome["check"] for outcome in result["checks"] if not outcome["passed"]]
    assert result["passed"] is False
    assert failed_checks == ["sasrec+bar: weights after 20 SGD steps, against one process"]
