"""A run that is loaded once and serves many requests."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from footfall.serving.histories import is_event_list, load_histories, read_histories
from footfall.serving.output import concat_tables
from footfall.serving.request import create_request
from footfall_core.ingest.settings import ReadSettings
from footfall_core.types import Exclude
from trainers.distributed import DistributedContext, retain_freed_memory
from trainers.inference.loading import load_ranker
from trainers.inference.recommend import iter_recommendations
from trainers.inference.request import RecommendationRequest
from trainers.runs.run import Run


class Recommender:
    """The result of `footfall.load`. On a CPU its embedding tables are memory-mapped."""

    def __init__(self, run: Run, device: str) -> None:
        retain_freed_memory()
        self._run = run
        self._ranker = load_ranker(run, DistributedContext.single_process(device), memory_mapped=True)

    def __repr__(self) -> str:
        run = self._run
        return f"<{run.record.model} of {run.catalog.item_count:,} items, from {run.directory}>"

    def recommend(
        self,
        history: Any,
        *,
        k: int = 10,
        behavior: str | None = None,
        domain: str | None = None,
        steps: int = 1,
        exclude: Exclude = "none",
        allow: Any = None,
        block: Any = None,
        **settings: Any,
    ) -> pa.Table:
        """Return the top `k` items for each history.

        Args:
            history: A file or a frame with the events of any number of users, or a list with one user's,
                oldest first: item ids, or dictionaries with `item` and optionally `behavior`, `time` and
                `session`.
            k: The number of items for each user and step.
            behavior: The behavior to predict. The default is the dataset's target.
            domain: Restricts the candidates to one domain.
            steps: Each step after the first continues a history with its top item.
            exclude: Which of a history's items to mask: `none`, `targets` or `seen`.
            allow: The only candidates: item ids, or a file or a frame of them.
            block: Items to mask, in the same forms.
            settings: How to read `history`, `allow` and `block`, as in `prepare`.

        Returns:
            The columns `user` (omitted for a list), `item`, `rank` and `score`, and `step` if `steps` > 1.
        """
        read_settings = ReadSettings.resolve(settings)
        request = create_request(
            self._run,
            k=k,
            steps=steps,
            behavior=behavior,
            domain=domain,
            exclude=exclude,
            allow=allow,
            block=block,
            read_settings=read_settings,
            supported_behaviors=self._ranker.supported_behaviors,
        )
        histories = load_histories(history, read_settings, self._run.record.dataset, self._run.catalog)
        table = concat_tables(iter_recommendations(self._ranker, histories, request), steps)
        return table.drop_columns("user") if is_event_list(history) else table

    def iter_recommendations(
        self, log: Any, read_settings: ReadSettings, request: RecommendationRequest
    ) -> Iterator[pa.Table]:
        """Return the recommendations for the files or the frame `log`, in tables of bounded size."""
        histories = read_histories(log, read_settings, self._run.record.dataset, self._run.catalog)
        return iter_recommendations(self._ranker, histories, request)
