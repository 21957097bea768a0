"""The assignment of a table's rows to ranks."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from trainers.embeddings.sharding import RowShardingPlan


@given(domain_sizes=st.lists(st.integers(0, 30), min_size=1, max_size=5), world_size=st.integers(1, 7))
def test_plan_partitions_rows_and_balances_domains(domain_sizes, world_size):
    domain_offsets = np.cumsum([0, *domain_sizes])
    row_count = domain_offsets[-1] + 1
    plan = RowShardingPlan(row_count, domain_offsets, world_size)
    rows_by_rank = [list(itertools.chain(*plan.get_row_ranges(rank))) for rank in range(world_size)]
    assert sorted(itertools.chain(*rows_by_rank)) == list(range(row_count))
    for rank, local_rows in enumerate(rows_by_rank):
        assert len(local_rows) <= plan.rows_per_rank
        expected_indices = rank * plan.rows_per_rank + np.arange(len(local_rows))
        assert plan.to_sharded_indices(np.array(local_rows, int)).tolist() == expected_indices.tolist()
        for start, stop in itertools.pairwise(domain_offsets):
            local_count = sum(start <= row < stop for row in local_rows)
            assert abs(local_count - (stop - start) / world_size) < 1
