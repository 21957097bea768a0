"""Resuming an interrupted evaluation from its partial results."""

from functools import partial

import pytest

import footfall
from footfall_core.progress import Progress, ignore_progress
from footfall_core.storage.path import StoragePath
from tests.helpers.models import CPU
from tests.helpers.sharded_runs import train_sharded
from trainers.evaluation import evaluator, partial_results
from trainers.inference.ranker import Ranker


def interrupt_halfway(update):
    if isinstance(update, Progress) and update.completed > update.total / 2:
        raise KeyboardInterrupt


@pytest.mark.parametrize("dataset_fixture", ["multi_behavior_dataset", "multi_domain_dataset"])
def test_resumed_evaluation_ranks_each_case_once(request, dataset_fixture, tmp_path, monkeypatch):
    dataset_directory = request.getfixturevalue(dataset_fixture)
    train_sharded(dataset_directory, tmp_path, epochs=1)
    expected = footfall.evaluate(tmp_path)
    monkeypatch.setattr(evaluator, "_CASES_PER_BATCH", 20)
    monkeypatch.setattr(partial_results, "SAVE_INTERVAL_SECONDS", 0)
    original_rank = Ranker.rank
    case_counts = []

    def count_and_rank(self, histories, *arguments, **options):
        case_counts.append(len(histories))
        return original_rank(self, histories, *arguments, **options)

    monkeypatch.setattr(Ranker, "rank", count_and_rank)
    evaluate_run = partial(
        evaluator.evaluate_run,
        StoragePath.from_uri(tmp_path),
        StoragePath.from_uri(dataset_directory),
        split="test",
        exclude="none",
        max_cases=None,
        distributed=CPU,
    )
    with pytest.raises(KeyboardInterrupt):
        evaluate_run(on_progress=interrupt_halfway)
    assert 0 < sum(case_counts) < expected["cases"]
    assert evaluate_run(on_progress=ignore_progress) == expected
    assert sum(case_counts) == expected["cases"]
    assert not list(tmp_path.glob("evaluations/*"))
