"""The evaluation cases of a dataset whose sequences are sessions."""

import pyarrow as pa

from tests.helpers.logs import START_TIME, read_sequences


def test_session_case_has_earlier_event(prepare_dataset):
    """Every session has two purchases, so the case is the second."""
    rows = [(user, index, "buy", START_TIME + 10 * user + index) for user in range(100) for index in range(2)]
    log = pa.table(list(zip(*rows, strict=True)), ["user", "item", "behavior", "time"])
    sequences = read_sequences(prepare_dataset(log, sequence="session"))
    for split in ("validation", "test"):
        cases = [(sequence[f"{split}_input"], sequence[f"{split}_target"]) for sequence in sequences]
        assert [case for case in cases if case != (-1, -1)] == [(1, 1)] * 5
