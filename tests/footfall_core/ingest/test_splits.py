"""Input splits of CSV files whose quoted fields contain separators, quotes and line breaks."""

import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from footfall_core.ingest.files import find_files
from footfall_core.ingest.reader import detect_formats
from footfall_core.ingest.settings import ReadSettings
from footfall_core.ingest.sources import SOURCES
from footfall_core.ingest.splits import compute_splits
from footfall_core.ingest.validation import EventReader, ParseReport

ID_STRATEGY = st.text('ab,;"\n é', max_size=6).map(lambda text: f"<{text}>")


@given(
    rows=st.lists(st.tuples(ID_STRATEGY, ID_STRATEGY), min_size=1, max_size=12),
    split_bytes=st.integers(1, 80),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_compute_splits_preserves_rows_and_line_numbers(tmp_path, rows, split_bytes, newline):
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(["user", "item", "time"])
    expected_bad_lines = []
    for user, item in rows:
        writer.writerow([user, item, 1])
        expected_bad_lines.append(buffer.getvalue().count("\n") + 1)
        buffer.write('5" disk,i,never\n')  # a literal quote, and an invalid time
    path = tmp_path / "log.csv"
    path.write_bytes(buffer.getvalue().replace("\n", newline).encode())

    source = SOURCES["events"]
    file_formats = detect_formats(find_files([path], source), source, ReadSettings())
    reader = EventReader.from_formats(file_formats, source, ReadSettings())
    report = ParseReport()
    events = []
    for split_index, split in enumerate(compute_splits(file_formats, split_bytes)):
        for batch in reader.read(split, split_index, report):
            events += batch.to_pylist()

    assert [(event["user"], event["item"]) for event in events] == rows
    assert [row.line for row in report.bad_rows] == expected_bad_lines
